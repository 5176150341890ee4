//! Processes with a wall clock of their own, through libfaketime.

/// The loader expands `$LIB`.
const FAKETIME: &str = "/usr/$LIB/faketime/libfaketimeMT.so.1";

/// The variables that give a process the clock of these `settings`. Also a prologue that exports
/// them: agents start with a clean environment, but a real one has its machine's clock.
pub fn faked_clock(
    settings: impl IntoIterator<Item = (&'static str, String)>,
) -> (Vec<(&'static str, String)>, String) {
    let mut variables = vec![
        ("LD_PRELOAD", FAKETIME.into()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ("NO_FAKE_STAT", "1".into()),
    ];
    variables.extend(settings);
    let exports = variables.iter().map(|(name, value)| format!("export {name}='{value}';"));
    let prologue = exports.collect();
    (variables, prologue)
}
