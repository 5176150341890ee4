//! A server's log, on standard error.

mod rations;

use std::fmt::{self, Debug};

use downbeat_schemas::Moment;
use rations::Rations;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// An object on each line
    Json,
}

pub fn start(level: LevelFilter, format: LogFormat) {
    let log = tracing_subscriber::fmt().with_max_level(level).with_target(false);
    let log = log.with_writer(std::io::stderr).log_internal_errors(false);
    match format {
        LogFormat::Text => log.finish().with(Rations::default()).init(),
        LogFormat::Json => log.event_format(JsonLines).finish().with(Rations::default()).init(),
    }
}

struct JsonLines;

impl<S, N> FormatEvent<S, N> for JsonLines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<S, N>, mut line: Writer, event: &Event) -> fmt::Result {
        let mut fields = Fields(Map::new());
        event.record(&mut fields);
        fields.0.insert("time".into(), Moment::now().timestamp().to_string().into());
        fields.0.insert("level".into(), event.metadata().level().as_str().to_lowercase().into());
        writeln!(line, "{}", Value::Object(fields.0))
    }
}

struct Fields(Map<String, Value>);

macro_rules! plain_values {
    ($($method:ident($type:ty)),*) => {$(
        fn $method(&mut self, field: &Field, value: $type) {
            self.0.insert(field.name().into(), value.into());
        }
    )*};
}

impl Visit for Fields {
    plain_values!(record_str(&str), record_i64(i64), record_u64(u64), record_bool(bool));

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
