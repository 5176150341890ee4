//! Which of the files beside a script it needs. Sending them all could send what is private.

use std::collections::BTreeSet;

use downbeat_schemas::files::InputFile;
use globset::{Glob, GlobSetBuilder};

/// Those of `folder` that `script`'s commands name, outright or by a pattern.
pub fn named_in(script: &str, folder: &[InputFile]) -> Vec<InputFile> {
    let commands: Vec<_> =
        script.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
    let commands = commands.join("\n");
    let unquoted = commands.replace(['"', '\''], "");
    let words = unquoted.split(|c: char| c.is_whitespace() || "=<>|&;():,`@".contains(c));
    let names: BTreeSet<String> = words.filter_map(first_name).collect();
    let mut patterns = GlobSetBuilder::new();
    // One with no letter in it would take everything, and may well be arithmetic.
    let is_pattern =
        |name: &&String| name.contains(['*', '?']) && name.contains(char::is_alphabetic);
    for pattern in names.iter().filter(is_pattern).filter_map(|name| Glob::new(name).ok()) {
        patterns.add(pattern);
    }
    let patterns = patterns.build().unwrap_or_default();
    let is_named = |name: &str| {
        names.contains(name)
            || !name.starts_with('.') && patterns.is_match(name)
            || name.contains(' ') && commands.replace("\\ ", " ").contains(name)
    };
    folder
        .iter()
        .filter(|file| file.name().is_some_and(|it| is_named(it.as_str())))
        .cloned()
        .collect()
}

/// The first name in a path below the folder, with `*` for each variable in it. Too little beside
/// a variable, as in `${elapsed}s` or `n*$size`, is no file's name, and would match many.
fn first_name(word: &str) -> Option<String> {
    let mut names = word.split('/').skip_while(|name| *name == ".");
    let first = names.next()?;
    let is_folder =
        first.starts_with('$') && ["DIR", "PWD", "CWD"].iter().any(|it| first.contains(it));
    let mut rest = names.find(|name| *name != ".").filter(|_| is_folder).unwrap_or(first);
    let mut name = String::new();
    while let Some((before, variable)) = rest.split_once('$') {
        name += &format!("{before}*");
        rest = match variable.strip_prefix('{') {
            Some(braced) => braced.split_once('}').map_or("", |(_, after)| after),
            None => variable.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_'),
        };
    }
    let (has_variable, name) = (!name.is_empty(), name + rest);
    let is_telling = name.contains(['.', '_']) || name.replace(['*', '?'], "").len() >= 3;
    (is_telling || !has_variable).then_some(name)
}
