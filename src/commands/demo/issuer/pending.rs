//! Requests between their start and their token.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use downbeat_schemas::{Moment, Span};

use super::{is_same, secret};

pub const LIFE: Span = Span::from_minutes(10);
/// Past this, the oldest is forgotten.
const MOST: usize = 256;

/// What a token is to say.
#[derive(Clone, Default)]
pub struct Wish {
    pub client: String,
    pub scope: Option<String>,
    pub audience: Option<String>,
    pub nonce: Option<String>,
}

#[derive(Clone, PartialEq)]
pub enum Stage {
    /// The person is yet to approve this code.
    Shown(String),
    Approved,
    /// Approved, and sent to this address. The client must show what `challenge` is a digest of.
    Redirected {
        to: String,
        challenge: String,
    },
}

struct Request {
    code: String,
    begun: Moment,
    wish: Wish,
    stage: Stage,
}

#[derive(Default)]
pub struct Pending(Mutex<VecDeque<Request>>);

impl Pending {
    /// Gives the code for which the client gets its token.
    pub fn add(&self, wish: Wish, stage: Stage) -> String {
        let (mut requests, code) = (self.live(), secret());
        requests.truncate(MOST - 1);
        requests.push_front(Request { code: code.clone(), begun: Moment::now(), wish, stage });
        code
    }

    pub fn approve(&self, user_code: &str) -> bool {
        let shown = Stage::Shown(user_code.trim().to_ascii_uppercase());
        let mut requests = self.live();
        requests
            .iter_mut()
            .find(|it| it.stage == shown)
            .map(|it| it.stage = Stage::Approved)
            .is_some()
    }

    /// Once it is approved, a code is good once.
    pub fn redeem(&self, code: &str) -> Option<(Wish, Stage)> {
        let mut requests = self.live();
        let index = requests.iter().position(|it| is_same(code, &it.code))?;
        match requests.get(index)? {
            Request { wish, stage: stage @ Stage::Shown(_), .. } => {
                Some((wish.clone(), stage.clone()))
            }
            _ => requests.remove(index).map(|it| (it.wish, it.stage)),
        }
    }

    fn live(&self) -> MutexGuard<'_, VecDeque<Request>> {
        let mut requests = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        requests.retain(|it| Moment::now() - it.begun < LIFE);
        requests
    }
}
