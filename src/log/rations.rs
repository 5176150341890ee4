//! Anybody can make a server say "refused", so no kind of line may come without end.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tracing::callsite::Identifier;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

/// Bytes of one kind of line: so many at once, and so many more each second.
const BURST: f64 = 256.0 * 1024.0;
const PER_SECOND: f64 = 256.0;
const BEFORE_SUMMARY: Duration = Duration::from_secs(10);
/// For the time, the level and the names of the fields.
const FRAME: usize = 64;

/// Lines about a `job` pass, since its owner's quota bounds them. So do those for debugging.
#[derive(Default)]
pub struct Rations(Arc<Mutex<HashMap<Identifier, Ration>>>);

struct Ration {
    bytes: f64,
    as_of: Instant,
    withheld: u64,
}

impl<S: Subscriber> Layer<S> for Rations {
    fn event_enabled(&self, event: &Event, _: Context<S>) -> bool {
        let kind = event.metadata();
        if *kind.level() > Level::INFO || kind.fields().field("job").is_some() {
            return true;
        }
        let (mut length, mut message) = (FRAME, String::new());
        event.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            let text = format!("{value:?}");
            length += text.len();
            if field.name() == "message" {
                message = text;
            }
        });
        let (mut all, now) =
            (self.0.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        let full = Ration { bytes: BURST, as_of: now, withheld: 0 };
        let ration = all.entry(kind.callsite()).or_insert(full);
        let earned = (now - ration.as_of).as_secs_f64() * PER_SECOND;
        (ration.bytes, ration.as_of) = ((ration.bytes + earned).min(BURST), now);
        if ration.bytes > 0.0 {
            ration.bytes -= length as f64;
            return true;
        }
        ration.withheld += 1;
        if ration.withheld == 1 && self.sum_up_later(kind.callsite(), message).is_err() {
            ration.withheld = 0;
        }
        false
    }
}

impl Rations {
    fn sum_up_later(&self, kind: Identifier, like: String) -> io::Result<()> {
        let all = self.0.clone();
        let sum_up = move || {
            std::thread::sleep(BEFORE_SUMMARY);
            let mut all = all.lock().unwrap_or_else(PoisonError::into_inner);
            let lines = all.get_mut(&kind).map(|it| std::mem::take(&mut it.withheld));
            drop(all);
            tracing::warn!(lines, like, "left out lines that came too often");
        };
        std::thread::Builder::new().spawn(sum_up).map(drop)
    }
}
