//! A queue's consumers, and whose turn it is.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use lebre_store::{QueueKey, Seq};

use crate::handoff::{ConsumerId, ConsumerOptions, News, Notice, SessionId};
use crate::shard::Sessions;

pub type ConsumerKey = (SessionId, ConsumerId);

/// The bounds on how many messages a crash can flag `redelivered` needlessly.
pub const MIN_LOOKAHEAD: Seq = 64;
const MAX_LOOKAHEAD: Seq = 16_384;

#[derive(Debug)]
struct Consumer {
    options: ConsumerOptions,
    unacked: u32,
    grant: u32,
    has_asked: bool,
    place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    InRotation,
    /// Waiting for an ack or a grant.
    Full,
    /// Waiting for its connection to take more.
    Stalled,
}

#[derive(Debug, Default)]
pub struct Consumers {
    all: BTreeMap<ConsumerKey, Consumer>,
    /// Those that may have room, in turn. One that has none leaves when its turn comes.
    rotation: VecDeque<ConsumerKey>,
    with_grant: BTreeSet<ConsumerKey>,
    lookahead: Seq,
}

/// What the consumer whose turn it is can take.
pub struct Turn {
    pub consumer: ConsumerKey,
    pub no_ack: bool,
    pub max_count: u32,
    pub max_bytes: usize,
}

impl Consumer {
    fn prefetch_room(&self) -> u32 {
        match self.options {
            ConsumerOptions { no_ack: true, .. } | ConsumerOptions { prefetch: 0, .. } => u32::MAX,
            ConsumerOptions { prefetch, .. } => u32::from(prefetch).saturating_sub(self.unacked),
        }
    }

    fn lookahead(&self) -> Seq {
        match self.options {
            ConsumerOptions { no_ack: true, .. } | ConsumerOptions { prefetch: 0, .. } => {
                MAX_LOOKAHEAD
            }
            ConsumerOptions { prefetch, .. } => 2 * Seq::from(prefetch),
        }
    }

    fn return_grant(&mut self, (session, id): ConsumerKey, sessions: &mut Sessions) {
        if self.grant > 0 {
            sessions.notify(
                session,
                Notice::Consumer(id, News::Unused(std::mem::take(&mut self.grant))),
            );
        }
    }
}

impl Consumers {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn any_may_have_room(&self) -> bool {
        !self.rotation.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = ConsumerKey> {
        self.all.keys().copied()
    }

    /// How far ahead the horizon must be for deliveries not to wait on it.
    pub fn lookahead(&self) -> Seq {
        self.lookahead.clamp(MIN_LOOKAHEAD, MAX_LOOKAHEAD)
    }

    /// Returns false if that would clash with an exclusive consumer.
    pub fn add(&mut self, key: ConsumerKey, options: ConsumerOptions) -> bool {
        if self
            .all
            .values()
            .next()
            .is_some_and(|other| other.options.exclusive || options.exclusive)
        {
            return false;
        }
        let place = Place::InRotation;
        let consumer = Consumer { options, unacked: 0, grant: 0, has_asked: false, place };
        self.lookahead += consumer.lookahead();
        self.all.insert(key, consumer);
        self.rotation.push_back(key);
        true
    }

    /// Removes the consumers between two keys, and returns whether there were any.
    pub fn remove(&mut self, first: ConsumerKey, last: ConsumerKey) -> bool {
        let before = self.all.len();
        for (key, consumer) in self.all.extract_if(first..=last, |_, _| true) {
            self.lookahead -= consumer.lookahead();
            self.with_grant.remove(&key);
        }
        let removed = self.all.len() < before;
        if removed {
            self.rotation.retain(|key| !(first..=last).contains(key));
        }
        removed
    }

    fn change(&mut self, key: ConsumerKey, waited_at: Place, change: impl FnOnce(&mut Consumer)) {
        let Some(consumer) = self.all.get_mut(&key) else { return };
        change(consumer);
        if consumer.place == waited_at {
            consumer.place = Place::InRotation;
            self.rotation.push_back(key);
        }
    }

    pub fn settled(&mut self, key: ConsumerKey, count: u32) {
        self.change(key, Place::Full, |it| it.unacked = it.unacked.saturating_sub(count));
    }

    pub fn resume(&mut self, key: ConsumerKey) {
        self.change(key, Place::Stalled, |_| ());
    }

    pub fn grant(&mut self, key: ConsumerKey, count: u32) {
        if self.all.contains_key(&key) {
            self.with_grant.insert(key);
        }
        self.change(key, Place::Full, |consumer| {
            consumer.grant = consumer.grant.saturating_add(count);
            consumer.has_asked = false;
        });
    }

    pub fn meter(&mut self, key: ConsumerKey, metered: bool, sessions: &mut Sessions) {
        self.change(key, Place::Full, |consumer| {
            consumer.return_grant(key, sessions);
            consumer.options.metered = metered;
            consumer.has_asked = false;
        });
    }

    /// To be called when the queue has run empty.
    pub fn return_grants(&mut self, sessions: &mut Sessions) {
        while let Some(key) = self.with_grant.pop_first() {
            if let Some(consumer) = self.all.get_mut(&key) {
                consumer.return_grant(key, sessions);
            }
        }
    }

    /// The first consumer in the rotation that has room. To be called when messages are ready.
    pub fn next_turn(&mut self, queue: QueueKey, sessions: &mut Sessions) -> Option<Turn> {
        loop {
            let key @ (session, id) = *self.rotation.front()?;
            let consumer = self.all.get_mut(&key)?;
            let ConsumerOptions { no_ack, metered, .. } = consumer.options;
            let prefetch_room = consumer.prefetch_room();
            let room = if metered { prefetch_room.min(consumer.grant) } else { prefetch_room };
            if prefetch_room == 0 {
                consumer.place = Place::Full;
            } else if let Some((max_count, max_bytes)) = sessions.room(session, no_ack) {
                if room > 0 {
                    // Alone, a consumer takes a whole run. In company, each takes one message.
                    let share = if self.rotation.len() == 1 { room.min(max_count) } else { 1 };
                    return Some(Turn { consumer: key, no_ack, max_count: share, max_bytes });
                }
                // It asks only for what it can use, or grants would go to and fro for ever.
                consumer.place = Place::Full;
                if !std::mem::replace(&mut consumer.has_asked, true) {
                    sessions.notify(session, Notice::Consumer(id, News::Wants));
                }
            } else {
                consumer.place = Place::Stalled;
                sessions.stall(session, queue, id);
            }
            consumer.return_grant(key, sessions);
            self.rotation.pop_front();
        }
    }

    /// Ends the turn that `next_turn` gave.
    pub fn took(&mut self, turn: &Turn, count: u32) {
        if let Some(consumer) = self.all.get_mut(&turn.consumer) {
            consumer.grant = consumer.grant.saturating_sub(count);
            if !turn.no_ack {
                consumer.unacked = consumer.unacked.saturating_add(count);
            }
        }
        self.rotation.rotate_left(1);
    }
}
