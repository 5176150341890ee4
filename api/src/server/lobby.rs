//! Every connection has a place: in the lobby until it has shown a certificate or a secret, and
//! then in the hall, with the others of its user.
//!
//! A full room turns nobody away. It ends the oldest connection of the origin that has the most,
//! so a crowd displaces only itself, and a prompt caller always gets through.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use downbeat_schemas::Subject;
use futures_util::task::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::room::{Origin, Room, Seat, TURNS};
use crate::ApiError;

/// What a connection may send while it waits: a handshake, and the largest head.
const ALLOWANCE: usize = 128 << 10;
const LARGEST_LOBBY: usize = 16_384;
const MOST_OF_ONE_USER: usize = 2048;
const BREATHER: Duration = Duration::from_millis(10);
/// How long a request waits for its turn. A client's own patience is longer.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Lobby {
    strangers: Mutex<Room<Arc<Summons>>>,
    hall: Mutex<Room<Arc<Summons>>>,
    descriptors: usize,
    /// Evicted, but not closed yet.
    departing: AtomicUsize,
    names: RandomState,
}

#[derive(Default)]
struct Summons {
    admitted: AtomicBool,
    evicted: AtomicBool,
    waker: AtomicWaker,
}

/// A connection's place. It is given up with the last clone.
#[derive(Clone)]
pub struct Guest(Arc<Place>);

struct Place {
    lobby: Arc<Lobby>,
    seat: Mutex<Option<Seat>>,
    /// Of the request under way.
    turn: Mutex<Option<OwnedSemaphorePermit>>,
    summons: Arc<Summons>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Lobby {
    /// Shares out this many open files, and leaves a quarter of them for other work.
    pub fn new(descriptors: usize) -> Arc<Self> {
        Arc::new(Self {
            strangers: Mutex::new(Room::new(LARGEST_LOBBY.min(descriptors / 4))),
            hall: Mutex::new(Room::new(descriptors / 2)),
            descriptors,
            departing: AtomicUsize::new(0),
            names: RandomState::new(),
        })
    }

    /// Asked before each accept, since connections can be taken faster than the evicted close.
    pub async fn catch_up(&self) {
        if self.departing.load(Ordering::Relaxed) > self.descriptors / 32 {
            sleep(BREATHER).await;
        }
    }

    pub fn enter(self: &Arc<Self>, origin: Origin) -> Guest {
        let summons = Arc::default();
        let seat = Mutex::new(Some(self.seat(origin, &summons)));
        Guest(Arc::new(Place { lobby: self.clone(), seat, turn: Mutex::default(), summons }))
    }

    fn seat(&self, origin: Origin, summons: &Arc<Summons>) -> Seat {
        let most = match origin {
            Origin::User(_) => MOST_OF_ONE_USER.min(self.descriptors / 8),
            // One user's jobs may well fill a site.
            Origin::Agents(_) => usize::MAX,
            _ => LARGEST_LOBBY.min(self.descriptors / 4) / 2,
        };
        // It stays locked, so that a place that is being dropped is counted before it is uncounted.
        let mut room = self.room_of(origin);
        let (seat, displaced) = room.enter(origin, most, summons.clone());
        if let Some(displaced) = displaced {
            if !displaced.evicted.swap(true, Ordering::AcqRel) {
                self.departing.fetch_add(1, Ordering::Relaxed);
            }
            displaced.waker.wake();
        }
        seat
    }

    fn room_of(&self, origin: Origin) -> MutexGuard<'_, Room<Arc<Summons>>> {
        let is_known = matches!(origin, Origin::User(_) | Origin::Agents(_));
        lock(if is_known { &self.hall } else { &self.strangers })
    }
}

impl Guest {
    /// For what has proved who it is, and is few or has a limit of its own. It takes no place.
    pub fn admit(&self) {
        self.0.summons.admitted.store(true, Ordering::Release);
        self.0.leave(&mut lock(&self.0.seat));
    }

    pub fn admit_agent_of(&self, owner: &Subject) {
        self.move_to(Origin::Agents(self.0.lobby.names.hash_one(owner)));
    }

    /// Gives that user's turns.
    pub(super) fn admit_user(&self, user: &Subject) -> Arc<Semaphore> {
        self.move_to(Origin::User(self.0.lobby.names.hash_one(user)))
    }

    /// Counts the connection as this user's, and waits until few enough of their requests are under
    /// way. So one user's requests take bounded memory, and only so many are ahead of another's.
    pub async fn await_turn(&self, user: &Subject) -> Result<(), ApiError> {
        let turns = self.admit_user(user);
        drop(self.end_turn());
        let turn = timeout(PATIENCE, turns.acquire_owned()).await.ok().and_then(Result::ok);
        let busy = || format!("this server works on {TURNS} of your requests at once; send fewer");
        *lock(&self.0.turn) = Some(turn.ok_or_else(|| ApiError::Throttled(busy()))?);
        Ok(())
    }

    pub(super) fn end_turn(&self) -> Option<OwnedSemaphorePermit> {
        lock(&self.0.turn).take()
    }

    fn move_to(&self, origin: Origin) -> Arc<Semaphore> {
        let (place, mut seat) = (&self.0, lock(&self.0.seat));
        place.summons.admitted.store(true, Ordering::Release);
        if seat.as_ref().is_some_and(|seat| seat.origin != origin) {
            place.leave(&mut seat);
        }
        seat.get_or_insert_with(|| place.lobby.seat(origin, &place.summons)).turns.clone()
    }

    pub(super) async fn eviction(&self) -> io::Error {
        std::future::poll_fn(|cx| self.check(cx).err().map_or(Poll::Pending, Poll::Ready)).await
    }

    pub(super) fn escort<S>(&self, stream: S) -> Escorted<S> {
        Escorted { stream, guest: self.clone(), received: 0 }
    }

    /// Whether it is still a stranger.
    fn check(&self, cx: &Context<'_>) -> io::Result<bool> {
        let Summons { admitted, evicted, waker } = &*self.0.summons;
        waker.register(cx.waker());
        match evicted.load(Ordering::Acquire) {
            true => Err(io::Error::other("its origin has too many connections")),
            false => Ok(!admitted.load(Ordering::Acquire)),
        }
    }
}

impl Place {
    fn leave(&self, seat: &mut Option<Seat>) {
        if let Some(seat) = seat.take() {
            self.lobby.room_of(seat.origin).leave(&seat);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.leave(&mut lock(&self.seat));
        if self.summons.evicted.load(Ordering::Acquire) {
            self.lobby.departing.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

/// A stream that fails once its guest is evicted, whoever has come to own it.
pub(super) struct Escorted<S> {
    pub stream: S,
    guest: Guest,
    received: usize,
}

impl<S: AsyncRead + Unpin> AsyncRead for Escorted<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.guest.check(cx)? && self.received > ALLOWANCE {
            return Poll::Ready(Err(io::Error::other("it sent too much before authenticating")));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.received = self.received.saturating_add(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Escorted<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.guest.check(cx)?;
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// Accepting fails while descriptors are used up; trying again at once would spin.
pub(super) async fn pause_after(error: io::Error) {
    tracing::warn!(%error, "cannot accept a connection");
    tokio::time::sleep(Duration::from_millis(100)).await;
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::AsyncReadExt;

    use super::*;

    fn is_out(guest: &Guest) -> bool {
        guest.0.summons.evicted.load(Ordering::Acquire)
    }

    fn user(name: impl std::fmt::Display) -> Subject {
        format!("/CN={name}").parse().unwrap()
    }

    #[test]
    fn a_connection_counts_for_its_latest_user_and_not_for_its_address() {
        let lobby = Lobby::new(16);
        let connect = |name: &str| {
            let guest = lobby.enter(Origin::V4(1));
            guest.admit_user(&user("portal"));
            guest.admit_user(&user(name));
            guest
        };
        let guests = ["a", "b", "c", "b", "b"].map(connect);
        assert_eq!(guests.each_ref().map(is_out), [false, true, false, false, false]);
    }

    #[test]
    fn agents_fill_the_hall_but_make_room_for_another_user_s() {
        let lobby = Lobby::new(8);
        let connect = |name: &str| {
            let guest = lobby.enter(Origin::Account(7));
            guest.admit_agent_of(&user(name));
            guest
        };
        let guests = ["a", "b", "b", "b", "c"].map(connect);
        assert_eq!(guests.each_ref().map(is_out), [false, true, false, false, false]);
    }

    #[tokio::test]
    async fn a_user_waits_for_their_own_requests_alone() {
        let (lobby, busy, other) = (Lobby::new(1 << 16), user("busy"), user("other"));
        let guests = Vec::from_iter((0..TURNS).map(|_| lobby.enter(Origin::V4(1))));
        for guest in &guests {
            guest.await_turn(&busy).await.unwrap();
        }
        let late = lobby.enter(Origin::V4(1));
        assert!(late.await_turn(&busy).now_or_never().is_none());
        assert!(lobby.enter(Origin::V4(1)).await_turn(&other).await.is_ok());
        guests[0].end_turn();
        assert!(late.await_turn(&busy).await.is_ok());
    }

    #[tokio::test]
    async fn only_the_admitted_may_send_much() {
        let guest = Lobby::new(8).enter(Origin::V4(1));
        let read = async || {
            let mut stream = guest.escort(tokio::io::repeat(0).take(1 << 20));
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        assert!(read().await.is_err());
        guest.admit();
        assert_eq!(read().await.unwrap(), 1 << 20);
    }
}
