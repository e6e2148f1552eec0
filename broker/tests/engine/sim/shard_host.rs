//! Drives one shard, with the oldest catalog that its contract allows.

use std::time::Instant;

use lebre_broker::catalog::Command;
use lebre_broker::seams::{Committer, Journal, ShardEvent};
use lebre_broker::shard::{Effects, Shard};
use lebre_store::QueueKey;

use super::committer::SlowCommitter;
use super::mailbox::Mailbox;
use super::reach::WireReach;

pub struct ShardHost {
    pub shard: Shard,
    /// Each with the catalog index that its sender saw.
    events: Mailbox<(u64, ShardEvent)>,
    catalog_index: u64,
    has_started: bool,
}

impl ShardHost {
    pub fn new(shard: Shard) -> Self {
        Self { shard, events: Mailbox::default(), catalog_index: 0, has_started: false }
    }

    pub fn tell(&self, event: ShardEvent) {
        let index = if let ShardEvent::Handoff(it) = &event { it.catalog_index } else { 0 };
        self.events.push((index, event));
    }

    pub fn tell_removed(&self, key: QueueKey, catalog_index: u64) {
        self.events.push((catalog_index, ShardEvent::QueueRemoved(key)));
    }

    pub fn has_work(&self, now: Instant) -> bool {
        !self.has_started
            || self.events.has_mail()
            || self.shard.deadline().is_some_and(|deadline| deadline <= now)
    }

    pub fn handle_events(&mut self, max_events: usize, committer: &SlowCommitter, now: Instant) {
        self.has_started = true;
        for (index, event) in std::iter::from_fn(|| self.events.pop()).take(max_events) {
            self.catalog_index = self.catalog_index.max(index);
            self.shard.handle(event, committer.oldest_at(self.catalog_index), now);
        }
    }

    pub fn finish_turn(
        &mut self,
        budget: usize,
        journal: &dyn Journal,
        committer: &dyn Committer,
        reach: &mut WireReach,
        now: Instant,
    ) {
        let mut effects = Effects::default();
        self.shard.finish_turn(budget, now, &mut effects);
        let memory = self.shard.memory();
        assert!(memory <= budget, "a shard keeps {memory} bytes on a budget of {budget}");
        if let Some(batch) = effects.batch {
            journal.append(batch, self.events.reply(|()| (0, ShardEvent::Committed)));
        }
        for read in effects.reads {
            journal.read(read, self.events.reply(|loaded| (0, ShardEvent::Loaded(loaded))));
        }
        for key in effects.closed_queues {
            committer.commit(Command::DeleteQueue(key), Box::new(drop));
        }
        for (session, report) in effects.reports {
            reach.send_report(session, &report);
        }
    }
}
