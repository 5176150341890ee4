//! Makes the account, the directories and the files.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use downbeat_gateway::only_root_can_change;
use nix::sys::stat::{Mode, umask};
use nix::unistd::User;
use tempfile::NamedTempFile;

use super::layout::{Layout, open_to_all};
use super::{InitError, Outcome, cannot};

pub struct Draft {
    path: PathBuf,
    bytes: Vec<u8>,
    /// It belongs to the service's account, and nobody else may read it.
    is_secret: bool,
}

impl Draft {
    pub fn public(path: &Path, bytes: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), bytes: bytes.into(), is_secret: false }
    }

    pub fn secret(path: &Path, bytes: Vec<u8>) -> Self {
        Self { is_secret: true, ..Self::public(path, bytes) }
    }

    fn is_written(&self) -> bool {
        fs::read(&self.path).is_ok_and(|bytes| bytes == self.bytes)
    }

    fn is_in_the_way(&self) -> bool {
        self.path.symlink_metadata().is_ok() && !self.is_written()
    }

    /// Says where it kept what was there.
    fn write(&self, account: Option<&User>) -> io::Result<Option<PathBuf>> {
        let mut file = NamedTempFile::new_in(parent(&self.path))?;
        file.write_all(&self.bytes)?;
        match self.is_secret {
            true => give(file.path(), account)?,
            false => fs::set_permissions(&file, Permissions::from_mode(0o644))?,
        }
        file.as_file().sync_all()?;
        let more = (2..).map(|number| format!("old{number}"));
        let names =
            ["old".into()].into_iter().chain(more).map(|it| self.path.with_added_extension(it));
        let kept =
            { names }.find(|it| it.symlink_metadata().is_err()).filter(|_| self.is_in_the_way());
        kept.iter().try_for_each(|kept| fs::rename(&self.path, kept))?;
        file.persist(&self.path)?;
        Ok(kept)
    }
}

/// `vet` is called once the directories are there, and before anything else is.
pub fn install(
    layout: &Layout,
    drafts: &[Draft],
    force: bool,
    vet: impl FnOnce() -> Result<(), InitError>,
    outcome: &mut Outcome,
) -> Result<(), InitError> {
    let in_the_way = drafts.iter().filter(|it| it.is_in_the_way());
    let in_the_way: Vec<_> = in_the_way.map(|it| it.path.display().to_string()).collect();
    if !force && !in_the_way.is_empty() {
        return Err(InitError::Refused(format!(
            "nothing was written, since that would replace {}: give --force, which keeps each as \
             FILE.old",
            in_the_way.join(" and ")
        )));
    }
    // The caller's might hide the directories from the service's account.
    umask(Mode::S_IWGRP | Mode::S_IWOTH);
    for directory in drafts.iter().map(|it| &it.path).chain([&layout.state]).map(|it| parent(it)) {
        make_directory(directory, 0o755)?;
        if layout.account().is_some() {
            // Others could swap a unit that root will start, or a file that it gives away.
            only_root_can_change(directory).map_err(|why| InitError::Refused(why.to_string()))?;
            open_to_all(directory, "open it with `chmod o+x`, or choose another place")?;
        }
    }
    vet()?;
    let account = layout.account().map(|name| account(name, &layout.state, outcome)).transpose()?;
    // Agents pass through it, to their gatekeeper's socket.
    make_directory(&layout.state, 0o711)?;
    if layout.state.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        let failed = cannot(format!("hand over {}", layout.state.display()));
        give(&layout.state, account.as_ref()).map_err(failed)?;
    }
    for draft in drafts {
        let name = draft.path.display();
        if draft.is_secret || !draft.is_written() {
            let kept = draft.write(account.as_ref()).map_err(cannot(format!("write {name}")))?;
            outcome
                .notes
                .extend(kept.map(|it| format!("kept the earlier {name} as {}", it.display())));
        }
        outcome.files.push(draft.path.clone());
    }
    Ok(())
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn give(path: &Path, account: Option<&User>) -> io::Result<()> {
    account.map_or(Ok(()), |it| chown(path, Some(it.uid.as_raw()), Some(it.gid.as_raw())))
}

/// One that is there stays as it is.
fn make_directory(path: &Path, mode: u32) -> Result<(), InitError> {
    let made = DirBuilder::new().recursive(true).mode(mode).create(path);
    made.map_err(cannot(format!("make {}", path.display())))
}

fn account(name: &str, home: &Path, outcome: &mut Outcome) -> Result<User, InitError> {
    let find = || User::from_name(name).map_err(cannot(format!("look up the account `{name}`")));
    let mut complaint = vec![];
    if find()?.is_none() {
        let mut useradd = Command::new("/usr/sbin/useradd");
        useradd.args(["--system", "--user-group", "--no-create-home", "--shell=/usr/sbin/nologin"]);
        useradd.arg("--home-dir").arg(home).arg(name);
        complaint = useradd.output().map_err(cannot("run useradd"))?.stderr;
        outcome.notes.push(format!("made the account `{name}`"));
    }
    match find()? {
        Some(user) if !user.uid.is_root() && user.gid.as_raw() != 0 => Ok(user),
        Some(_) => Err(InitError::Refused(format!(
            "`{name}` has root's rights, and a server faces the network: give another --account"
        ))),
        None => Err(InitError::Refused(format!(
            "cannot make the account `{name}`; make it yourself, or give --account: {}",
            String::from_utf8_lossy(&complaint).trim()
        ))),
    }
}
