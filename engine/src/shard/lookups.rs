//! Request batches and transfers that wait while their deduplication ids are looked up on disk.

use std::collections::{BTreeMap, VecDeque};

use crate::data::{IdHash, Millis, QueueKey};
use crate::ids::SessionId;
use crate::rpc::{RequestBatch, Transfer};
use crate::turn::{KnownIds, Position};

#[derive(Debug)]
pub enum PendingInput {
    RequestBatch(RequestBatch),
    /// Transfers that are all from one source.
    Transfers(Vec<Transfer>),
}

/// The inputs of one sender are acted on in order.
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
    input: PendingInput,
    since: Position,
    missing: usize,
    known: Known,
}

#[derive(Debug, Default)]
pub struct Lookups {
    by_sender: BTreeMap<Sender, VecDeque<Waiting>>,
    parked: u64,
}

impl PendingInput {
    pub fn sender(&self) -> Sender {
        match self {
            Self::RequestBatch(request_batch) => Sender::Session(request_batch.session),
            Self::Transfers(all) => Sender::Queue(all.first().map(|transfer| transfer.source)),
        }
    }
}

impl Lookups {
    pub fn has_waiting(&self, sender: Sender) -> bool {
        self.by_sender.contains_key(&sender)
    }

    /// The oldest journal position that a lookup still in use may have read at.
    pub fn oldest(&self) -> Option<Position> {
        self.by_sender.values().filter_map(|inputs| Some(inputs.front()?.since)).min()
    }

    pub fn park(&mut self, input: PendingInput, lookups: usize, since: Position) -> Ticket {
        self.parked += 1;
        let sender = input.sender();
        let number = self.parked;
        let waiting = Waiting { number, input, since, missing: lookups, known: Known::new() };
        self.by_sender.entry(sender).or_default().push_back(waiting);
        (sender, number)
    }

    pub fn found(&mut self, (sender, number): Ticket, queue: QueueKey, ids: Vec<(IdHash, Millis)>) {
        let mut inputs = self.by_sender.get_mut(&sender).into_iter().flatten();
        let Some(waiting) = inputs.find(|waiting| waiting.number == number) else { return };
        let mut known = KnownIds { since: waiting.since, ..KnownIds::default() };
        // An id can be in both storage tiers, if one of its two entries has expired.
        for (id, until) in ids {
            let latest = known.until.entry(id).or_default();
            *latest = until.max(*latest);
        }
        waiting.known.insert(queue, known);
        debug_assert!(waiting.missing > 0, "each lookup is answered once");
        waiting.missing -= 1;
    }

    /// The sender's next input, if all its lookups have finished.
    pub fn take_ready(&mut self, sender: Sender) -> Option<(PendingInput, Known)> {
        let inputs = self.by_sender.get_mut(&sender)?;
        inputs.front().filter(|waiting| waiting.missing == 0)?;
        let waiting = inputs.pop_front()?;
        if inputs.is_empty() {
            self.by_sender.remove(&sender);
        }
        Some((waiting.input, waiting.known))
    }

    pub fn forget(&mut self, sender: Sender) {
        self.by_sender.remove(&sender);
    }
}
