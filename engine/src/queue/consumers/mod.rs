//! A queue's consumers, and whose turn it is.

mod single;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use self::single::Single;
use crate::catalog::settings::SingleActive;
use crate::data::{QueueKey, Seq};
use crate::ids::SessionId;
use crate::rpc::{ConsumerEvent, ConsumerOptions, ShardEvent, Subscription};
use crate::turn::{ConsumerKey, Sessions};

/// The bounds on how many messages a crash can flag `redelivered` needlessly.
const MIN_LOOKAHEAD: Seq = 64;
const MAX_LOOKAHEAD: Seq = 16_384;

#[derive(Debug)]
struct Consumer {
    no_ack: bool,
    prefetch: Option<u16>,
    priority: i64,
    unacked: u32,
    /// Present if it is metered.
    grant: Option<u32>,
    has_asked: bool,
    place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    InRotation,
    /// Waiting for an ack, a grant, or to become the active consumer.
    Full,
    /// Waiting for its connection to take more.
    Stalled,
}

#[derive(Debug, Default)]
pub struct Consumers {
    all: BTreeMap<ConsumerKey, Consumer>,
    /// Those of the shard's previous leader whose cancel is on its way. They only put off an
    /// auto-delete.
    leaving: BTreeSet<ConsumerKey>,
    has_exclusive: bool,
    /// Those that may have room, by priority and in turn. One that has none leaves when its turn
    /// comes.
    rotations: BTreeMap<Reverse<i64>, VecDeque<ConsumerKey>>,
    /// How many have gone since the rotations were last cleared of those who have.
    departures: usize,
    with_grant: BTreeSet<ConsumerKey>,
    /// Those whose channel has not yet said whether it has credit, by priority.
    awaiting_grant: BTreeSet<(Reverse<i64>, ConsumerKey)>,
    lookahead: Seq,
    single: Option<Single>,
}

/// What the consumer whose turn it is can take.
pub struct Taker {
    pub consumer: ConsumerKey,
    pub no_ack: bool,
    pub max_count: u32,
    pub max_bytes: usize,
}

impl Consumer {
    fn prefetch_room(&self) -> u32 {
        self.prefetch.map_or(u32::MAX, |prefetch| u32::from(prefetch).saturating_sub(self.unacked))
    }

    fn lookahead(&self) -> Seq {
        self.prefetch.map_or(MAX_LOOKAHEAD, |prefetch| 2 * Seq::from(prefetch))
    }

    fn return_grant(&mut self, (session, id): ConsumerKey, sessions: &mut Sessions) {
        if let Some(grant @ 1..) = &mut self.grant {
            sessions.notify(
                session,
                ShardEvent::Consumer(id, ConsumerEvent::Unused(std::mem::take(grant))),
            );
        }
    }
}

impl Consumers {
    pub fn new(single_active: Option<SingleActive>) -> Self {
        Self { single: single_active.map(Single::new), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// The count in `queue.declare-ok`, from which RabbitMQ's quorum queues leave out standbys.
    pub fn declared_len(&self) -> usize {
        if self.is_single_on_quorum() { self.len().min(1) } else { self.len() }
    }

    fn is_single_on_quorum(&self) -> bool {
        matches!(self.single, Some(Single { rule: SingleActive::ByPriority, .. }))
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn have_all_gone(&self) -> bool {
        self.all.is_empty() && self.leaving.is_empty()
    }

    pub fn active(&self) -> Option<ConsumerKey> {
        self.single.as_ref()?.active
    }

    pub fn any_awaits_grant(&self) -> bool {
        !self.awaiting_grant.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = ConsumerKey> {
        self.all.keys().copied()
    }

    /// How far ahead the horizon must be for deliveries not to wait on it.
    pub fn lookahead(&self) -> Seq {
        self.lookahead.clamp(MIN_LOOKAHEAD, MAX_LOOKAHEAD)
    }

    /// How many messages they could take now, counted only until it is `enough`.
    pub fn room(&self, enough: u64, sessions: &Sessions) -> u64 {
        let mut room = 0;
        for &key in
            self.rotations.values().flatten().chain(self.awaiting_grant.iter().map(|(_, key)| key))
        {
            if room >= enough {
                break;
            }
            if let Some(consumer) = self
                .all
                .get(&key)
                .filter(|_| self.single.as_ref().is_none_or(|it| it.lets_take(key)))
                && let Some((window, _)) = sessions.room(key.0, consumer.no_ack)
            {
                room += u64::from(consumer.prefetch_room().min(window));
            }
        }
        room
    }

    /// Returns false if that would clash with an exclusive consumer.
    pub fn add(&mut self, key: ConsumerKey, options: &ConsumerOptions) -> bool {
        // A quorum queue with a single active consumer ignores the flag, as in RabbitMQ.
        let is_exclusive = options.exclusive && !self.is_single_on_quorum();
        if self.has_exclusive || (is_exclusive && (!self.is_empty() || self.single.is_some())) {
            return false;
        }
        self.has_exclusive = is_exclusive;
        let consumer = Consumer {
            no_ack: options.no_ack,
            prefetch: Some(options.prefetch).filter(|prefetch| *prefetch > 0 && !options.no_ack),
            priority: options.priority,
            unacked: 0,
            grant: options.metered.then_some(0),
            has_asked: false,
            place: Place::Full,
        };
        self.lookahead += consumer.lookahead();
        self.all.insert(key, consumer);
        self.change(key, Place::Full, |_| ());
        if let Some(single) = &mut self.single {
            single.add(key, options.priority);
            self.elect();
        }
        true
    }

    /// Removes the consumers between two keys, and returns whether there were any.
    pub fn remove(&mut self, first: ConsumerKey, last: ConsumerKey) -> bool {
        let were_leaving = self.leaving.extract_if(first..=last, |_| true).count() > 0;
        let before = self.all.len();
        for (key, consumer) in self.all.extract_if(first..=last, |_, _| true) {
            self.lookahead -= consumer.lookahead();
            self.with_grant.remove(&key);
            self.departures += 1;
            if let Some(single) = &mut self.single {
                single.remove(key);
            }
            self.awaiting_grant.remove(&(Reverse(consumer.priority), key));
        }
        if self.all.len() == before {
            return were_leaving;
        }
        self.has_exclusive = false;
        // Searching the rotations at each departure would make many departures quadratic.
        if self.departures > self.all.len() / 2 {
            self.departures = 0;
            self.rotations.retain(|_, rotation| {
                rotation.retain(|key| self.all.contains_key(key));
                !rotation.is_empty()
            });
        }
        self.elect();
        true
    }

    /// Like `add`, for one that the shard's previous leader had.
    pub fn attach(&mut self, session: SessionId, it: &Subscription) -> bool {
        let key = (session, it.id);
        if it.is_leaving {
            self.leaving.insert(key);
        } else if !self.add(key, &it.options) {
            return false;
        } else if let Some(single) = self.single.as_mut().filter(|_| it.is_active) {
            single.reinstate(key, it.has_unacked);
        }
        true
    }

    pub fn holds(&mut self, key: ConsumerKey, count: u32) {
        if let Some(consumer) = self.all.get_mut(&key) {
            consumer.unacked = consumer.unacked.saturating_add(count);
        }
    }

    fn change(&mut self, key: ConsumerKey, waited_at: Place, change: impl FnOnce(&mut Consumer)) {
        let Some(consumer) = self.all.get_mut(&key) else { return };
        change(consumer);
        if consumer.place == waited_at {
            consumer.place = Place::InRotation;
            self.rotations.entry(Reverse(consumer.priority)).or_default().push_back(key);
        }
    }

    pub fn settled(&mut self, key: ConsumerKey, count: u32) {
        self.change(key, Place::Full, |it| it.unacked = it.unacked.saturating_sub(count));
        if self.single.as_ref().is_some_and(|single| single.is_outranked) {
            self.elect();
        }
    }

    pub fn resume(&mut self, key: ConsumerKey) {
        self.change(key, Place::Stalled, |_| ());
    }

    fn stop_awaiting_grant(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.all.get(&key) {
            self.awaiting_grant.remove(&(Reverse(consumer.priority), key));
        }
    }

    /// A grant of nothing says that the channel is full, and will grant when it is not.
    pub fn grant(&mut self, key: ConsumerKey, count: u32) {
        self.stop_awaiting_grant(key);
        if count > 0 && self.all.contains_key(&key) {
            self.with_grant.insert(key);
            self.change(key, Place::Full, |consumer| {
                consumer.grant = consumer.grant.map(|grant| grant.saturating_add(count));
                consumer.has_asked = false;
            });
        }
    }

    pub fn meter(&mut self, key: ConsumerKey, metered: bool, sessions: &mut Sessions) {
        self.stop_awaiting_grant(key);
        self.change(key, Place::Full, |consumer| {
            consumer.return_grant(key, sessions);
            consumer.grant = metered.then_some(0);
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

    /// The first consumer of the highest priority that has room. To be called when messages are
    /// ready.
    pub fn next_taker(&mut self, queue: QueueKey, sessions: &mut Sessions) -> Option<Taker> {
        loop {
            let mut level = self.rotations.first_entry()?;
            if self.awaiting_grant.first().is_some_and(|(higher, _)| higher < level.key()) {
                return None;
            }
            let rotation = level.get_mut();
            let key @ (session, id) = *rotation.front()?;
            let Some(consumer) = self.all.get_mut(&key) else {
                rotation.pop_front();
                if rotation.is_empty() {
                    level.remove();
                }
                continue;
            };
            let no_ack = consumer.no_ack;
            consumer.place = Place::Full;
            if consumer.prefetch_room() > 0
                && self.single.as_ref().is_none_or(|it| it.lets_take(key))
            {
                let room = consumer.prefetch_room().min(consumer.grant.unwrap_or(u32::MAX));
                match sessions.room(session, no_ack) {
                    Some((window, max_bytes)) if room > 0 => {
                        consumer.place = Place::InRotation;
                        // Alone, a consumer takes a whole run. In company, each takes one message.
                        let max_count = if rotation.len() == 1 { room.min(window) } else { 1 };
                        return Some(Taker { consumer: key, no_ack, max_count, max_bytes });
                    }
                    // It asks only for what it can use, or grants would go to and fro for ever.
                    Some(_) if !consumer.has_asked => {
                        consumer.has_asked = true;
                        self.awaiting_grant.insert((Reverse(consumer.priority), key));
                        sessions.notify(session, ShardEvent::Consumer(id, ConsumerEvent::Wants));
                    }
                    Some(_) => {}
                    None => {
                        consumer.place = Place::Stalled;
                        sessions.stall(session, queue, id);
                    }
                }
            }
            consumer.return_grant(key, sessions);
            rotation.pop_front();
            if rotation.is_empty() {
                level.remove();
            }
        }
    }

    /// Ends the turn that `next_taker` gave.
    pub fn took(&mut self, taker: &Taker, count: u32) {
        if let Some(consumer) = self.all.get_mut(&taker.consumer) {
            consumer.grant = consumer.grant.map(|grant| grant.saturating_sub(count));
            if !taker.no_ack {
                consumer.unacked = consumer.unacked.saturating_add(count);
            }
        }
        if let Some(rotation) = self.rotations.values_mut().next() {
            rotation.rotate_left(1);
        }
    }
}
