//! Starts a process with nothing of the agent's but its working directory.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use nix::fcntl::OFlag;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::SigSet;
use nix::sys::stat::Mode;
use nix::unistd::Pid;

pub type Environment = BTreeMap<OsString, OsString>;

/// What a process reads, where that is not `/dev/null`.
pub enum Input {
    Pipe(OwnedFd),
    /// The path of a terminal, which also takes all its output.
    Terminal(CString),
}

/// Everything is made ready beforehand, so that [`Spawn::start`] is one call.
pub struct Spawn {
    program: CString,
    arguments: Vec<CString>,
    environment: Vec<CString>,
    files: PosixSpawnFileActions,
    attributes: PosixSpawnAttr,
}

impl Spawn {
    /// `arguments` begins with the program's name for itself. The pipes must stay open until the
    /// start.
    pub fn new<'a>(
        program: &OsStr,
        arguments: &[impl AsRef<OsStr>],
        environment: impl IntoIterator<Item = (&'a OsString, &'a OsString)>,
        [stdout, stderr]: &[OwnedFd; 2],
    ) -> io::Result<Self> {
        let mut files = PosixSpawnFileActions::init()?;
        files.add_open(0, "/dev/null", OFlag::O_RDONLY, Mode::empty())?;
        files.add_dup2(stdout.as_raw_fd(), 1)?;
        files.add_dup2(stderr.as_raw_fd(), 2)?;

        let mut attributes = PosixSpawnAttr::init()?;
        attributes.set_pgroup(Pid::from_raw(0))?;
        attributes.set_sigdefault(&SigSet::all())?;
        attributes.set_sigmask(&SigSet::empty())?;
        attributes.set_flags(
            PosixSpawnFlags::POSIX_SPAWN_SETPGROUP
                | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF
                | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK,
        )?;

        let arguments = arguments.iter().map(|word| CString::new(word.as_ref().as_bytes()));
        let environment = environment
            .into_iter()
            .map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()));
        Ok(Self {
            program: CString::new(program.as_bytes())?,
            arguments: arguments.collect::<Result<_, _>>()?,
            environment: environment.collect::<Result<_, _>>()?,
            files,
            attributes,
        })
    }

    /// The process gets `descriptor`, which must stay open until the start, as `number`.
    pub fn hand_down(&mut self, descriptor: &OwnedFd, number: RawFd) -> io::Result<()> {
        Ok(self.files.add_dup2(descriptor.as_raw_fd(), number)?)
    }

    /// Each process has a position of its own in the file.
    pub fn read_from(&mut self, file: &std::path::Path) -> io::Result<()> {
        Ok(self.files.add_open(0, file, OFlag::O_RDONLY, Mode::empty())?)
    }

    pub fn connect(&mut self, input: &Input) -> io::Result<()> {
        let path = match input {
            Input::Pipe(pipe) => return self.hand_down(pipe, 0),
            Input::Terminal(path) => path.as_c_str(),
        };
        // The first terminal that the leader of a session opens comes to control that session.
        let session = PosixSpawnFlags::from_bits_retain(nix::libc::POSIX_SPAWN_SETSID.into());
        let flags = self.attributes.flags()? - PosixSpawnFlags::POSIX_SPAWN_SETPGROUP;
        self.attributes.set_flags(flags | session)?;
        self.files.add_open(0, path, OFlag::O_RDWR, Mode::empty())?;
        self.files.add_dup2(0, 1)?;
        Ok(self.files.add_dup2(0, 2)?)
    }

    /// The process leads a group of its own, and runs on the calling thread's CPUs.
    pub fn start(&self) -> io::Result<Pid> {
        let Self { program, arguments, environment, files, attributes } = self;
        Ok(posix_spawnp(program, files, attributes, arguments, environment)?)
    }
}

/// The ends to read, and the ends to write, for standard output and error.
pub fn pipes() -> io::Result<([tokio::net::unix::pipe::Receiver; 2], [OwnedFd; 2])> {
    let pipe = || {
        let (reader, writer) = io::pipe()?;
        let reader = tokio::net::unix::pipe::Receiver::from_owned_fd(reader.into())?;
        io::Result::Ok((reader, OwnedFd::from(writer)))
    };
    let ((out_reader, out_writer), (err_reader, err_writer)) = (pipe()?, pipe()?);
    Ok(([out_reader, err_reader], [out_writer, err_writer]))
}
