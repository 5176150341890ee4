//! Where connections wait until they have shown a certificate or a secret.
//!
//! A full lobby turns nobody away. It ends the oldest connection of the origin that has the most,
//! so a crowd of silent connections displaces only itself, and a prompt caller always gets through.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use futures_util::task::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// What a connection may send while it waits: a handshake, and the largest head.
const ALLOWANCE: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Origin {
    V4(u32),
    /// One machine usually has a whole /64.
    V6(u64),
    Account(u32),
}

impl From<IpAddr> for Origin {
    fn from(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => Self::V4(address.to_bits()),
            IpAddr::V6(address) => Self::V6((address.to_bits() >> 64) as u64),
        }
    }
}

pub(super) struct Lobby {
    places: usize,
    crowd: Mutex<Crowd>,
}

#[derive(Default)]
struct Crowd {
    arrivals: u64,
    size: usize,
    /// Each origin's connections, by their order of arrival.
    parties: HashMap<Origin, BTreeMap<u64, Arc<Summons>>>,
    by_size: BTreeSet<(usize, Origin)>,
}

#[derive(Default)]
struct Summons {
    admitted: AtomicBool,
    evicted: AtomicBool,
    waker: AtomicWaker,
}

/// A connection's place in the lobby. It is given up with the last clone.
#[derive(Clone)]
pub struct Guest(Arc<Place>);

struct Place {
    lobby: Arc<Lobby>,
    origin: Origin,
    arrival: u64,
    summons: Arc<Summons>,
}

impl Lobby {
    /// One origin may take half of the places.
    pub fn new(places: usize) -> Arc<Self> {
        Arc::new(Self { places, crowd: Mutex::default() })
    }

    pub fn enter(self: &Arc<Self>, origin: Origin) -> Guest {
        let (mut crowd, summons) = (self.crowd(), Arc::<Summons>::default());
        crowd.arrivals += 1;
        let arrival = crowd.arrivals;
        crowd.change(origin, |party| party.insert(arrival, summons.clone()));
        if let Some(&(size, largest)) = crowd.by_size.last()
            && (size > self.places / 2 || crowd.size > self.places)
        {
            // Among many origins with one connection each, the newcomer must not be the one to go.
            let others = crowd.by_size.iter().rev().map(|(_, origin)| *origin);
            let oldest_of = |origin: &Origin| crowd.parties.get(origin)?.keys().next().copied();
            let victim = if size == 1 { others.min_by_key(oldest_of) } else { Some(largest) };
            if let Some((_, oldest)) = victim.and_then(|it| crowd.change(it, BTreeMap::pop_first)) {
                oldest.evicted.store(true, Ordering::Release);
                oldest.waker.wake();
            }
        }
        Guest(Arc::new(Place { lobby: self.clone(), origin, arrival, summons }))
    }

    fn crowd(&self) -> MutexGuard<'_, Crowd> {
        self.crowd.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Crowd {
    fn change<T>(
        &mut self,
        origin: Origin,
        change: impl FnOnce(&mut BTreeMap<u64, Arc<Summons>>) -> T,
    ) -> T {
        let mut party = self.parties.remove(&origin).unwrap_or_default();
        self.by_size.remove(&(party.len(), origin));
        self.size -= party.len();
        let result = change(&mut party);
        self.size += party.len();
        if !party.is_empty() {
            self.by_size.insert((party.len(), origin));
            self.parties.insert(origin, party);
        }
        result
    }
}

impl Guest {
    /// The other end has proved who it is.
    pub fn admit(&self) {
        self.0.summons.admitted.store(true, Ordering::Release);
        self.0.leave();
    }

    pub(super) async fn eviction(&self) -> io::Error {
        std::future::poll_fn(|cx| self.check(cx).err().map_or(Poll::Pending, Poll::Ready)).await
    }

    pub(super) fn escort<S>(&self, stream: S) -> Escorted<S> {
        Escorted { stream, guest: self.clone(), received: 0 }
    }

    /// Whether it still waits.
    fn check(&self, cx: &Context<'_>) -> io::Result<bool> {
        let Summons { admitted, evicted, waker } = &*self.0.summons;
        if admitted.load(Ordering::Acquire) {
            return Ok(false);
        }
        waker.register(cx.waker());
        match evicted.load(Ordering::Acquire) {
            true => Err(io::Error::other("too many connections have not authenticated")),
            false => Ok(true),
        }
    }
}

impl Place {
    fn leave(&self) {
        self.lobby.crowd().change(self.origin, |party| party.remove(&self.arrival));
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.leave();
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

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    fn evicted(places: usize, origins: &[u32]) -> Vec<usize> {
        let lobby = Lobby::new(places);
        let guests = Vec::from_iter(origins.iter().map(|it| lobby.enter(Origin::V4(*it))));
        let is_out = |index: &usize| guests[*index].0.summons.evicted.load(Ordering::Acquire);
        (0..guests.len()).filter(is_out).collect()
    }

    #[test]
    fn the_oldest_of_the_largest_party_makes_room() {
        assert_eq!(evicted(4, &[1, 2, 2, 2, 2]), [1, 2]);
        assert_eq!(evicted(4, &[1, 2, 2, 3, 4]), [1]);
        assert_eq!(evicted(4, &[1, 2, 3, 4, 5, 6]), [0, 1]);
    }

    #[test]
    fn the_admitted_and_the_departed_take_no_place() {
        let lobby = Lobby::new(2);
        let admitted = lobby.enter(Origin::Account(7));
        admitted.admit();
        drop(lobby.enter(Origin::Account(7)));
        let crowd = lobby.crowd();
        assert!(crowd.size == 0 && crowd.parties.is_empty() && crowd.by_size.is_empty());
    }

    #[test]
    fn an_ipv6_network_is_one_origin_and_mapped_addresses_are_not() {
        let origin = |text: &str| Origin::from(text.parse::<IpAddr>().unwrap());
        assert_eq!(origin("2001:db8::1"), origin("2001:db8::2:3"));
        assert_eq!(origin("::ffff:192.0.2.1"), origin("192.0.2.1"));
    }

    #[tokio::test]
    async fn only_the_admitted_may_send_much() {
        let guest = Lobby::new(2).enter(Origin::V4(1));
        let read = async || {
            let mut stream = guest.escort(tokio::io::repeat(0).take(1 << 20));
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        assert!(read().await.is_err());
        guest.admit();
        assert_eq!(read().await.unwrap(), 1 << 20);
    }
}
