//! Single active consumer.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Consumers, Place};
use crate::catalog::settings::SingleActive;
use crate::rpc::{ConsumerEvent, ShardEvent};
use crate::turn::{ConsumerKey, Sessions};

/// The order in which standby consumers become active: by priority, and then as they came.
type Rank = (Reverse<i64>, u64);

#[derive(Debug)]
pub struct Single {
    pub rule: SingleActive,
    standby: BTreeMap<Rank, ConsumerKey>,
    /// Of every consumer. The active one gets a new place in line when it is outranked.
    ranks: BTreeMap<ConsumerKey, Rank>,
    arrivals: u64,
    pub active: Option<ConsumerKey>,
    /// It gets nothing more, and hands over when it has acked all.
    pub is_outranked: bool,
    /// Those whose sessions take them to be active.
    announced: Vec<ConsumerKey>,
    /// The active one may be on a node that has not been heard from.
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

    pub fn lets_take(&self, key: ConsumerKey) -> bool {
        self.active == Some(key) && !self.is_outranked
    }

    /// Two can claim to be active if one never heard that it was outranked. That one holds nothing.
    pub fn reinstate(&mut self, key: ConsumerKey, has_unacked: bool) {
        self.announced.push(key);
        if self.active != Some(key) && (self.active.is_none() || has_unacked) {
            self.activate(key);
        }
    }
}

impl Consumers {
    /// Tells sessions of a change, ahead of any delivery that follows from it.
    pub fn announce_active(&mut self, sessions: &mut Sessions) {
        let Some(single) = self.single.as_mut().filter(|it| it.announced != it.active.as_slice())
        else {
            return;
        };
        let before = std::mem::replace(&mut single.announced, Vec::from_iter(single.active));
        for key @ (session, id) in before.into_iter().chain(single.active) {
            sessions.notify(
                session,
                ShardEvent::Consumer(id, ConsumerEvent::Active(single.active == Some(key))),
            );
        }
    }

    pub fn suspend_elections(&mut self, is_suspended: bool) {
        if let Some(single) = &mut self.single
            && std::mem::replace(&mut single.is_suspended, is_suspended) != is_suspended
        {
            self.elect();
        }
    }

    pub(super) fn elect(&mut self) {
        let Some(single) = self.single.as_mut().filter(|it| !it.is_suspended) else { return };
        let challenger = single.standby.values().next().copied().filter(|&best| {
            single.active.is_none_or(|active| single.priority(best) > single.priority(active))
        });
        let is_busy =
            single.active.and_then(|key| self.all.get(&key)).is_some_and(|it| it.unacked > 0);
        single.is_outranked = challenger.is_some() && is_busy;
        if let Some(key) = challenger.filter(|_| !is_busy) {
            single.activate(key);
        }
        if let Some(active) = single.active {
            self.change(active, Place::Full, |_| ());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{ChannelId, ConsumerId, SessionId};
    use crate::rpc::ConsumerOptions;

    /// There are so many that a search of the standbys at each step would never end.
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
