//! Drives one shard, with the oldest catalog that its contract allows.

use lebre_engine::catalog::{self, Command};
use lebre_engine::data::{Millis, QueueKey};
use lebre_engine::ids::SessionId;
use lebre_engine::rpc::EventBatch;
use lebre_engine::seams::{Committer, Journal, ShardInput, Transport};
use lebre_engine::shard::{Effects, Moment, Shard};

use super::committer::SlowCommitter;
use super::mailbox::Mailbox;
use super::transport::WireTransport;

pub struct ShardHost {
    pub shard: Shard,
    /// Each with the catalog index that its sender saw.
    events: Mailbox<(u64, ShardInput)>,
    catalog_index: u64,
    has_started: bool,
}

impl ShardHost {
    pub fn new(shard: Shard, catalog_index: u64) -> Self {
        Self { shard, events: Mailbox::default(), catalog_index, has_started: false }
    }

    pub fn tell(&self, event: ShardInput) {
        self.events.push((event.catalog_index(), event));
    }

    pub fn tell_at(&self, catalog_index: u64, event: ShardInput) {
        self.events.push((catalog_index, event));
    }

    pub fn has_work(&self, now: Millis) -> bool {
        !self.has_started
            || self.events.has_mail()
            || self.shard.deadline().is_some_and(|deadline| deadline <= now)
    }

    pub fn handle_events(&mut self, max_events: usize, committer: &SlowCommitter, now: Millis) {
        self.has_started = true;
        for (index, event) in std::iter::from_fn(|| self.events.pop()).take(max_events) {
            self.catalog_index = self.catalog_index.max(index);
            let catalog = committer.oldest_at(self.catalog_index);
            self.shard.handle(event, Moment { catalog, now });
        }
    }

    /// Even a shard that is told nothing must see new bindings in the end.
    pub fn catch_up(&mut self, committer: &SlowCommitter) {
        self.catalog_index = committer.latest().index();
    }

    pub fn finish_turn(
        &mut self,
        budget: usize,
        journal: &dyn Journal,
        committer: &SlowCommitter,
        transport: &WireTransport,
        now: Millis,
    ) -> Vec<(SessionId, EventBatch)> {
        let mut effects = Effects::default();
        let moment = Moment { catalog: committer.oldest_at(self.catalog_index), now };
        self.shard.finish_turn(budget, moment, &mut effects);
        assert!(self.shard.deadline().is_none_or(|time| time > now), "a timer is already due");
        let memory = self.shard.memory();
        assert!(memory <= budget, "a shard keeps {memory} bytes on a budget of {budget}");
        if let Some(batch) = effects.batch {
            journal.append(batch, self.events.reply(|()| (0, ShardInput::Committed)));
        }
        for (id, read) in effects.reads {
            journal
                .read(read, self.events.reply(move |loaded| (0, ShardInput::Loaded(id, loaded))));
        }
        for forward in effects.forwards {
            transport.forward(forward);
        }
        for key in effects.closed_queues {
            committer.commit(Command::DeleteQueue(key), Box::new(drop));
        }
        effects.event_batches
    }
}

/// What a shard is told of a change to the catalog.
pub fn events_of(effects: &catalog::Effects, shard: u16) -> impl Iterator<Item = ShardInput> {
    let own = |keys: &[QueueKey]| {
        let mut own: Vec<_> = keys.iter().copied().filter(|key| key.shard == shard).collect();
        own.sort_unstable();
        own.into_iter()
    };
    own(&effects.changed_queues)
        .map(ShardInput::QueueChanged)
        .chain(own(&effects.removed_queues).map(ShardInput::QueueRemoved))
        .chain(effects.ended_leases.iter().copied().map(ShardInput::LeaseEnded))
}
