//! One end of a live connection, a user's or an agent's: a stream out, and a stream in.

mod flow;

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use downbeat_schemas::live::Live;
pub use flow::OutOfStep;
use flow::{Inflow, Outflow};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::Link;

const NOTICE_EVERY: Duration = Duration::from_secs(1);

pub type LiveLink = Link<Live, Live>;

/// The bytes of a stream. It ends when its sender is dropped.
pub type LiveSource = mpsc::Receiver<io::Result<Vec<u8>>>;

/// It outlasts any connection. A slow `sink` slows the other end's source.
pub struct Exchange {
    outflow: Outflow,
    inflow: Inflow,
    source: Option<LiveSource>,
    sink: Option<mpsc::Sender<Vec<u8>>>,
    answers: VecDeque<Live>,
    next_notice: Instant,
}

impl Exchange {
    pub fn for_user(input: LiveSource, screen: Option<mpsc::Sender<Vec<u8>>>) -> Self {
        Self::new(Some(input), screen, Inflow::new(true))
    }

    pub fn for_process(screen: Option<LiveSource>, input: mpsc::Sender<Vec<u8>>) -> Self {
        Self::new(screen, Some(input), Inflow::new(false))
    }

    fn new(
        source: Option<LiveSource>,
        sink: Option<mpsc::Sender<Vec<u8>>>,
        inflow: Inflow,
    ) -> Self {
        let (outflow, answers) = Default::default();
        Self { outflow, inflow, source, sink, answers, next_notice: Instant::now() }
    }

    /// Tells the other end where this one stands, as a new connection needs.
    pub fn greet(&mut self) {
        self.answers.extend(self.source.is_some().then(|| self.outflow.notice()));
        self.answers.extend(self.sink.is_some().then(|| self.inflow.request()));
        self.next_notice = Instant::now() + NOTICE_EVERY;
    }

    /// The source has ended, and the other end has used all of it.
    pub fn is_delivered(&self) -> bool {
        self.outflow.is_delivered()
    }

    /// Waits until the source gives its first bytes, or ends.
    pub async fn prime(&mut self) -> io::Result<()> {
        if let Some(source) = &mut self.source {
            self.outflow.push(source.recv().await.transpose()?);
        }
        Ok(())
    }

    pub fn hear(&mut self, message: Live) -> Result<(), OutOfStep> {
        match message {
            Live::Data { at, bytes } => self.answers.extend(self.inflow.on_data(at, &bytes.0)),
            Live::Sent { kept, end, is_all } => {
                self.answers.push_back(self.inflow.on_sent(kept, end, is_all));
            }
            Live::Taken { end, again } => {
                let taken = self.outflow.on_taken(end, again);
                taken.inspect_err(|_| self.answers.push_back(self.outflow.notice()))?;
            }
            Live::Resize(_) | Live::Replaced => {}
        }
        Ok(())
    }

    /// Moves bytes until there is something to send. It fails if the source does. Safe to cancel.
    pub async fn next(&mut self) -> io::Result<Live> {
        loop {
            self.sink.take_if(|_| self.inflow.is_finished());
            if let Some(message) = self.answers.pop_front().or_else(|| self.outflow.next()) {
                return Ok(message);
            }
            let has_source = self.source.is_some();
            let read = async { Some(self.source.as_mut()?.recv().await) };
            let room = async { self.sink.as_ref()?.reserve().await.ok() };
            tokio::select! {
                Some(bytes) = read, if self.outflow.has_room() => self.outflow.push(bytes.transpose()?),
                Some(room) = room, if self.inflow.has_bytes() => {
                    let (bytes, receipt) = self.inflow.take();
                    room.send(bytes);
                    return Ok(receipt);
                }
                () = sleep_until(self.next_notice), if has_source => {
                    self.next_notice = Instant::now() + NOTICE_EVERY;
                    return Ok(self.outflow.notice());
                }
                else => std::future::pending().await,
            }
        }
    }
}
