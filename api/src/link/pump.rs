//! The task behind a link: it moves frames, answers pings and keeps time.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use downbeat_schemas::{Moment, Size};
use futures_util::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use super::StillTrusted;
use super::clock::{Readings, StepWatch};

const PING_EVERY: Duration = Duration::from_secs(5);
const SILENCE: Duration = Duration::from_secs(20);
const LINGER: Duration = Duration::from_secs(2);
/// A buffer that has grown past this is not kept for the next frame.
const KEPT: usize = 256 << 10;
/// Pings sent back to back on a new link, since the first is slowed by the handshake.
const OPENING_PINGS: u32 = 4;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Frame<T> {
    Message(T),
    Ping { sent: Moment },
    Pong { sent: Moment, answered: Moment },
}

pub(super) enum Outbound {
    Frame { bytes: Vec<u8>, _counted: Arc<()>, _room: Option<OwnedSemaphorePermit> },
    Marker(oneshot::Sender<()>),
}

/// A ping or a pong. Each is stamped as it is written, so that waiting does not skew it.
enum Timing {
    Ping,
    Pong { sent: Moment },
}

pub(super) struct Pump {
    pub largest: Size,
    pub remote: Option<StillTrusted>,
    pub readings: Arc<Mutex<Readings>>,
}

impl Pump {
    pub async fn run<In: DeserializeOwned>(
        self,
        stream: impl AsyncRead + AsyncWrite,
        to_write: mpsc::UnboundedReceiver<Outbound>,
        received: mpsc::Sender<In>,
    ) {
        let (reader, writer) = tokio::io::split(stream);
        // Bounded, so that a peer that pings without reading costs no memory.
        let (timing, timings) = mpsc::channel(4);
        let writing = async {
            if let Err(error) = self.write(writer, to_write, timings).await {
                if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Interrupted) {
                    return Err(error);
                }
                // The peer's last words may still be on their way.
                tokio::time::sleep(SILENCE).await;
            } else if self.remote.is_some() {
                // Hanging up on its pings would reset the connection, and cost it our last words.
                tokio::time::sleep(LINGER).await;
            }
            Ok(())
        };
        let ended = tokio::select! {
            ended = self.read(reader, received, timing) => ended,
            ended = writing => ended,
        };
        if let Err(error) = ended {
            tracing::debug!(%error, "a link broke");
        }
    }

    fn watch_steps(&self) -> Option<StepWatch> {
        self.remote.as_ref().map(|_| StepWatch::start())
    }

    async fn read<In: DeserializeOwned>(
        &self,
        reader: impl AsyncRead + Unpin,
        received: mpsc::Sender<In>,
        timing: mpsc::Sender<Timing>,
    ) -> io::Result<()> {
        let largest = usize::try_from(self.largest.bytes()).unwrap_or(usize::MAX);
        let codec = LengthDelimitedCodec::builder().max_frame_length(largest).new_codec();
        let mut frames = FramedRead::new(reader, codec);
        let (mut opening_pings, mut steps) = (1..OPENING_PINGS, self.watch_steps());
        loop {
            let frame = match self.remote {
                Some(_) => timeout(SILENCE, frames.next()).await?,
                None => frames.next().await,
            };
            let Some(frame) = frame else { return Ok(()) };
            steps.iter_mut().try_for_each(StepWatch::check)?;
            let frame = frame?;
            if frame.len() > KEPT {
                *frames.read_buffer_mut() = BytesMut::from(&frames.read_buffer()[..]);
            }
            match serde_json::from_slice(&frame)? {
                Frame::Message(message) => drop(received.send(message).await),
                Frame::Ping { sent } => drop(timing.try_send(Timing::Pong { sent })),
                Frame::Pong { sent, answered } => {
                    let mut readings = self.readings.lock().unwrap_or_else(PoisonError::into_inner);
                    readings.record(sent, answered, Moment::now());
                    if opening_pings.next().is_some() {
                        let _ = timing.try_send(Timing::Ping);
                    }
                }
            }
        }
    }

    async fn write(
        &self,
        writer: impl AsyncWrite + Unpin,
        mut to_write: mpsc::UnboundedReceiver<Outbound>,
        mut timings: mpsc::Receiver<Timing>,
    ) -> io::Result<()> {
        let codec = LengthDelimitedCodec::builder().max_frame_length(usize::MAX).new_codec();
        let mut frames = FramedWrite::new(writer, codec);
        let mut pings = interval(PING_EVERY);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        pings.reset();
        let mut steps = self.watch_steps();
        if self.remote.is_some() {
            frames.send(Timing::Ping.stamp()?).await?;
        }
        loop {
            let frame = tokio::select! {
                biased;
                Some(timing) = timings.recv() => Some(timing.stamp()?),
                _ = pings.tick(), if self.remote.is_some() => {
                    if self.remote.as_ref().is_some_and(|still_trusted| !still_trusted()) {
                        return Err(ErrorKind::PermissionDenied.into());
                    }
                    Some(Timing::Ping.stamp()?)
                }
                next = to_write.recv() => match next {
                    Some(Outbound::Frame { bytes, .. }) => Some(bytes.into()),
                    Some(Outbound::Marker(reached)) => {
                        SinkExt::<Bytes>::flush(&mut frames).await?;
                        let _ = reached.send(());
                        None
                    }
                    None => return SinkExt::<Bytes>::close(&mut frames).await,
                },
            };
            steps.iter_mut().try_for_each(StepWatch::check)?;
            match frame {
                Some(frame) if frame.len() > KEPT => {
                    // Past the buffer, which would hold a second copy.
                    SinkExt::<Bytes>::flush(&mut frames).await?;
                    let (writer, length) = (frames.get_mut(), frame.len().try_into());
                    writer.write_u32(length.map_err(io::Error::other)?).await?;
                    writer.write_all(&frame).await?;
                    writer.flush().await?;
                }
                Some(frame) if to_write.is_empty() => frames.send(frame).await?,
                Some(frame) => frames.feed(frame).await?,
                None => {}
            }
        }
    }
}

impl Timing {
    fn stamp(self) -> io::Result<Bytes> {
        let frame: Frame<()> = match self {
            Self::Ping => Frame::Ping { sent: Moment::now() },
            Self::Pong { sent } => Frame::Pong { sent, answered: Moment::now() },
        };
        Ok(serde_json::to_vec(&frame)?.into())
    }
}
