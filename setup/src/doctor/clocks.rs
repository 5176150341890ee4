//! How far clocks may differ.

use downbeat_identity::SKEW;
use downbeat_schemas::Span;

use super::report::Report;
use super::{Check, Finding, Severity};

pub(super) const SET_CLOCKS: &str =
    "set the clocks, and keep them so with NTP; `chronyc tracking` shows which is wrong";
/// A clock that is off by more is not kept by NTP.
const DRIFT: Span = Span::from_secs(5);

/// `worst` is how bad it is once certificates and tokens would be refused.
pub(super) fn check_clock(whose: &str, seconds_ahead: i64, worst: Severity, report: &Report) {
    let gap = Span::from_secs(seconds_ahead.saturating_abs());
    let side = if seconds_ahead < 0 { "behind" } else { "ahead of" };
    if gap > DRIFT {
        let severity = if gap > SKEW { worst } else { Severity::Warning };
        let text = format!("the clock of {whose} is {} {side} this machine's", gap.rough());
        report.tell(Finding::of(severity, Check::Clock, text, SET_CLOCKS));
    } else {
        report.ok(Check::Clock, format!("the clock of {whose} agrees with this machine's"));
    }
}
