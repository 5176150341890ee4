//! A long-lived, two-way connection of typed messages: JSON, each behind its length.
//!
//! Both ends are alike, so it does not matter which one dialled. Across a network each end pings
//! the other, to measure its clock and to notice its silence. The first ping precedes every message,
//! so the clock is known by the time that any answer arrives.

mod clock;
mod pump;

use std::marker::PhantomData;
use std::sync::{Arc, Mutex, PoisonError};

pub use clock::PeerClock;
use clock::Readings;
use downbeat_schemas::Size;
use pump::{Frame, Outbound, Pump};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

/// Messages read ahead of the receiver. Past that, the peer's writes wait.
const READ_AHEAD: usize = 32;
/// Bytes of offered messages that may wait to be written.
const OFFERED: usize = 4 << 20;

/// Asked at each ping; the link closes when it says no.
pub(crate) type StillTrusted = Box<dyn Fn() -> bool + Send + Sync>;

/// The connection closes, after writing what was sent, once this and its senders are dropped.
pub struct Link<Out, In> {
    sender: LinkSender<Out>,
    inbound: mpsc::Receiver<In>,
}

pub struct LinkSender<Out> {
    outbound: mpsc::UnboundedSender<Outbound>,
    readings: Arc<Mutex<Readings>>,
    room: Arc<Semaphore>,
    unwritten: Arc<Tally>,
    sends: PhantomData<fn(Out)>,
}

/// Each message holds a copy until it is written.
#[derive(Default)]
struct Tally(Arc<()>);

impl<Out: Serialize, In: DeserializeOwned + Send + 'static> Link<Out, In> {
    /// Within one machine, where clocks agree and a dead peer closes the stream.
    pub fn local(stream: impl AsyncRead + AsyncWrite + Send + 'static, largest: Size) -> Self {
        Self::start(stream, largest, None)
    }

    pub(crate) fn remote(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        largest: Size,
        still_trusted: StillTrusted,
    ) -> Self {
        Self::start(stream, largest, Some(still_trusted))
    }

    fn start(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        largest: Size,
        remote: Option<StillTrusted>,
    ) -> Self {
        let (outbound, to_write) = mpsc::unbounded_channel();
        let (received, inbound) = mpsc::channel(READ_AHEAD);
        let readings = Arc::<Mutex<Readings>>::default();
        let pump = Pump { largest, remote, readings: readings.clone() };
        tokio::spawn(pump.run(stream, to_write, received));
        let (room, unwritten) = (Arc::new(Semaphore::new(OFFERED)), Arc::default());
        let sender = LinkSender { outbound, readings, room, unwritten, sends: PhantomData };
        Self { sender, inbound }
    }

    /// `None` once the connection is lost. Safe to cancel.
    pub async fn recv(&mut self) -> Option<In> {
        self.inbound.recv().await
    }

    pub fn send(&self, message: Out) {
        self.sender.send(message);
    }

    pub fn clock(&self) -> PeerClock {
        self.sender.clock()
    }

    pub fn sender(&self) -> &LinkSender<Out> {
        &self.sender
    }
}

impl<Out: Serialize> LinkSender<Out> {
    /// Never waits. A lost connection shows at the receiving end, not here.
    pub fn send(&self, message: Out) {
        match serde_json::to_vec(&Frame::Message(message)) {
            Ok(frame) => self.enqueue(frame, None),
            Err(error) => tracing::error!(%error, "a message cannot be encoded"),
        }
    }

    /// For a message that may be lost. It is dropped if the peer is too far behind.
    pub fn offer(&self, message: Out) {
        if let Ok(frame) = serde_json::to_vec(&Frame::Message(message))
            && let Ok(length) = frame.len().try_into()
            && let Ok(room) = self.room.clone().try_acquire_many_owned(length)
        {
            self.enqueue(frame, Some(room));
        }
    }

    fn enqueue(&self, bytes: Vec<u8>, _room: Option<OwnedSemaphorePermit>) {
        let _counted = self.unwritten.0.clone();
        let _ = self.outbound.send(Outbound::Frame { bytes, _counted, _room });
    }

    /// How many messages wait for the peer to read.
    pub fn unwritten(&self) -> usize {
        Arc::strong_count(&self.unwritten.0) - 1
    }

    /// Waits until all that was sent is written, or the connection is lost. Whoever sends without
    /// bound calls this between batches.
    pub async fn drained(&self) {
        let (reached, written) = oneshot::channel();
        let _ = self.outbound.send(Outbound::Marker(reached));
        let _ = written.await;
    }

    pub fn clock(&self) -> PeerClock {
        self.readings.lock().unwrap_or_else(PoisonError::into_inner).best()
    }
}

impl<Out> Clone for LinkSender<Out> {
    fn clone(&self) -> Self {
        Self {
            outbound: self.outbound.clone(),
            readings: self.readings.clone(),
            room: self.room.clone(),
            unwritten: self.unwritten.clone(),
            sends: PhantomData,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL: Size = Size::from_kib(1);

    fn pair() -> (Link<String, String>, Link<String, String>) {
        let (near, far) = tokio::io::duplex(64);
        (Link::remote(near, SMALL, Box::new(|| true)), Link::remote(far, SMALL, Box::new(|| true)))
    }

    #[tokio::test]
    async fn what_was_sent_arrives_before_the_close() {
        let (near, mut far) = pair();
        (0..100).for_each(|n| near.send(n.to_string()));
        drop(near);
        for n in 0..100 {
            assert_eq!(far.recv().await, Some(n.to_string()));
        }
        assert_eq!(far.recv().await, None);
    }

    #[tokio::test]
    async fn long_messages_keep_their_places_and_are_counted_until_written() {
        let (near, far) = tokio::io::duplex(4096);
        let near = Link::<String, String>::local(near, SMALL);
        let messages = [1, 300_000, 2, 400_000].map(|length| "x".repeat(length));
        messages.iter().for_each(|it| near.send(it.clone()));
        assert_eq!(near.sender().clone().unwritten(), 4);
        let mut far = Link::<String, String>::local(far, Size::from_mib(1));
        for message in messages {
            assert_eq!(far.recv().await, Some(message));
        }
        assert_eq!(near.sender().unwritten(), 0);
    }

    #[tokio::test]
    async fn an_oversized_message_ends_the_link() {
        let (near, mut far) = pair();
        near.send("x".repeat(2000));
        assert_eq!(far.recv().await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_peer_is_noticed() {
        let (near, _silent) = tokio::io::duplex(4096);
        let mut near = Link::<String, String>::remote(near, SMALL, Box::new(|| true));
        assert_eq!(near.recv().await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_peer_that_is_no_longer_trusted_is_cut_off() {
        let (near, far) = tokio::io::duplex(4096);
        let mut near = Link::<String, String>::remote(near, SMALL, Box::new(|| false));
        let _far = Link::<String, String>::remote(far, SMALL, Box::new(|| true));
        assert_eq!(near.recv().await, None);
    }
}
