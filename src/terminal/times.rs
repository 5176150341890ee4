//! Times, in the user's zone.

use downbeat_schemas::Moment;
use downbeat_schemas::jobfile::Clock;
use downbeat_schemas::link::Window;
use jiff::tz::TimeZone;

/// In a form that job files and options read back.
pub fn local(moment: Moment) -> String {
    moment.timestamp().to_zoned_datetime(TimeZone::system()).strftime("%F %T%:z").to_string()
}

pub fn window(window: Window) -> String {
    format!("from {} for {}", local(window.start), window.end - window.start)
}

/// What the times that the user writes refer to.
pub fn clock() -> Clock {
    Clock { now: Moment::now(), zone: TimeZone::system() }
}

/// Reads an option's time as a job file's.
pub fn moment(text: &str) -> Result<Moment, String> {
    clock().read(text)
}
