//! What is left of a queue while it has no message and no client.

use std::sync::Arc;

use super::Queue;
use super::ttls::Ttls;
use crate::backlog::{Backlog, Bookmark};
use crate::catalog::QueueEntry;
use crate::data::Millis;
use crate::status::Counters;

#[derive(Debug)]
pub struct Dormant {
    pub counters: Counters,
    lanes: Box<[Bookmark]>,
    ttls: Ttls,
    last_used: Millis,
}

impl Queue {
    pub(super) fn to_dormant(&self) -> Option<Dormant> {
        // Channels that consume, get or claim are all holders.
        let is_vacant = self.holders.is_empty()
            && self.consumers.have_all_gone()
            && self.leaving.is_empty()
            && !(self.is_closed || self.is_deserted)
            && self.outbox.is_none()
            && self.schedule.is_unused()
            && self.dedup.is_blank();
        is_vacant.then_some(())?;
        let lanes = self.lanes.iter().map(Backlog::bookmark).collect::<Option<_>>()?;
        let counters = self.counters;
        let ttls = self.ttls.clone();
        let last_used = self.last_used;
        Some(Dormant { counters, lanes, ttls, last_used })
    }

    pub fn revive(entry: Arc<QueueEntry>, dormant: Dormant) -> Self {
        let Dormant { counters, lanes, ttls, last_used } = dormant;
        let mut queue = Self { ttls, counters, ..Self::open(entry, Vec::new(), last_used) };
        for backlog in lanes.into_iter().map(Backlog::from) {
            queue.lanes.get_or_insert(backlog.lane(), || backlog);
        }
        queue
    }
}
