//! The process of a broker or a gatekeeper.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Stdio;

use nix::unistd::Pid;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use super::processes::{self, Memory};
use super::until;
use crate::Result;

pub struct Server {
    pub(super) port: u16,
    command: Command,
    log: PathBuf,
    child: Child,
}

impl Server {
    pub(super) async fn start(mut command: Command, port: u16, log: PathBuf) -> Result<Self> {
        // In a group of its own it outlives Ctrl-C, and can still withdraw its jobs.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null());
        let child = command.stderr(File::create(&log)?).spawn()?;
        let mut server = Self { port, command, log, child };
        server.await_listening().await?;
        Ok(server)
    }

    /// `kill -9`.
    pub async fn kill(&mut self) -> Result {
        Ok(self.child.kill().await?)
    }

    pub async fn start_again(&mut self) -> Result {
        self.child = self.command.spawn()?;
        self.await_listening().await
    }

    /// Starts it again if it has ended, as a service manager would, and waits for nothing.
    pub fn revive(&mut self) -> Result {
        if self.child.try_wait()?.is_some() {
            self.child = self.command.spawn()?;
        }
        Ok(())
    }

    pub fn pid(&self) -> Result<Pid> {
        Ok(Pid::from_raw(self.child.id().ok_or("the server has died")?.try_into()?))
    }

    /// Of it and all that it has started.
    pub fn memory(&self) -> Result<Memory> {
        Memory::of(&processes::family(self.pid()?))
    }

    /// The same without other programs, such as a batch system's commands.
    pub fn memory_of_own_program(&self) -> Result<Memory> {
        let program = |pid: Pid| fs::read_link(format!("/proc/{pid}/exe")).ok();
        let (own, mut family) = (program(self.pid()?), processes::family(self.pid()?));
        family.retain(|pid| program(*pid) == own);
        Memory::of(&family)
    }

    /// The highest RSS of its own process.
    pub fn peak_memory(&self) -> Result<f64> {
        Ok(processes::peak(self.pid()?).ok_or("the server has died")?)
    }

    async fn await_listening(&mut self) -> Result {
        let death = until(async || match self.child.try_wait()? {
            None => Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await.map(|_| None)?),
            death => Ok(death),
        });
        match death.await? {
            Some(status) => Err(format!("{status}: {}", fs::read_to_string(&self.log)?).into()),
            None => Ok(()),
        }
    }
}
