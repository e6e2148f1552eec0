//! What a disk holds at one moment.

use std::collections::BTreeMap;

use lebre_engine::data::records::{CatalogWrite, Record};
use lebre_engine::data::{Loaded, QueueKey, QueueUpdate, Read, State};

use super::stored_queue::StoredQueue;

#[derive(Clone, Debug, Default)]
pub struct Image {
    records: BTreeMap<Vec<u8>, Record>,
    pub queues: BTreeMap<QueueKey, StoredQueue>,
}

impl Image {
    pub fn write_catalog(&mut self, writes: &[CatalogWrite]) {
        for write in writes {
            match write {
                CatalogWrite::Put(record) => self.records.insert(record.key(), record.clone()),
                CatalogWrite::Delete(record) => self.records.remove(&record.key()),
            };
        }
    }

    pub fn write_queue(&mut self, update: &QueueUpdate) {
        let queue = self.queues.entry(update.queue).or_default();
        update.writes.iter().cloned().for_each(|write| queue.write(write));
        if *queue == StoredQueue::default() {
            self.queues.remove(&update.queue);
        }
    }

    pub fn check(&self, key: QueueKey) {
        self.queues.get(&key).inspect(|queue| queue.check());
    }

    pub fn read(&self, read: &Read) -> Loaded {
        self.queues.get(&read.queue).unwrap_or(&StoredQueue::default()).read(&read.query)
    }

    pub fn drop_scratch(&mut self) {
        self.queues.values_mut().for_each(StoredQueue::drop_scratch);
        self.queues.retain(|_, queue| *queue != StoredQueue::default());
    }

    #[must_use]
    pub fn of_shard(&self, shard: u16) -> Self {
        let own = self.queues.iter().filter(|(key, _)| key.shard == shard);
        Self { queues: own.map(|(key, queue)| (*key, queue.clone())).collect(), ..Self::default() }
    }

    /// Without what mirrored shards store for themselves.
    pub fn real_queues(&self) -> impl Iterator<Item = (&QueueKey, &StoredQueue)> {
        self.queues.iter().filter(|(key, _)| key.id != u64::MAX)
    }

    pub fn records(&self) -> impl Iterator<Item = Record> {
        self.records.values().cloned()
    }

    pub fn states(&self) -> impl Iterator<Item = (QueueKey, State)> {
        self.queues
            .iter()
            .flat_map(|(key, queue)| queue.states.values().map(|state| (*key, state.clone())))
    }

    pub fn chunk_count(&self) -> usize {
        self.queues.values().map(|queue| queue.chunks.len()).sum()
    }
}
