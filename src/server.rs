//! What the servers' commands share: the configuration file, the log and the runtime.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use downbeat_api::{ConfigFile, Reloadable, without_passwords};
use downbeat_gateway::LiveConfig;
use miette::{LabeledSpan, NamedSource, Result, miette};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::de::DeserializeOwned;
use tracing::level_filters::LevelFilter;

use crate::log::{self, LogFormat};
use crate::terminal::failure;

#[derive(clap::Args)]
pub struct ServerArgs {
    /// The configuration, in TOML. Paths in it are relative to the file
    #[arg(long, value_name = "FILE")]
    pub config: PathBuf,
    /// How much to log on standard error: error, warn, info or debug
    #[arg(long, env = "DOWNBEAT_LOG", default_value = "info", value_name = "LEVEL")]
    pub log: LevelFilter,
    /// How to write the log
    #[arg(long, env = "DOWNBEAT_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub log_format: LogFormat,
}

impl ServerArgs {
    /// For a server that can reload.
    pub fn open<Config: Reloadable>(&mut self) -> Result<ConfigFile<Config>> {
        self.read(ConfigFile::new)
    }

    pub fn load<Config: DeserializeOwned>(&mut self) -> Result<Config> {
        self.read(|_, text| toml::from_str(text))
    }

    /// Starts the log, reads the configuration, and moves into its directory.
    fn read<T>(&mut self, parse: fn(&Path, &str) -> Result<T, toml::de::Error>) -> Result<T> {
        log::start(self.log, self.log_format);
        let name = self.config.display().to_string();
        let unreadable = |error| miette!("cannot read {name}: {error}");
        self.config = std::path::absolute(&self.config).map_err(unreadable)?;
        let text = std::fs::read_to_string(&self.config).map_err(unreadable)?;
        self.config.parent().map_or(Ok(()), std::env::set_current_dir).map_err(unreadable)?;
        parse(&self.config, &text).map_err(|error| {
            let labels = Vec::from_iter(error.span().map(LabeledSpan::underline));
            let report = miette!(labels = labels, "{}", without_passwords(error.message()));
            report.with_source_code(NamedSource::new(name, without_passwords(&text)))
        })
    }

    /// The same for a process that a launcher has started, and that has the launcher's directory.
    pub fn inherit(&self) -> Result<LiveConfig> {
        log::start(self.log, self.log_format);
        LiveConfig::inherited(&self.config).map_err(failure)
    }

    /// These same options, for another process.
    pub fn repeated(&self) -> [String; 3] {
        let format = if self.log_format == LogFormat::Json { "json" } else { "text" };
        [
            format!("--config={}", self.config.display()),
            format!("--log={}", self.log),
            format!("--log-format={format}"),
        ]
    }
}

pub fn serve<E: Display>(server: impl Future<Output = Result<(), E>>) -> Result<ExitCode> {
    // Each agent and each follower holds a connection.
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most.min(1 << 16), most);
    }
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let runtime = runtime.map_err(failure)?;
    let ended = runtime.block_on(server);
    runtime.shutdown_background();
    ended.map(|()| ExitCode::SUCCESS).map_err(failure)
}
