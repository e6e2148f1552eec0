//! Request batches and transfers that wait while their deduplication ids are looked up on disk.

use std::collections::{BTreeMap, VecDeque};

use crate::data::{IdHash, Millis, QueueKey};
use crate::ids::SessionId;
use crate::rpc::{RequestBatch, Transfer};
use crate::turn::{KnownIds, Position};

#[derive(Debug)]
pub enum Errand {
    RequestBatch(RequestBatch),
    /// All from one source.
    Transfers(Vec<Transfer>),
}

/// Each sender's errands are acted on in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sender {
    Session(SessionId),
    Queue(Option<QueueKey>),
}

pub type Ticket = (Sender, u64);
pub type Known = BTreeMap<QueueKey, KnownIds>;

#[derive(Debug)]
struct Waiting {
    number: u64,
    errand: Errand,
    since: Position,
    missing: usize,
    known: Known,
}

#[derive(Debug, Default)]
pub struct Lookups {
    lines: BTreeMap<Sender, VecDeque<Waiting>>,
    parked: u64,
}

impl Errand {
    pub fn sender(&self) -> Sender {
        match self {
            Self::RequestBatch(request_batch) => Sender::Session(request_batch.session),
            Self::Transfers(all) => Sender::Queue(all.first().map(|transfer| transfer.source)),
        }
    }
}

impl Lookups {
    pub fn has_line(&self, sender: Sender) -> bool {
        self.lines.contains_key(&sender)
    }

    /// The oldest journal position that a lookup still in use may have read at.
    pub fn oldest(&self) -> Option<Position> {
        self.lines.values().filter_map(|line| Some(line.front()?.since)).min()
    }

    pub fn park(&mut self, errand: Errand, lookups: usize, since: Position) -> Ticket {
        self.parked += 1;
        let sender = errand.sender();
        let number = self.parked;
        let waiting = Waiting { number, errand, since, missing: lookups, known: Known::new() };
        self.lines.entry(sender).or_default().push_back(waiting);
        (sender, number)
    }

    pub fn found(&mut self, (sender, number): Ticket, queue: QueueKey, ids: Vec<(IdHash, Millis)>) {
        let mut line = self.lines.get_mut(&sender).into_iter().flatten();
        let Some(waiting) = line.find(|waiting| waiting.number == number) else { return };
        let mut known = KnownIds { since: waiting.since, ..KnownIds::default() };
        // An id can be in both tiers, if one of the two has expired.
        for (id, until) in ids {
            let latest = known.until.entry(id).or_default();
            *latest = until.max(*latest);
        }
        waiting.known.insert(queue, known);
        waiting.missing -= 1;
    }

    /// The sender's next errand, if it has all that it waited for.
    pub fn take_ready(&mut self, sender: Sender) -> Option<(Errand, Known)> {
        let line = self.lines.get_mut(&sender)?;
        line.front().filter(|waiting| waiting.missing == 0)?;
        let waiting = line.pop_front()?;
        if line.is_empty() {
            self.lines.remove(&sender);
        }
        Some((waiting.errand, waiting.known))
    }

    pub fn forget(&mut self, sender: Sender) {
        self.lines.remove(&sender);
    }
}
