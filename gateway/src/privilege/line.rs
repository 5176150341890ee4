//! The socket between daemon and launcher. Its only message is an account's name, with the socket
//! that the account's worker is to speak on. The empty name asks for the host's credential, and
//! one with a slash for a pool account. Two that start with a colon, as no account's does, ask for
//! a reload and whether an account is locked.

use std::io::{self, BufReader, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use downbeat_api::Reloaded;
use downbeat_identity::Lease;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recv, recvmsg, sendmsg, socketpair,
};
use serde::de::DeserializeOwned;

use crate::StartError;
use crate::error::cannot;

const LONGEST_NAME: usize = 512;
pub(super) const RELOAD: &str = ":reload";
pub(super) const IS_LOCKED: &str = ":locked:";

pub(crate) struct LauncherLine(OwnedFd);

impl LauncherLine {
    /// The launcher's end, and the one that becomes the daemon's standard input.
    pub(super) fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(ours), theirs))
    }

    pub fn from_stdin() -> Result<Self, StartError> {
        io::stdin().as_fd().try_clone_to_owned().map(Self).map_err(cannot("reach the launcher"))
    }

    /// The stream ends at once if the launcher refuses.
    pub fn request_worker(&self, account: &str) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let passed = [theirs.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(&passed));
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        sendmsg(&self.0, &[IoSlice::new(account.as_bytes())], &mut attached, flags)?;
        Ok(ours)
    }

    /// In PEM. It is empty if the launcher cannot read it.
    pub fn request_credential(&self) -> io::Result<Vec<u8>> {
        let mut pem = vec![];
        self.request_worker("")?.read_to_end(&mut pem)?;
        Ok(pem)
    }

    /// Returns once the launcher has tried.
    pub fn request_lease(&self, lease: &Lease) -> io::Result<()> {
        self.request_worker(&lease.to_string())?.read_to_end(&mut vec![]).map(drop)
    }

    pub fn request_reload(&self) -> Result<Reloaded, String> {
        self.request_answer(RELOAD)?
    }

    /// The inner error says why the account may not be used.
    pub fn request_lock_check(&self, account: &str) -> Result<Result<(), String>, String> {
        self.request_answer(&format!("{IS_LOCKED}{account}"))
    }

    fn request_answer<T: DeserializeOwned>(&self, question: &str) -> Result<T, String> {
        let stream = self.request_worker(question).map(BufReader::new);
        let answer = stream.and_then(|it| Ok(serde_json::from_reader(it)?));
        answer.map_err(|error| format!("the launcher does not answer: {error}"))
    }

    /// `None` once the daemon is gone, or has said anything else.
    pub(super) fn next_request(&self) -> Option<(String, OwnedFd)> {
        let mut name = [0; LONGEST_NAME];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let receive = || {
            recvmsg(
                &self.0,
                &mut [IoSliceMut::new(&mut name)],
                &mut attached,
                RecvFlags::CMSG_CLOEXEC,
            )
        };
        let length = rustix::io::retry_on_intr(receive).ok()?.bytes;
        let RecvAncillaryMessage::ScmRights(mut sockets) = attached.drain().next()? else {
            return None;
        };
        Some((str::from_utf8(name.get(..length)?).ok()?.into(), sockets.next()?))
    }

    /// The launcher never writes, so a read returns only when it is gone.
    pub async fn closed(&self) {
        let Ok(line) = self.0.try_clone() else { return std::future::pending().await };
        let wait = move || rustix::io::retry_on_intr(|| recv(&line, &mut [0], RecvFlags::empty()));
        let _ = tokio::task::spawn_blocking(wait).await;
    }
}
