//! Numbers, sizes and times, which each system spells in its own way.

use downbeat_schemas::jobfile::Clock;
use downbeat_schemas::{Moment, Size, Span};
use jiff::ToSpan;
use jiff::civil::DateTime;

use crate::options::{Taken, refuse};

pub const SECOND: Span = Span::from_secs(1);
pub const MINUTE: Span = Span::from_minutes(1);
pub const HOUR: Span = Span::from_hours(1);
pub const DAY: Span = Span::from_hours(24);

pub fn number(text: &str) -> Taken<u32> {
    text.trim().parse().or_else(|_| refuse(format!("`{text}` is not a whole number")))
}

pub fn count(text: &str) -> Taken<Option<u32>> {
    match number(text)? {
        0 => refuse("it must be 1 or more"),
        count => Ok(Some(count)),
    }
}

/// The resources of a list such as `a=1,b`. A number that a comma or a space has cut in two must
/// not be read as its first half.
pub fn items(list: &str) -> Taken<Vec<&str>> {
    let items: Vec<_> = list.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
    match items.iter().find(|item| item.contains(' ') || !item.starts_with(char::is_alphabetic)) {
        Some(item) => refuse(format!("`{item}` is no resource; write `name=value`, with no space")),
        None => Ok(items),
    }
}

/// Of a range such as `2-8`, the least will do.
pub fn least(range: &str, separator: char) -> Taken<Option<u32>> {
    let (least, most) = range.split_once(separator).unwrap_or((range, range));
    match most.is_empty() || count(most)? >= count(least)? {
        true => count(least),
        false => refuse(format!("the range `{range}` runs backwards")),
    }
}

/// Fields between colons. `forms` has the units of each number of fields that the system takes.
/// Zero means no limit.
pub fn duration(text: &str, forms: &[&[Span]]) -> Taken<Option<Span>> {
    let fields: Vec<_> = text.split(':').map(number).collect();
    let units = forms.iter().find(|units| units.len() == fields.len());
    let sum = units.and_then(|units| {
        let mut parts = fields.into_iter().zip(*units);
        parts.try_fold(Span::ZERO, |sum, (field, unit)| Some(sum + *unit * field.ok()?))
    });
    // No system reads `90m` in another way than Downbeat does.
    let sum = sum.or_else(|| text.parse().ok());
    let unclear = || refuse(format!("`{text}` is not a duration; write it like `1:30:00`"));
    sum.map_or_else(unclear, |sum| Ok(Some(sum).filter(|sum| *sum > Span::ZERO)))
}

/// `unit` is that of a bare number.
pub fn size(text: &str, unit: &str) -> Taken<Size> {
    let is_bare = text.ends_with(|c: char| c.is_ascii_digit());
    format!("{text}{}", if is_bare { unit } else { "" }).parse().or_else(refuse)
}

/// The next time that ends in these fields, of year, month, day, hour and minute.
pub fn next_time(clock: &Clock, fields: &[u32], second: u32) -> Taken<Option<Moment>> {
    let now = clock.zone.to_datetime(clock.now.timestamp());
    let time = || {
        let mut all = [now.year(), now.month().into(), now.day().into(), 0, 0];
        let first = all.len().checked_sub(fields.len()).filter(|first| *first < 4)?;
        for (slot, field) in all.iter_mut().skip(first).zip(fields) {
            *slot = (*field).try_into().ok()?;
        }
        let [year, month, day, hour, minute] = all;
        let small = |field: i16| i8::try_from(field).ok();
        let (year, second) = (if year < 100 { year + 2000 } else { year }, second.try_into().ok()?);
        let time = DateTime::new(
            year,
            small(month)?,
            small(day)?,
            small(hour)?,
            small(minute)?,
            second,
            0,
        );
        let period = [0.days(), 1.year(), 1.month(), 1.day()].into_iter().nth(first)?;
        time.ok()
            .and_then(|time| if time < now { time.checked_add(period).ok() } else { Some(time) })
    };
    let time = time().map_or_else(|| refuse("there is no such time"), Ok)?;
    clock.read(&time.to_string()).map(Some).or_else(refuse)
}

/// `[[[[CC]YY]MM]DD]hhmm[.SS]`, as `touch` takes it.
pub fn posix_time(clock: &Clock, text: &str) -> Taken<Option<Moment>> {
    let (digits, second) = text.split_once('.').unwrap_or((text, "0"));
    let digits = digits.strip_prefix("20").filter(|rest| rest.len() == 10).unwrap_or(digits);
    let pairs =
        (0..digits.len()).step_by(2).map(|at| number(digits.get(at..at + 2).unwrap_or(digits)));
    next_time(clock, &pairs.collect::<Taken<Vec<_>>>()?, number(second)?)
}
