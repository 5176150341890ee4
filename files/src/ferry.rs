//! Questions in JSON and answers in raw bytes, many at once, over one connection.
//!
//! Both ends may ask, so it does not matter which one dialled. A frame is a kind, a number, a
//! length and that many bytes.

use std::collections::HashMap;
use std::io;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};

use crate::{Buffer, FileError, FileResult};

const ASK: u8 = 1;
const ANSWER: u8 = 2;
const FAILURE: u8 = 3;
/// The asker no longer waits.
const NEVER_MIND: u8 = 4;

const LARGEST_QUESTION: u32 = 8 << 20;
/// Room for a listing of the most files that a tree may have.
const LARGEST_ANSWER: u32 = 64 << 20;
/// The bytes of all the questions that wait for their answers, each counted as 1 KiB at least.
const BACKLOG: usize = 32 << 20;

#[async_trait]
pub trait Answerer<Question: Send + 'static>: Send + Sync {
    async fn answer(&self, question: Question) -> FileResult<Bytes>;
}

pub fn to_json(answer: &impl Serialize) -> FileResult<Bytes> {
    serde_json::to_vec(answer).map(Bytes::from).map_err(FileError::refused)
}

pub fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> FileResult<T> {
    serde_json::from_slice(bytes)
        .map_err(|it| FileError::Refused(format!("unreadable message: {it}")))
}

/// The other end, as one that answers `Question`s.
pub struct Ferry<Question> {
    outbound: mpsc::UnboundedSender<Frame>,
    waiting: Arc<Waiting>,
    asked: AtomicU64,
    asks: PhantomData<fn(Question)>,
}

#[derive(Default)]
struct Waiting(Mutex<HashMap<u64, oneshot::Sender<FileResult<Bytes>>>>);

impl Waiting {
    fn lock(&self) -> MutexGuard<'_, HashMap<u64, oneshot::Sender<FileResult<Bytes>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Frame {
    kind: u8,
    number: u64,
    body: Bytes,
    /// An answer keeps its turn until it is written, which bounds the memory that a peer can take.
    _turn: Option<OwnedSemaphorePermit>,
}

impl<Question> Ferry<Question> {
    /// Has `ours` answer the other end, so many questions `at_once`. The task ends with the
    /// connection.
    pub fn open<Theirs: DeserializeOwned + Send + 'static>(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        ours: Arc<dyn Answerer<Theirs>>,
        at_once: usize,
    ) -> (Self, impl Future<Output = ()> + Send + 'static) {
        let (outbound, frames) = mpsc::unbounded_channel();
        let waiting = Arc::<Waiting>::default();
        let ferry = Self {
            outbound: outbound.clone(),
            waiting: waiting.clone(),
            asked: AtomicU64::new(0),
            asks: PhantomData,
        };
        let (reader, writer) = tokio::io::split(stream);
        let turns = Arc::new(Semaphore::new(at_once));
        let mut receiver = Receiver { frames, waiting: waiting.clone() };
        let at_work = async move {
            tokio::select! {
                _ = listen(BufReader::new(reader), ours, turns, outbound, waiting) => {}
                _ = speak(writer, &mut receiver) => {}
            }
        };
        (ferry, at_work)
    }

    pub fn is_open(&self) -> bool {
        !self.outbound.is_closed()
    }
}

/// Dropping it fails every question, asked or still to come.
struct Receiver {
    frames: mpsc::UnboundedReceiver<Frame>,
    waiting: Arc<Waiting>,
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.frames.close();
        self.waiting.lock().clear();
    }
}

struct Asked<'a, Question>(&'a Ferry<Question>, u64);

impl<Question> Drop for Asked<'_, Question> {
    fn drop(&mut self) {
        let Self(ferry, number) = *self;
        if ferry.waiting.lock().remove(&number).is_some() {
            let _ = ferry.outbound.send(Frame {
                kind: NEVER_MIND,
                number,
                body: Bytes::new(),
                _turn: None,
            });
        }
    }
}

#[async_trait]
impl<Question: Serialize + Send + 'static> Answerer<Question> for Ferry<Question> {
    async fn answer(&self, question: Question) -> FileResult<Bytes> {
        let (body, number) = (to_json(&question)?, self.asked.fetch_add(1, Ordering::Relaxed));
        let (reply, answer) = oneshot::channel();
        self.waiting.lock().insert(number, reply);
        let _asked = Asked(self, number);
        let lost = || FileError::Retry("the connection for files was lost".into());
        self.outbound.send(Frame { kind: ASK, number, body, _turn: None }).map_err(|_| lost())?;
        answer.await.map_err(|_| lost())?
    }
}

async fn speak(mut writer: impl AsyncWrite + Unpin, receiver: &mut Receiver) -> io::Result<()> {
    while let Some(Frame { kind, number, body, _turn }) = receiver.frames.recv().await {
        let length = u32::try_from(body.len()).map_err(io::Error::other)?;
        writer
            .write_all(&[&[kind][..], &number.to_be_bytes(), &length.to_be_bytes()].concat())
            .await?;
        writer.write_all(&body).await?;
        writer.flush().await?;
    }
    Ok(())
}

/// It never waits for an answerer, which may itself be waiting for an answer from here.
async fn listen<Theirs: DeserializeOwned + Send + 'static>(
    mut reader: impl AsyncRead + Unpin,
    ours: Arc<dyn Answerer<Theirs>>,
    turns: Arc<Semaphore>,
    outbound: mpsc::UnboundedSender<Frame>,
    waiting: Arc<Waiting>,
) -> io::Result<()> {
    let (mut tasks, mut open) = (JoinSet::new(), HashMap::<u64, AbortHandle>::new());
    let backlog = Arc::new(Semaphore::new(BACKLOG));
    loop {
        let (kind, number, length) =
            (reader.read_u8().await?, reader.read_u64().await?, reader.read_u32().await?);
        let is_awaited = kind == ANSWER && waiting.lock().contains_key(&number);
        if length > if is_awaited { LARGEST_ANSWER } else { LARGEST_QUESTION } {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let (mut body, mut rest) =
            (Buffer::with_room(length.into()), (&mut reader).take(length.into()));
        while body.len() < length as usize {
            if rest.read_buf(&mut *body).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        while let Some(done) = tasks.try_join_next() {
            done.iter().for_each(|number| drop(open.remove(number)));
        }
        match kind {
            ASK => {
                let place = backlog.clone().try_acquire_many_owned(length.max(1024));
                let place = place.map_err(io::Error::other)?;
                let (ours, turns, outbound) = (ours.clone(), turns.clone(), outbound.clone());
                let task = tasks.spawn(async move {
                    let (_place, _turn) = (place, turns.acquire_owned().await.ok());
                    let (kind, body) = match async { ours.answer(from_json(&body)?).await }.await {
                        Ok(answer) => (ANSWER, answer),
                        Err(error) => (FAILURE, to_json(&error).unwrap_or_default()),
                    };
                    let _ = outbound.send(Frame { kind, number, body, _turn });
                    number
                });
                open.insert(number, task);
            }
            NEVER_MIND => open.remove(&number).iter().for_each(AbortHandle::abort),
            ANSWER | FAILURE => {
                let answer = match kind {
                    ANSWER => Ok(body.into()),
                    _ => Err(from_json(&body).unwrap_or_else(|error| error)),
                };
                let _ = waiting.lock().remove(&number).map(|reply| reply.send(answer));
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}
