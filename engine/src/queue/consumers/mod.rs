//! A queue's consumers, and the choice of the one that gets the next message.

mod single;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use self::single::Single;
use crate::catalog::settings::SingleActive;
use crate::data::{QueueKey, Seq};
use crate::ids::SessionId;
use crate::rpc::{ConsumerEvent, ConsumerOptions, ShardEvent, Subscription};
use crate::turn::{ConsumerKey, Sessions};

/// The bounds on the lookahead, and so on how many messages a crash can needlessly flag
/// `redelivered`.
const MIN_LOOKAHEAD: Seq = 64;
const MAX_LOOKAHEAD: Seq = 16_384;

#[derive(Debug)]
struct Consumer {
    no_ack: bool,
    prefetch: Option<u16>,
    priority: i64,
    unacked: u32,
    /// The deliveries that its channel has granted. `None` unless the channel has a global
    /// prefetch.
    grant: Option<u32>,
    has_asked: bool,
    state: ConsumerState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ConsumerState {
    InRotation,
    /// Waiting for an ack, a grant, or to become the active consumer.
    Full,
    /// Waiting for its connection to take more.
    Stalled,
}

#[derive(Debug, Default)]
pub struct Consumers {
    all: BTreeMap<ConsumerKey, Consumer>,
    /// Consumers from the shard's previous leader whose cancel is on its way. They get no messages,
    /// and only put off an auto-delete.
    leaving: BTreeSet<ConsumerKey>,
    has_exclusive: bool,
    /// The consumers that may have room, by priority and in turn. One that has no room is taken out
    /// when its turn comes.
    rotations: BTreeMap<Reverse<i64>, VecDeque<ConsumerKey>>,
    /// How many consumers have been removed since the rotations were last swept.
    removals: usize,
    with_grant: BTreeSet<ConsumerKey>,
    /// The consumers whose channel has not yet answered their request for a grant, by priority.
    awaiting_grant: BTreeSet<(Reverse<i64>, ConsumerKey)>,
    lookahead: Seq,
    single: Option<Single>,
}

/// What the consumer whose turn it is can take.
pub struct Recipient {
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
        self.single.as_ref().is_some_and(Single::is_by_priority)
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn have_all_gone(&self) -> bool {
        self.all.is_empty() && self.leaving.is_empty()
    }

    pub fn active(&self) -> Option<ConsumerKey> {
        self.single.as_ref()?.active()
    }

    pub fn any_awaits_grant(&self) -> bool {
        !self.awaiting_grant.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = ConsumerKey> {
        self.all.keys().copied()
    }

    /// How far ahead the delivery watermark must be so that deliveries do not wait for it. After a
    /// crash or a failover, up to this many messages are flagged although they were never delivered.
    pub fn lookahead(&self) -> Seq {
        self.lookahead.clamp(MIN_LOOKAHEAD, MAX_LOOKAHEAD)
    }

    /// How many messages the consumers could take now. The count stops once it reaches `enough`.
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
                .filter(|_| self.single.as_ref().is_none_or(|single| single.may_receive(key)))
                && let Some((window, _)) = sessions.room(key.0, consumer.no_ack)
            {
                room += u64::from(consumer.prefetch_room().min(window));
            }
        }
        room
    }

    /// Adds a consumer. Returns false if it would clash with an exclusive one.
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
            state: ConsumerState::Full,
        };
        self.lookahead += consumer.lookahead();
        self.all.insert(key, consumer);
        self.change(key, ConsumerState::Full, |_| ());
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
            self.removals += 1;
            if let Some(single) = &mut self.single {
                single.remove(key);
            }
            self.awaiting_grant.remove(&(Reverse(consumer.priority), key));
        }
        if self.all.len() == before {
            return were_leaving;
        }
        self.has_exclusive = false;
        // Sweeping the rotations at each removal would make many removals quadratic.
        if self.removals > self.all.len() / 2 {
            self.removals = 0;
            self.rotations.retain(|_, rotation| {
                rotation.retain(|key| self.all.contains_key(key));
                !rotation.is_empty()
            });
        }
        self.elect();
        true
    }

    /// Like `add`, for a consumer that the shard's previous leader had.
    pub fn resume(&mut self, session: SessionId, subscription: &Subscription) -> bool {
        let key = (session, subscription.id);
        if subscription.is_leaving {
            self.leaving.insert(key);
        } else if !self.add(key, &subscription.options) {
            return false;
        } else if let Some(single) = self.single.as_mut().filter(|_| subscription.is_active) {
            single.reinstate(key, subscription.has_unacked);
        }
        true
    }

    pub fn announce_active(&mut self, sessions: &mut Sessions) {
        if let Some(single) = &mut self.single {
            single.announce(sessions);
        }
    }

    pub fn suspend_elections(&mut self, is_suspended: bool) {
        if self.single.as_mut().is_some_and(|single| single.set_suspended(is_suspended)) {
            self.elect();
        }
    }

    fn elect(&mut self) {
        let has_unacked = |key| self.all.get(&key).is_some_and(|consumer| consumer.unacked > 0);
        if let Some(active) = self.single.as_mut().and_then(|single| single.elect(has_unacked)) {
            self.change(active, ConsumerState::Full, |_| ());
        }
    }

    pub fn add_unacked(&mut self, key: ConsumerKey, count: u32) {
        if let Some(consumer) = self.all.get_mut(&key) {
            consumer.unacked = consumer.unacked.saturating_add(count);
        }
    }

    /// Changes a consumer, and puts it back into its rotation if it was in the state `waited_in`.
    fn change(
        &mut self,
        key: ConsumerKey,
        waited_in: ConsumerState,
        change: impl FnOnce(&mut Consumer),
    ) {
        let Some(consumer) = self.all.get_mut(&key) else { return };
        change(consumer);
        if consumer.state == waited_in {
            consumer.state = ConsumerState::InRotation;
            self.rotations.entry(Reverse(consumer.priority)).or_default().push_back(key);
        }
    }

    pub fn settled(&mut self, key: ConsumerKey, count: u32) {
        self.change(key, ConsumerState::Full, |consumer| {
            consumer.unacked = consumer.unacked.saturating_sub(count);
        });
        if self.single.as_ref().is_some_and(Single::is_outranked) {
            self.elect();
        }
    }

    pub fn unstall(&mut self, key: ConsumerKey) {
        self.change(key, ConsumerState::Stalled, |_| ());
    }

    fn stop_awaiting_grant(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.all.get(&key) {
            self.awaiting_grant.remove(&(Reverse(consumer.priority), key));
        }
    }

    /// A grant of zero means that the channel is full, and will grant again when it has room.
    pub fn grant(&mut self, key: ConsumerKey, count: u32) {
        self.stop_awaiting_grant(key);
        if count > 0 && self.all.contains_key(&key) {
            self.with_grant.insert(key);
            self.change(key, ConsumerState::Full, |consumer| {
                consumer.grant = consumer.grant.map(|grant| grant.saturating_add(count));
                consumer.has_asked = false;
            });
        }
    }

    pub fn meter(&mut self, key: ConsumerKey, metered: bool, sessions: &mut Sessions) {
        self.stop_awaiting_grant(key);
        self.change(key, ConsumerState::Full, |consumer| {
            consumer.return_grant(key, sessions);
            consumer.grant = metered.then_some(0);
            consumer.has_asked = false;
        });
    }

    /// Gives unused grants back to their channels. To be called when the queue has run empty.
    pub fn return_grants(&mut self, sessions: &mut Sessions) {
        while let Some(key) = self.with_grant.pop_first() {
            if let Some(consumer) = self.all.get_mut(&key) {
                consumer.return_grant(key, sessions);
            }
        }
    }

    /// The first consumer of the highest priority that has room. To be called when messages are
    /// ready.
    pub fn next_recipient(
        &mut self,
        queue: QueueKey,
        sessions: &mut Sessions,
    ) -> Option<Recipient> {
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
            consumer.state = ConsumerState::Full;
            if consumer.prefetch_room() > 0
                && self.single.as_ref().is_none_or(|single| single.may_receive(key))
            {
                let room = consumer.prefetch_room().min(consumer.grant.unwrap_or(u32::MAX));
                match sessions.room(session, no_ack) {
                    Some((window, max_bytes)) if room > 0 => {
                        consumer.state = ConsumerState::InRotation;
                        // A lone consumer takes a whole run. Several take one message each in turn.
                        let max_count = if rotation.len() == 1 { room.min(window) } else { 1 };
                        return Some(Recipient { consumer: key, no_ack, max_count, max_bytes });
                    }
                    // A consumer asks for a grant only when its session has room, or grants would
                    // go to and fro for ever.
                    Some(_) if !consumer.has_asked => {
                        consumer.has_asked = true;
                        self.awaiting_grant.insert((Reverse(consumer.priority), key));
                        sessions.notify(session, ShardEvent::Consumer(id, ConsumerEvent::Wants));
                    }
                    Some(_) => {}
                    None => {
                        consumer.state = ConsumerState::Stalled;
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

    /// Records a delivery to the consumer that `next_recipient` chose, and moves on to the next.
    pub fn record_delivery(&mut self, recipient: &Recipient, count: u32) {
        debug_assert!(count <= recipient.max_count, "a consumer gets no more than it has room for");
        if let Some(consumer) = self.all.get_mut(&recipient.consumer) {
            consumer.grant = consumer.grant.map(|grant| grant.saturating_sub(count));
            if !recipient.no_ack {
                consumer.unacked = consumer.unacked.saturating_add(count);
            }
        }
        if let Some(rotation) = self.rotations.values_mut().next() {
            rotation.rotate_left(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{ChannelId, ConsumerId};

    /// With this many standbys, the test would not finish if each step searched them all.
    #[test]
    fn standbys_take_over_by_priority_and_then_as_they_came() {
        const COUNT: u64 = 200_000;
        let channel = ChannelId { number: 1, generation: 0 };
        let key = |serial| (SessionId(COUNT - serial), ConsumerId { channel, serial });
        let mut consumers = Consumers::new(Some(SingleActive::ByPriority));
        for serial in 0..COUNT {
            let options = ConsumerOptions {
                no_ack: false,
                exclusive: false,
                prefetch: 0,
                metered: false,
                priority: (serial % 2 == 0).into(),
                stream: None,
            };
            assert!(consumers.add(key(serial), &options));
        }
        for serial in (0..COUNT).step_by(2).chain((1..COUNT).step_by(2)) {
            assert_eq!(consumers.active(), Some(key(serial)));
            assert!(consumers.remove(key(serial), key(serial)));
        }
        assert!(consumers.active().is_none() && consumers.rotations.is_empty());
    }
}
