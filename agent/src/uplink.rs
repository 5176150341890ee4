//! Keeps a link to the gatekeeper, and sends it whatever of the journal it lacks.

use std::time::Duration;

use downbeat_api::{Link, LinkSender, PeerClock, connect_agent};
use downbeat_schemas::agent::{Contact, FromAgent, Orders, ToAgent};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use crate::journal::Reader;

const FIRST_RETRY: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
/// Bytes sent but not yet stored. The rest waits in the file.
const WINDOW: u64 = 2 << 20;
/// How long an agent that has finished waits for a gatekeeper that stores nothing more.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Uplink {
    /// All that the gatekeeper says, but for `Stored`.
    pub instructions: mpsc::UnboundedReceiver<ToAgent>,
    pub state: watch::Receiver<LinkState>,
}

#[derive(Default)]
pub struct LinkState {
    /// Where others reach this node. It is known once the gatekeeper has answered.
    pub address: Option<String>,
    /// The latest link, whose clock outlasts it.
    sender: Option<LinkSender<FromAgent>>,
    stored: u64,
    dismissed: bool,
}

impl LinkState {
    /// With no link, or a slow one, the message is lost.
    pub fn offer(&self, message: FromAgent) {
        if let Some(sender) = &self.sender {
            sender.offer(message);
        }
    }
}

impl Uplink {
    pub fn start(orders: &Orders, node: u32, journal: Reader) -> Self {
        let (instruct, instructions) = mpsc::unbounded_channel();
        let (publish, state) = watch::channel(LinkState::default());
        let (placement, secret) = (orders.placement.clone(), orders.secret.clone());
        let hello = FromAgent::Hello { placement, node, secret };
        let courier = Courier { hello, journal, instruct, state: publish };
        tokio::spawn(courier.run(orders.gatekeeper.clone()));
        Self { instructions, state }
    }

    pub fn clock(&self) -> PeerClock {
        self.state.borrow().sender.as_ref().map(LinkSender::clock).unwrap_or_default()
    }

    /// Whether the gatekeeper comes to have all that it wants of the first `length` bytes.
    pub async fn deliver(&mut self, length: u64) -> bool {
        loop {
            let before = match &*self.state.borrow() {
                state if state.dismissed || state.stored >= length => return true,
                state => state.stored,
            };
            let progress = self.state.wait_for(|state| state.dismissed || state.stored > before);
            if !matches!(timeout(PATIENCE, progress).await, Ok(Ok(_))) {
                return false;
            }
        }
    }
}

struct Courier {
    hello: FromAgent,
    journal: Reader,
    instruct: mpsc::UnboundedSender<ToAgent>,
    state: watch::Sender<LinkState>,
}

impl Courier {
    async fn run(mut self, contact: Contact) {
        let (mut pause, mut complained) = (FIRST_RETRY, false);
        while !self.state.borrow().dismissed {
            match connect_agent(&contact).await {
                Ok((link, address)) => {
                    if self.converse(link, address).await {
                        (pause, complained) = (FIRST_RETRY, false);
                    }
                }
                Err(error) if !std::mem::replace(&mut complained, true) => crate::complain(error),
                Err(_) => {}
            }
            sleep(pause).await;
            pause = SLOWEST_RETRY.min(pause * 2);
        }
    }

    /// Lasts as long as the link does, and says whether the gatekeeper answered.
    async fn converse(&mut self, mut link: Link<FromAgent, ToAgent>, address: String) -> bool {
        link.send(self.hello.clone());
        let mut stored = None;
        loop {
            let has_room =
                stored.is_some_and(|end| self.journal.position().saturating_sub(end) < WINDOW);
            tokio::select! {
                biased;
                message = link.recv() => match message {
                    None => break,
                    Some(ToAgent::Stored { end }) => {
                        if stored.replace(end).is_none() && self.journal.seek(end).is_err() {
                            return false;
                        }
                        self.state.send_modify(|state| {
                            state.stored = end;
                            state.address.get_or_insert_with(|| address.clone());
                            state.sender = Some(link.sender().clone());
                        });
                    }
                    Some(instruction) => {
                        if instruction == ToAgent::Dismissed {
                            self.state.send_modify(|state| state.dismissed = true);
                        }
                        let _ = self.instruct.send(instruction);
                    }
                },
                entry = self.journal.next(), if has_room => match entry {
                    Ok(entry) => link.send(FromAgent::Entry(entry)),
                    Err(_) => return false,
                },
            }
        }
        stored.is_some()
    }
}
