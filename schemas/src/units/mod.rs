//! Instants, durations and sizes.

mod moment;
mod size;
mod span;
mod speed;
mod window;

pub use moment::Moment;
pub use size::{BadSize, Size};
pub use span::{BadSpan, Span};
pub use speed::Speed;
pub use window::Window;

/// A decimal `number` times `unit`, exactly, rounded up. `None` if malformed or too large.
fn scaled(number: &str, unit: i64) -> Option<i64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    digits.checked_mul(unit.try_into().ok()?)?.div_ceil(divisor).try_into().ok()
}
