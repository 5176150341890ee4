//! The two ends of one live stream, with no I/O and no clock.

use std::collections::VecDeque;

use downbeat_schemas::live::Live;
use downbeat_schemas::{Blob, limits};

const CHUNK: usize = limits::LIVE_CHUNK.bytes() as usize;
const WINDOW: usize = limits::LIVE_WINDOW.bytes() as usize;

/// The receiver asks for bytes that the sender does not have, so it is not the one that it was.
#[derive(Debug, PartialEq, Eq)]
pub struct OutOfStep;

#[derive(Default)]
pub(super) struct Outflow {
    /// The position of the first of `bytes`, once the receiver has said where to begin.
    kept: Option<u64>,
    bytes: VecDeque<u8>,
    /// How many of `bytes` are on their way.
    sent: usize,
    is_closed: bool,
    has_told_end: bool,
}

impl Outflow {
    pub fn has_room(&self) -> bool {
        !self.is_closed && self.bytes.len() < WINDOW
    }

    /// `None` ends the stream.
    pub fn push(&mut self, bytes: Option<Vec<u8>>) {
        self.is_closed |= bytes.is_none();
        self.bytes.extend(&bytes.unwrap_or_default());
    }

    pub fn is_delivered(&self) -> bool {
        self.is_closed && self.bytes.is_empty()
    }

    pub fn on_taken(&mut self, end: u64, again: Option<u64>) -> Result<(), OutOfStep> {
        let Some(kept) = self.kept.or(again) else { return Ok(()) };
        let index = |at: u64| {
            usize::try_from(at.checked_sub(kept)?).ok().filter(|index| *index <= self.bytes.len())
        };
        let used = index(end).unwrap_or(0);
        if let Some(again) = again {
            (self.sent, self.has_told_end) = (index(again).ok_or(OutOfStep)?, false);
        }
        self.bytes.drain(..used);
        (self.kept, self.sent) = (Some(past(kept, used)), self.sent.saturating_sub(used));
        Ok(())
    }

    /// What is new to say.
    pub fn next(&mut self) -> Option<Live> {
        let at = past(self.kept?, self.sent);
        let chunk: Vec<u8> = self.bytes.range(self.sent..).take(CHUNK).copied().collect();
        self.sent += chunk.len();
        if !chunk.is_empty() {
            return Some(Live::Data { at, bytes: Blob(chunk) });
        }
        let is_news = self.is_closed && !std::mem::replace(&mut self.has_told_end, true);
        is_news.then(|| self.notice())
    }

    pub fn notice(&self) -> Live {
        let kept = self.kept.unwrap_or(0);
        let is_all = self.is_closed && self.kept.is_some() && self.sent == self.bytes.len();
        Live::Sent { kept, end: past(kept, self.sent), is_all }
    }
}

#[derive(Default)]
pub(super) struct Inflow {
    /// A screen may begin in the middle. Input never does.
    may_skip: bool,
    received: u64,
    /// The last of the bytes received.
    unused: VecDeque<u8>,
    has_asked: bool,
    is_closed: bool,
}

impl Inflow {
    pub fn new(may_skip: bool) -> Self {
        Self { may_skip, ..Self::default() }
    }

    pub fn has_bytes(&self) -> bool {
        !self.unused.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        self.is_closed && self.unused.is_empty()
    }

    /// After a gap, it asks once; the sender's next notice makes up for a request that is lost.
    pub fn on_data(&mut self, at: u64, bytes: &[u8]) -> Option<Live> {
        let Some(known) = self.received.checked_sub(at) else {
            return (!std::mem::replace(&mut self.has_asked, true)).then(|| self.request());
        };
        let fresh = bytes.get(usize::try_from(known).ok()?..)?;
        if self.unused.len() < 2 * WINDOW && !self.is_closed {
            self.unused.extend(fresh);
            (self.received, self.has_asked) = (past(self.received, fresh.len()), false);
        }
        None
    }

    pub fn on_sent(&mut self, kept: u64, end: u64, is_all: bool) -> Live {
        if self.may_skip {
            self.received = self.received.max(kept);
        }
        self.is_closed |= is_all && end == self.received;
        let has_not_begun = end == 0 && !is_all;
        if end != self.received || has_not_begun { self.request() } else { self.receipt(None) }
    }

    /// Gives the next bytes to use, and the word of that for the sender.
    pub fn take(&mut self) -> (Vec<u8>, Live) {
        let bytes = self.unused.drain(..self.unused.len().min(CHUNK)).collect();
        (bytes, self.receipt(None))
    }

    pub fn request(&self) -> Live {
        self.receipt(Some(self.received))
    }

    fn receipt(&self, again: Option<u64>) -> Live {
        Live::Taken { end: self.received.saturating_sub(self.unused.len() as u64), again }
    }
}

fn past(position: u64, bytes: usize) -> u64 {
    position.saturating_add(bytes as u64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Both ends, and the messages on their way.
    #[derive(Default)]
    struct Wire {
        out: Outflow,
        into: Inflow,
        down: VecDeque<Live>,
        up: VecDeque<Live>,
        used: Vec<u8>,
    }

    impl Wire {
        fn step(&mut self, step: u8) -> Result<(), OutOfStep> {
            match step {
                0 => self.down.push_back(self.out.notice()),
                1 => self.down.extend(self.out.next()),
                2 => self.up.extend(match self.down.pop_front() {
                    Some(Live::Data { at, bytes }) => self.into.on_data(at, &bytes.0),
                    Some(Live::Sent { kept, end, is_all }) => {
                        Some(self.into.on_sent(kept, end, is_all))
                    }
                    _ => None,
                }),
                3 if self.into.has_bytes() => {
                    let (bytes, receipt) = self.into.take();
                    self.used.extend(bytes);
                    self.up.push_back(receipt);
                }
                4 => {
                    if let Some(Live::Taken { end, again }) = self.up.pop_front() {
                        self.out.on_taken(end, again)?;
                    }
                }
                5 => drop(self.down.pop_front()),
                6 => drop(self.up.pop_front()),
                _ => {}
            }
            Ok(())
        }

        /// One notice, and all that follows from it, with nothing lost. It must fall silent.
        fn beat(&mut self) -> Result<(), OutOfStep> {
            (0..2).try_for_each(|step| self.step(step))?;
            (0..2000).try_for_each(|turn| self.step(1 + (turn % 4) as u8))?;
            assert!(self.down.is_empty() && self.up.is_empty());
            Ok(())
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(2119),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_byte_arrives_once_whatever_is_lost(steps in prop::collection::vec(0..9u8, 0..200)) {
            let (mut wire, mut written) = (Wire::default(), vec![]);
            for (count, step) in (0u8..).zip(steps) {
                if step > 6 {
                    written.extend([count; 3]);
                    wire.out.push(Some(vec![count; 3]));
                }
                wire.step(step).unwrap();
                prop_assert!(written.starts_with(&wire.used) && !wire.into.is_finished());
            }
            wire.out.push(None);
            wire.beat().unwrap();
            prop_assert_eq!(&wire.used, &written);
            prop_assert!(wire.into.is_finished() && wire.out.is_delivered());
        }
    }

    #[test]
    fn a_new_end_joins_where_that_loses_no_input() {
        let mut wire = Wire::default();
        let send = |wire: &mut Wire, text: &str| {
            wire.out.push(Some(text.into()));
            wire.beat().map(|()| String::from_utf8(std::mem::take(&mut wire.used)).unwrap())
        };
        assert_eq!(send(&mut wire, "one").unwrap(), "one");
        wire.out = Outflow::default();
        assert_eq!(send(&mut wire, "two").unwrap(), "two");
        wire.into = Inflow::new(true);
        assert_eq!(send(&mut wire, "screen").unwrap(), "screen");
        wire.into = Inflow::new(false);
        assert_eq!(send(&mut wire, "input"), Err(OutOfStep));
    }

    #[test]
    fn a_receiver_that_uses_nothing_stops_the_sender() {
        let mut wire = Wire::default();
        wire.beat().unwrap();
        for _ in 0..WINDOW / CHUNK {
            assert!(wire.out.has_room());
            wire.out.push(Some(vec![0; CHUNK]));
            [1, 0, 2, 2, 4].into_iter().try_for_each(|step| wire.step(step)).unwrap();
        }
        assert!(!wire.out.has_room());
    }
}
