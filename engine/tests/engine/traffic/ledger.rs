//! What clients have been told about each message, and whether what follows agrees with it.

use std::collections::BTreeMap;

use lebre_simulator::requests::Kind;
use lebre_simulator::sim::{Delivery, Message};

use super::{QUEUES, RECEIPTS, VOLATILE};

/// A queue's index in [`QUEUES`], and a message id.
pub type Placed = (usize, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Ready,
    Held,
    /// The ack was sent. If it is part of a transaction, that also published this receipt.
    Acked {
        receipt: Option<u64>,
    },
    /// Acked before a crash, which may have forgotten that.
    PerhapsAcked {
        receipt: Option<u64>,
    },
    /// It must never be seen again.
    Gone,
    Drained,
}

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
struct Entry {
    message: Message,
    publisher: u64,
    is_confirmed: bool,
    /// Whether it was published before the last crash.
    is_old: bool,
    /// Its publisher's node has died.
    is_orphan: bool,
    /// The last reader to take it.
    taker: u64,
    was_seen: bool,
    /// It has been delivered by a queue that waits for the sync, or after a crash.
    is_known_synced: bool,
    must_be_flagged: bool,
    fate: Fate,
}

#[derive(Default)]
pub struct Ledger {
    /// A node may attach late, when what it holds has been given to another.
    pub allows_repeats: bool,
    pub is_clustered: bool,
    /// The client of each publisher and reader.
    pub clients: BTreeMap<u64, usize>,
    entries: BTreeMap<Placed, Entry>,
    /// The last id that each reader had from each queue and publisher, repeats apart.
    last_read: BTreeMap<(u64, usize, u64), u64>,
    last_id: u64,
}

impl Ledger {
    /// Ids rise, and serve for messages, publishers and readers alike.
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn published(&mut self, queue: usize, message: Message, publisher: u64) {
        let entry = Entry {
            message,
            publisher,
            is_confirmed: false,
            is_old: false,
            is_orphan: false,
            taker: 0,
            was_seen: false,
            is_known_synced: false,
            must_be_flagged: false,
            fate: Fate::Ready,
        };
        self.entries.insert((queue, message.id), entry);
    }

    pub fn confirmed(&mut self, id: u64) {
        for queue in 0..QUEUES.len() {
            self.entries.entry((queue, id)).and_modify(|entry| entry.is_confirmed = true);
        }
    }

    pub fn set_fate(&mut self, placed: Placed, fate: Fate) {
        let entry = self.entries.get_mut(&placed).unwrap();
        // Of two that hold it, either may have the copy whose ack counts.
        let was_acked = !matches!(entry.fate, Fate::Ready | Fate::Held);
        // Nor does a second ack, in a transaction that may be lost, undo a plain one.
        let was_plain = matches!(
            entry.fate,
            Fate::Acked { receipt: None } | Fate::PerhapsAcked { receipt: None }
        );
        let says_less = matches!(fate, Fate::Ready | Fate::Held)
            || (was_plain && matches!(fate, Fate::Acked { receipt: Some(_) }));
        if !(self.allows_repeats && was_acked && says_less) {
            entry.fate = fate;
        }
    }

    /// Checks a delivery, even one that is read too late to be held.
    pub fn saw(&mut self, queue: usize, delivery: &Delivery, reader: u64) {
        let entry = self.entries.get_mut(&(queue, delivery.message.id));
        let entry = entry.unwrap_or_else(|| panic!("{delivery:?} was never sent to that queue"));
        assert_eq!(delivery.message, entry.message);
        let is_kept = QUEUES[queue].1.keeps(entry.message.persistent);
        assert!(is_kept || !entry.is_old, "a transient message outlived a crash: {entry:?}");
        entry.was_seen = true;
        entry.is_known_synced |=
            self.is_clustered || QUEUES[queue].1 == Kind::Quorum || entry.is_old;
        if !delivery.redelivered {
            assert!(!entry.must_be_flagged, "a repeat is not flagged: {entry:?}");
            entry.must_be_flagged = true;
            self.check_order(queue, delivery, reader);
        }
    }

    fn check_order(&mut self, queue: usize, delivery: &Delivery, reader: u64) {
        let id = delivery.message.id;
        let publisher = self.entries[&(queue, id)].publisher;
        let last = self.last_read.insert((reader, queue, publisher), id);
        assert!(last < Some(id), "{delivery:?} came after {last:?}");
    }

    /// Checks that nobody else has, or has had the last of, a message.
    pub fn take(&mut self, placed: Placed, fate: Fate, reader: u64) {
        let entry = self.entries.get_mut(&placed).unwrap();
        let is_free = matches!(entry.fate, Fate::Ready | Fate::PerhapsAcked { .. })
            || (self.allows_repeats && entry.taker != 0 && entry.fate != Fate::Drained);
        assert!(is_free || placed.0 == VOLATILE, "a message was duplicated: {entry:?}");
        entry.taker = reader;
        self.set_fate(placed, fate);
    }

    /// All that was left in a queue. Here repeats, too, must be in order.
    pub fn drained(&mut self, queue: usize, deliveries: &[Delivery]) {
        let [reader, strict_reader] = [self.next_id(), self.next_id()];
        for delivery in deliveries {
            self.saw(queue, delivery, reader);
            self.check_order(queue, delivery, strict_reader);
            self.take((queue, delivery.message.id), Fate::Drained, reader);
        }
    }

    pub fn crashed(&mut self) {
        for entry in self.entries.values_mut() {
            entry.is_old = true;
            entry.must_be_flagged |= entry.was_seen;
            entry.fate = match entry.fate {
                Fate::Held => Fate::Ready,
                Fate::Acked { receipt } => Fate::PerhapsAcked { receipt },
                other => other,
            };
        }
    }

    /// What these clients had sent may not have arrived.
    pub fn died(&mut self, clients: &[usize]) {
        let is_dead = |id| self.clients.get(&id).is_some_and(|client| clients.contains(client));
        for entry in self.entries.values_mut() {
            entry.is_orphan |= is_dead(entry.publisher);
            if is_dead(entry.taker) {
                entry.must_be_flagged |= !self.allows_repeats;
                if let Fate::Acked { receipt } = entry.fate {
                    entry.fate = Fate::PerhapsAcked { receipt };
                }
            }
        }
    }

    /// Once every queue has been drained: the messages that should have been there and were not.
    pub fn losses(&self) -> Vec<String> {
        let is_lost = |queue: usize, entry: &Entry| {
            let was_safe = entry.is_confirmed || entry.is_known_synced;
            let survives = was_safe && QUEUES[queue].1.keeps(entry.message.persistent);
            let is_owed =
                queue != VOLATILE && (survives || !entry.is_old) && (was_safe || !entry.is_orphan);
            is_owed
                && match entry.fate {
                    Fate::Ready | Fate::Held => true,
                    Fate::Acked { receipt } | Fate::PerhapsAcked { receipt } => receipt
                        .is_some_and(|id| self.entries[&(RECEIPTS, id)].fate != Fate::Drained),
                    Fate::Gone | Fate::Drained => false,
                }
        };
        let lost = self.entries.iter().filter(|((queue, _), entry)| is_lost(*queue, entry));
        lost.map(|((queue, _), entry)| format!("{}: {entry:?}", QUEUES[*queue].0)).collect()
    }
}
