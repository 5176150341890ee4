//! A server's configuration, which may be read again while it runs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use toml::Table;

pub trait Reloadable: DeserializeOwned + Send + Sync + 'static {
    /// The top-level keys that take effect without a restart.
    const LIVE: &[&str];

    /// Finds what would keep a server from starting with it.
    fn vet(&self) -> Result<(), String>;
}

/// The keys that differ from those that were in force.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reloaded {
    pub applied: Vec<String>,
    /// These keep their old values meanwhile.
    pub need_restart: Vec<String>,
}

pub struct ConfigFile<C> {
    path: PathBuf,
    in_force: Mutex<Table>,
    current: watch::Sender<Arc<C>>,
}

impl<C: Reloadable> ConfigFile<C> {
    /// `text` is what `path` holds.
    pub fn new(path: &Path, text: &str) -> Result<Self, toml::de::Error> {
        let current = watch::Sender::new(Arc::new(toml::from_str(text)?));
        Ok(Self { path: path.into(), in_force: Mutex::new(text.parse()?), current })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn current(&self) -> Arc<C> {
        self.current.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<C>> {
        self.current.subscribe()
    }

    /// What is in force, as TOML.
    pub fn text(&self) -> String {
        self.in_force.lock().unwrap_or_else(PoisonError::into_inner).to_string()
    }

    /// Takes what another process of the same server has put in force.
    pub fn adopt(&self, text: &str) -> Result<(), toml::de::Error> {
        let mut in_force = self.in_force.lock().unwrap_or_else(PoisonError::into_inner);
        self.current.send_replace(Arc::new(toml::from_str(text)?));
        *in_force = text.parse()?;
        Ok(())
    }

    /// After an error nothing has changed.
    pub fn reload(&self) -> Result<Reloaded, String> {
        let name = self.path.display();
        let mut in_force = self.in_force.lock().unwrap_or_else(PoisonError::into_inner);
        let text = std::fs::read_to_string(&self.path);
        let text = text.map_err(|error| format!("cannot read {name}: {error}"))?;
        let located = |error| locate(&self.path, &text, &error);
        let whole = toml::from_str::<C>(&text).map_err(located)?;
        whole.vet().map_err(|why| format!("{name}: {why}"))?;
        let (merged, changes) = merge(&in_force, &text.parse().map_err(located)?, C::LIVE);
        let config = merged.clone().try_into::<C>().map_err(|error| error.message().to_owned());
        let config = config.and_then(|config| config.vet().map(|()| config)).map_err(|why| {
            let waiting = changes.need_restart.join("`, `");
            format!(
                "{name} needs a restart, since it does not work with the old `{waiting}`: {why}"
            )
        })?;
        *in_force = merged;
        self.current.send_replace(Arc::new(config));
        Ok(changes)
    }
}

/// The error, with its file and line. `text` is what `path` holds.
pub fn locate(path: &Path, text: &str, error: &toml::de::Error) -> String {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    format!(
        "{}, line {}: {}",
        path.display(),
        before.matches('\n').count() + 1,
        crate::without_passwords(error.message())
    )
}

fn merge(old: &Table, new: &Table, live: &[&str]) -> (Table, Reloaded) {
    let (mut merged, mut changes) = (old.clone(), Reloaded::default());
    let keys: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    for key in keys.into_iter().filter(|key| old.get(*key) != new.get(*key)) {
        if live.contains(&key.as_str()) {
            merged.remove(key);
            merged.extend(new.get(key).map(|value| (key.clone(), value.clone())));
            changes.applied.push(key.clone());
        } else {
            changes.need_restart.push(key.clone());
        }
    }
    (merged, changes)
}
