//! Reads a configuration, and goes on past keys that are unknown.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue, Deserializer, Error};

use super::Check;
use super::report::Report;

pub(super) struct Source {
    /// Absolute.
    pub path: PathBuf,
    text: String,
}

impl Source {
    pub fn read(file: &Path, report: &Report) -> Option<Self> {
        let read = || {
            let path = std::path::absolute(file)?;
            let text = std::fs::read_to_string(&path)?;
            path.parent().map_or(Ok(()), std::env::set_current_dir)?;
            std::io::Result::Ok(Self { path, text })
        };
        let source = read().map_err(|why| format!("cannot read {}: {why}", file.display()));
        let remedy = "name a file that the server's account can read; `downbeat init` writes one";
        report.need(Check::Configuration, source, remedy)
    }

    pub fn is_of_gatekeeper(&self) -> bool {
        let table: toml::Table = self.text.parse().unwrap_or_default();
        ["name", "batch", "personal", "multi_user"].iter().any(|key| table.contains_key(*key))
    }

    pub fn parse<C: DeserializeOwned>(&self, report: &Report) -> Option<C> {
        let remedy = "correct that line; most other checks must wait until then";
        let table = DeTable::parse(&self.text).map_err(|error| self.located(&error));
        let mut table = report.need(Check::Configuration, table, remedy)?;
        loop {
            let error = match C::deserialize(Deserializer::from(table.clone())) {
                Ok(config) => return Some(config),
                Err(error) => error,
            };
            let unknown = error.span().filter(|_| error.message().starts_with("unknown field"));
            if !unknown.is_some_and(|key| remove(table.get_mut(), &key)) {
                report.fault(Check::Configuration, self.located(&error), remedy);
                return None;
            }
            let remedy = "correct the key or remove it; one of the whole file must come before \
                          the first `[table]`";
            report.fault(Check::Configuration, self.located(&error), remedy);
        }
    }

    fn located(&self, error: &Error) -> String {
        downbeat_api::locate(&self.path, &self.text, error)
    }
}

/// Says whether there was a key at that place.
fn remove(table: &mut DeTable, place: &Range<usize>) -> bool {
    match table.keys().find(|key| key.span() == *place).cloned() {
        Some(key) => table.remove(&key).is_some(),
        None => table.iter_mut().any(|(_, value)| remove_within(value.get_mut(), place)),
    }
}

fn remove_within(value: &mut DeValue, place: &Range<usize>) -> bool {
    match value {
        DeValue::Table(table) => remove(table, place),
        DeValue::Array(items) => items.iter_mut().any(|it| remove_within(it.get_mut(), place)),
        _ => false,
    }
}
