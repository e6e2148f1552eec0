//! Single active consumer: one consumer gets all messages, and the others stand by.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::catalog::settings::SingleActive;
use crate::rpc::{ConsumerEvent, ShardEvent};
use crate::turn::{ConsumerKey, Sessions};

/// The order in which standby consumers become active: by priority, and then as they came.
type Rank = (Reverse<i64>, u64);

#[derive(Debug)]
pub struct Single {
    rule: SingleActive,
    standby: BTreeMap<Rank, ConsumerKey>,
    /// The rank of every consumer. The active one gets a new rank when it is replaced.
    ranks: BTreeMap<ConsumerKey, Rank>,
    arrivals: u64,
    active: Option<ConsumerKey>,
    /// A standby has a higher priority. The active consumer gets no more messages, and is replaced
    /// once it has acked all.
    is_outranked: bool,
    /// The consumers whose sessions believe them to be active.
    announced: Vec<ConsumerKey>,
    /// No consumer is elected, because the active one may be on a node that has not been heard
    /// from.
    is_suspended: bool,
}

impl Single {
    pub fn new(rule: SingleActive) -> Self {
        Self {
            rule,
            standby: BTreeMap::new(),
            ranks: BTreeMap::new(),
            arrivals: 0,
            active: None,
            is_outranked: false,
            announced: Vec::new(),
            is_suspended: false,
        }
    }

    pub fn is_by_priority(&self) -> bool {
        matches!(self.rule, SingleActive::ByPriority)
    }

    pub fn active(&self) -> Option<ConsumerKey> {
        self.active
    }

    pub fn is_outranked(&self) -> bool {
        self.is_outranked
    }

    /// Returns whether that is a change.
    pub fn set_suspended(&mut self, is_suspended: bool) -> bool {
        std::mem::replace(&mut self.is_suspended, is_suspended) != is_suspended
    }

    /// Makes the best standby active if it outranks the active consumer and that one has no unacked
    /// messages. Returns the active consumer, unless elections are suspended.
    pub fn elect(&mut self, has_unacked: impl FnOnce(ConsumerKey) -> bool) -> Option<ConsumerKey> {
        if self.is_suspended {
            return None;
        }
        let challenger = self.standby.values().next().copied().filter(|&best| {
            self.active.is_none_or(|active| self.priority(best) > self.priority(active))
        });
        let is_busy = self.active.is_some_and(has_unacked);
        self.is_outranked = challenger.is_some() && is_busy;
        if let Some(key) = challenger.filter(|_| !is_busy) {
            self.activate(key);
        }
        self.active
    }

    /// Tells sessions which consumer is now active, ahead of any delivery to that consumer.
    pub fn announce(&mut self, sessions: &mut Sessions) {
        if self.announced == self.active.as_slice() {
            return;
        }
        let before = std::mem::replace(&mut self.announced, Vec::from_iter(self.active));
        for key @ (session, id) in before.into_iter().chain(self.active) {
            let event = ConsumerEvent::Active(self.active == Some(key));
            sessions.notify(session, ShardEvent::Consumer(id, event));
        }
    }

    pub fn add(&mut self, key: ConsumerKey, priority: i64) {
        let priority = match self.rule {
            SingleActive::FirstCome => 0,
            SingleActive::ByPriority => priority,
        };
        self.arrivals += 1;
        self.ranks.insert(key, (Reverse(priority), self.arrivals));
        self.standby.insert((Reverse(priority), self.arrivals), key);
    }

    pub fn remove(&mut self, key: ConsumerKey) {
        if let Some(rank) = self.ranks.remove(&key) {
            self.standby.remove(&rank);
        }
        self.active.take_if(|active| *active == key);
    }

    fn priority(&self, key: ConsumerKey) -> i64 {
        self.ranks.get(&key).map_or(0, |(Reverse(priority), _)| *priority)
    }

    fn activate(&mut self, key: ConsumerKey) {
        if let Some(rank) = self.ranks.get(&key) {
            self.standby.remove(rank);
        }
        if let Some(former) = self.active.replace(key) {
            self.add(former, self.priority(former));
        }
    }

    pub fn may_receive(&self, key: ConsumerKey) -> bool {
        self.active == Some(key) && !self.is_outranked
    }

    /// Takes over a consumer that was active under the previous leader. Two can claim that if one
    /// never heard that it was replaced, and that one holds no messages.
    pub fn reinstate(&mut self, key: ConsumerKey, has_unacked: bool) {
        self.announced.push(key);
        if self.active != Some(key) && (self.active.is_none() || has_unacked) {
            self.activate(key);
        }
    }
}
