use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use downbeat_broker::StoreConfig;
use downbeat_conductor::audit_files;
use downbeat_files::FileStore;
use downbeat_gateway::AGENT_KEY_FILE;
use downbeat_schemas::{Moment, Size, Ticket};
use downbeat_store::{Database, Store, StoreError};
use miette::{Result, ensure, miette};
use serde::Deserialize;

use crate::client::block_on;
use crate::server::ServerArgs;
use crate::terminal::failure;

const AUDIT_LOG: &str = "audit.log";

/// Back up, restore or move a server's records and files
#[derive(clap::Subcommand)]
pub enum Action {
    /// Copy them to a new directory, while the server runs
    Backup(WithDirectory),
    /// Fill an empty store from a backup; unfinished jobs then wait for their sites to report
    Restore(WithDirectory),
    /// Take them from the state directory to where `[store]` now says
    Move(ServerArgs),
}

#[derive(clap::Args)]
pub struct WithDirectory {
    #[command(flatten)]
    server: ServerArgs,
    directory: PathBuf,
}

/// What matters here of a broker's configuration, or a gatekeeper's.
#[derive(Deserialize)]
struct Server {
    listen: Option<SocketAddr>,
    state: PathBuf,
    audit: Option<PathBuf>,
    #[serde(default)]
    store: StoreConfig,
}

pub fn run(action: Action) -> Result<ExitCode> {
    let done = match action {
        Action::Backup(args) => args.load().and_then(|(it, to)| block_on(it.back_up(&to))),
        Action::Restore(args) => args.load().and_then(|(it, from)| block_on(it.restore(&from))),
        Action::Move(mut args) => block_on(args.load::<Server>()?.move_out()),
    };
    println!("{}", done?);
    Ok(ExitCode::SUCCESS)
}

impl WithDirectory {
    fn load(mut self) -> Result<(Server, PathBuf)> {
        let directory = std::path::absolute(&self.directory).map_err(failure)?;
        Ok((self.server.load()?, directory))
    }
}

impl Server {
    /// The files come second, so that they include all that the records name.
    async fn back_up(self, directory: &Path) -> Result<String> {
        ensure!(!directory.exists(), "{} exists; name a new directory", directory.display());
        let nothing = || miette!("this server has never run, so there is nothing to back up");
        (self.store.database.is_some() || self.has_sqlite()).then_some(()).ok_or_else(nothing)?;
        let database = self.database()?;
        database.has_store().await.map_err(failure)?.then_some(()).ok_or_else(nothing)?;
        if let Some(files) =
            self.store.files.as_ref().filter(|_| self.store.has_files_elsewhere(&self.state))
        {
            ensure!(
                files.is_dir(),
                "the server's `files` are not at {}; is that mounted?",
                files.display()
            );
        }
        let parent = directory.parent().unwrap_or(directory);
        let unwritable = |error| miette!("cannot write to {}: {error}", parent.display());
        // It gets its name only when it is whole.
        let draft = tempfile::tempdir_in(parent).map_err(unwritable)?;
        let backup = draft.path().join("backup");
        database
            .copy_to(&Database::sqlite(&backup).map_err(failure)?, None)
            .await
            .map_err(failure)?;
        let bytes = copy(&self.files()?, &FileStore::directory(backup.join("files"))).await?;
        copy_audit_log(&self.audit_log(), &backup.join(AUDIT_LOG))?;
        copy_agent_key(&self.state, &backup)?;
        File::open(&backup).and_then(|it| it.sync_all()).map_err(unwritable)?;
        std::fs::rename(backup, directory).map_err(unwritable)?;
        File::open(parent).and_then(|it| it.sync_all()).map_err(unwritable)?;
        Ok(format!("backed up to {}, with {bytes} of files", directory.display()))
    }

    /// The records come last, so that a restore which was cut short can be repeated.
    async fn restore(self, directory: &Path) -> Result<String> {
        let no_backup = || miette!("{} is no backup of `downbeat store`", directory.display());
        Database::file_in(directory).exists().then_some(()).ok_or_else(no_backup)?;
        ensure!(
            directory.join("files").is_dir(),
            "the backup in {} has lost its `files`",
            directory.display()
        );
        // Other accounts pass through a gatekeeper's state, to the agents' socket.
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o711)
            .create(&self.state)
            .map_err(failure)?;
        let target = self.vacant_database().await?;
        // SQLite writes beside a file that it reads, and a backup should stay as it is.
        let scratch = tempfile::tempdir_in(&self.state).map_err(failure)?;
        let readable = scratch.path().join("backup");
        let backup = Database::sqlite(&readable).map_err(failure)?;
        let mut original = File::open(Database::file_in(directory)).map_err(failure)?;
        let mut double = File::create(Database::file_in(&readable)).map_err(failure)?;
        io::copy(&mut original, &mut double).map_err(failure)?;
        backup.has_store().await.map_err(failure)?.then_some(()).ok_or_else(no_backup)?;
        let bytes = copy(&FileStore::directory(directory.join("files")), &self.files()?).await?;
        // One that has survived is longer.
        if !self.audit_log().exists() {
            copy_audit_log(&directory.join(AUDIT_LOG), &self.audit_log())?;
        }
        copy_agent_key(directory, &self.state)?;
        backup.copy_to(&target, Some(Moment::now())).await.map_err(failure)?;
        Ok(format!(
            "restored, with {bytes} of files; once the server runs, it holds each unfinished job \
             until its sites have reported"
        ))
    }

    async fn move_out(self) -> Result<String> {
        let (records, files) = (self.state.join("store"), self.state.join("files"));
        let moves_records = self.store.database.is_some() && self.has_sqlite();
        let moves_files = self.store.has_files_elsewhere(&self.state) && files.exists();
        ensure!(
            moves_records || moves_files,
            help = "name the new `database`, `files` or `s3` under `[store]` first",
            "there is nothing to move from {}",
            self.state.display()
        );
        let is_served =
            |address| TcpListener::bind(address).is_err_and(|it| it.kind() == ErrorKind::AddrInUse);
        ensure!(!self.listen.is_some_and(is_served), "the broker is running; stop it first");
        let target = if moves_records { Some(self.vacant_database().await?) } else { None };
        if self.has_sqlite() {
            // A broker that is still running can commit nothing after this.
            let id = Ticket::from_random(downbeat_identity::random());
            Store::open(&records, id).await.map_err(failure)?;
        }
        let mut left = vec![];
        if moves_files {
            copy(&FileStore::directory(files.clone()), &self.files()?).await?;
            left.push(set_aside(&files)?);
        }
        if let Some(target) = target {
            let source = Database::sqlite(&records).map_err(failure)?;
            source.copy_to(&target, None).await.map_err(failure)?;
            left.push(set_aside(&records)?);
        }
        Ok(format!("moved; once the broker runs, you can delete {}", left.join(" and ")))
    }

    fn audit_log(&self) -> PathBuf {
        self.audit.clone().unwrap_or_else(|| self.state.join(AUDIT_LOG))
    }

    fn has_sqlite(&self) -> bool {
        Database::file_in(&self.state.join("store")).exists()
    }

    fn database(&self) -> Result<Database> {
        self.store.database(&self.state).map_err(failure)
    }

    async fn vacant_database(&self) -> Result<Database> {
        let database = self.database()?;
        match database.has_store().await.map_err(failure)? {
            true => Err(failure(StoreError::Occupied)),
            false => Ok(database),
        }
    }

    fn files(&self) -> Result<FileStore> {
        self.store.files(&self.state).map_err(failure)
    }
}

async fn copy(from: &FileStore, to: &FileStore) -> Result<Size> {
    from.copy_to(to).await.map(Size::from_bytes).map_err(failure)
}

fn copy_audit_log(from: &Path, to: &Path) -> Result<()> {
    let files = audit_files(from).into_iter().zip(audit_files(to));
    files.filter(|(_, to)| !to.exists()).try_for_each(|(from, to)| copy_if_there(&from, &to))
}

/// The agents of a gatekeeper's parts take orders from no other.
fn copy_agent_key(from: &Path, to: &Path) -> Result<()> {
    let [from, to] = [from, to].map(|directory| directory.join(AGENT_KEY_FILE));
    if to.exists() { Ok(()) } else { copy_if_there(&from, &to) }
}

fn copy_if_there(from: &Path, to: &Path) -> Result<()> {
    let copy = || {
        let mut original = File::open(from)?;
        to.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let mut double = File::options().write(true).create_new(true).mode(0o600).open(to)?;
        io::copy(&mut original, &mut double).and_then(|_| double.sync_all())
    };
    let copied = if from.is_file() { copy() } else { Ok(()) };
    copied.map_err(|error| miette!("cannot copy {} to {}: {error}", from.display(), to.display()))
}

fn set_aside(directory: &Path) -> Result<String> {
    let aside = std::path::absolute(directory.with_extension("moved")).map_err(failure)?;
    let renamed = std::fs::rename(directory, &aside);
    renamed.map_err(|error| miette!("cannot rename {}: {error}", directory.display()))?;
    Ok(aside.display().to_string())
}
