//! A command in a real pseudo-terminal, and the keys and screen of the user in front of it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::sync::mpsc;

use nix::pty::{Winsize, openpty};
use rustix::termios::{self, LocalModes};

use super::user::Running;
use super::{PATIENCE, User};

pub struct Terminal {
    keys: File,
    device: OwnedFd,
    screen: mpsc::Receiver<Vec<u8>>,
    unread: Vec<u8>,
}

impl Terminal {
    pub fn new(columns: u16, rows: u16) -> Self {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        let pair = openpty(&size, None).unwrap();
        // The copies are closed when a program starts, which the originals would not be.
        let (keys, device) =
            (File::from(pair.master.try_clone().unwrap()), pair.slave.try_clone().unwrap());
        let (mut reader, (shown, screen)) = (keys.try_clone().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                let _ = shown.send(buffer[..length].to_vec());
            }
        });
        Self { keys, device, screen, unread: vec![] }
    }

    /// Starts `downbeat` in a session of its own, which this terminal controls.
    pub fn start(&self, user: &User, arguments: &[&str]) -> Running {
        let mut command = user.command("setsid");
        command.arg("--ctty").arg(&user.program).args(arguments).env("TERM", "vt100");
        let end = || self.device.try_clone().unwrap();
        user.spawn(command.stdin(end()).stdout(end()).stderr(end()))
    }

    pub fn types(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text`, and gives what came before it.
    #[track_caller]
    pub fn shows(&mut self, text: &str) -> String {
        let mut searched = 0;
        loop {
            let mut places = self.unread[searched..].windows(text.len());
            if let Some(at) = places.position(|it| it == text.as_bytes()).map(|at| searched + at) {
                let seen: Vec<u8> = self.unread.drain(..at + text.len()).collect();
                return String::from_utf8_lossy(&seen[..at]).into();
            }
            searched = self.unread.len().saturating_sub(text.len());
            match self.screen.recv_timeout(PATIENCE) {
                Ok(more) => self.unread.extend(more),
                Err(_) => panic!("{text:?} is not in {:?}", String::from_utf8_lossy(&self.unread)),
            }
        }
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        let size = termios::Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        termios::tcsetwinsize(&self.keys, size).unwrap();
    }

    pub fn is_raw(&self) -> bool {
        let modes = termios::tcgetattr(&self.device).unwrap().local_modes;
        !modes.contains(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG)
    }
}
