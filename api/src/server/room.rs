//! A bounded set of connections, and which of them makes way for a new one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use tokio::sync::Semaphore;

/// Requests of one user that are under way at once.
pub(super) const TURNS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Origin {
    V4(u32),
    /// One machine usually has a whole /64.
    V6(u64),
    Account(u32),
    /// By a hash of their subject.
    User(u64),
    /// Those of one user's jobs.
    Agents(u64),
}

impl From<IpAddr> for Origin {
    fn from(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => Self::V4(address.to_bits()),
            IpAddr::V6(address) => Self::V6((address.to_bits() >> 64) as u64),
        }
    }
}

pub(super) struct Room<T> {
    places: usize,
    arrivals: u64,
    size: usize,
    parties: HashMap<Origin, Party<T>>,
    by_size: BTreeSet<(usize, Origin)>,
}

struct Party<T> {
    /// By their order of arrival.
    members: BTreeMap<u64, T>,
    turns: Arc<Semaphore>,
}

pub(super) struct Seat {
    pub origin: Origin,
    arrival: u64,
    /// Shared by all of that origin.
    pub turns: Arc<Semaphore>,
}

impl<T> Room<T> {
    pub fn new(places: usize) -> Self {
        Self { places, arrivals: 0, size: 0, parties: HashMap::new(), by_size: BTreeSet::new() }
    }

    /// `origin` may have `most` places. Also gives the member that had to go.
    pub fn enter(&mut self, origin: Origin, most: usize, member: T) -> (Seat, Option<T>) {
        self.arrivals += 1;
        let arrival = self.arrivals;
        let (size, turns) = self.change(origin, |party| {
            party.members.insert(arrival, member);
            (party.members.len(), party.turns.clone())
        });
        let victim = if size > most { Some(origin) } else { self.surplus() };
        let oldest = victim.and_then(|it| self.change(it, |party| party.members.pop_first()));
        (Seat { origin, arrival, turns }, oldest.map(|(_, member)| member))
    }

    pub fn leave(&mut self, seat: &Seat) {
        self.change(seat.origin, |party| party.members.remove(&seat.arrival));
    }

    /// Who loses a place, if the room is overfull.
    fn surplus(&self) -> Option<Origin> {
        let &(size, largest) = self.by_size.last().filter(|_| self.size > self.places)?;
        // Among many origins with one connection each, the newcomer must not be the one to go.
        let oldest_of = |origin: &Origin| self.parties.get(origin)?.members.keys().next().copied();
        let all = self.by_size.iter().map(|(_, origin)| *origin);
        if size == 1 { all.min_by_key(oldest_of) } else { Some(largest) }
    }

    fn change<R>(&mut self, origin: Origin, change: impl FnOnce(&mut Party<T>) -> R) -> R {
        let new = || Party { members: BTreeMap::new(), turns: Arc::new(Semaphore::new(TURNS)) };
        let mut party = self.parties.remove(&origin).unwrap_or_else(new);
        self.by_size.remove(&(party.members.len(), origin));
        self.size -= party.members.len();
        let result = change(&mut party);
        self.size += party.members.len();
        if !party.members.is_empty() {
            self.by_size.insert((party.members.len(), origin));
            self.parties.insert(origin, party);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn displaced(origins: &[u32]) -> Vec<usize> {
        let mut room = Room::new(4);
        let enter = |(index, origin): (usize, &u32)| room.enter(Origin::V4(*origin), 2, index).1;
        origins.iter().enumerate().filter_map(enter).collect()
    }

    #[test]
    fn the_oldest_of_the_largest_party_makes_room() {
        assert_eq!(displaced(&[1, 2, 2, 2, 2]), [1, 2]);
        assert_eq!(displaced(&[1, 2, 2, 3, 4]), [1]);
        assert_eq!(displaced(&[1, 2, 3, 4, 5, 6]), [0, 1]);
    }

    #[test]
    fn the_departed_take_no_place() {
        let mut room = Room::new(2);
        let (seat, _) = room.enter(Origin::Account(7), 1, ());
        room.leave(&seat);
        assert!(room.size == 0 && room.parties.is_empty() && room.by_size.is_empty());
    }

    #[test]
    fn an_ipv6_network_is_one_origin_and_mapped_addresses_are_not() {
        let origin = |text: &str| Origin::from(text.parse::<IpAddr>().unwrap());
        assert_eq!(origin("2001:db8::1"), origin("2001:db8::2:3"));
        assert_eq!(origin("::ffff:192.0.2.1"), origin("192.0.2.1"));
    }
}
