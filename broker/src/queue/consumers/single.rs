//! Single active consumer.

use std::cmp::Reverse;

use super::{Consumers, Place};
use crate::catalog::settings::SingleActive;
use crate::handoff::{News, Notice};
use crate::machine::ConsumerKey;
use crate::shard::Sessions;

#[derive(Debug)]
pub struct Single {
    pub rule: SingleActive,
    /// In order of arrival.
    pub standby: Vec<ConsumerKey>,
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
        let (standby, active, announced) = Default::default();
        Self { rule, standby, active, is_outranked: false, announced, is_suspended: false }
    }

    pub fn lets_take(&self, key: ConsumerKey) -> bool {
        self.active == Some(key) && !self.is_outranked
    }

    /// Two can claim to be active if one never heard that it was outranked. That one holds nothing.
    pub fn reinstate(&mut self, key: ConsumerKey, has_unacked: bool) {
        self.announced.push(key);
        if self.active != Some(key) && (self.active.is_none() || has_unacked) {
            self.standby.retain(|other| *other != key);
            self.standby.extend(self.active.replace(key));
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
            sessions
                .notify(session, Notice::Consumer(id, News::Active(single.active == Some(key))));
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
        let rank = |key: &ConsumerKey| match single.rule {
            SingleActive::FirstCome => 0,
            SingleActive::ByPriority => self.all.get(key).map_or(0, |it| it.priority),
        };
        let best =
            single.standby.iter().copied().enumerate().min_by_key(|(_, key)| Reverse(rank(key)));
        let challenger =
            best.filter(|(_, best)| single.active.is_none_or(|it| rank(best) > rank(&it)));
        let is_busy =
            single.active.and_then(|key| self.all.get(&key)).is_some_and(|it| it.unacked > 0);
        single.is_outranked = challenger.is_some() && is_busy;
        if let Some((index, key)) = challenger.filter(|_| !is_busy) {
            single.standby.remove(index);
            single.standby.extend(single.active.replace(key));
        }
        if let Some(active) = single.active {
            self.change(active, Place::Full, |_| ());
        }
    }
}
