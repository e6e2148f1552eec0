//! What a disk holds at one moment.

use std::collections::BTreeMap;

use lebre_store::catalog::{CatalogWrite, Record};
use lebre_store::{Loaded, QueueKey, QueueUpdate, Read, State};

use super::stored_queue::StoredQueue;

#[derive(Clone, Debug, Default)]
pub struct Image {
    records: BTreeMap<(u8, u64, String), Record>,
    pub queues: BTreeMap<QueueKey, StoredQueue>,
}

impl Image {
    pub fn write_catalog(&mut self, writes: &[CatalogWrite]) {
        for write in writes {
            match write {
                CatalogWrite::Put(record) => self.records.insert(identity(record), record.clone()),
                CatalogWrite::Delete(record) => self.records.remove(&identity(record)),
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

    pub fn records(&self) -> impl Iterator<Item = Record> {
        self.records.values().cloned()
    }

    pub fn states(&self) -> impl Iterator<Item = (QueueKey, State)> {
        self.queues.iter().flat_map(|(key, it)| it.states.values().map(|it| (*key, it.clone())))
    }

    pub fn chunk_count(&self) -> usize {
        self.queues.values().map(|queue| queue.chunks.len()).sum()
    }
}

/// Sorts as the store's keys do: each record after those that it refers to.
fn identity(record: &Record) -> (u8, u64, String) {
    match record {
        Record::NextId(_) => (0, 0, String::new()),
        Record::User(user) => (1, 0, user.name.to_string()),
        Record::Vhost(vhost) => (2, vhost.id.0, String::new()),
        Record::Exchange(exchange) => (3, exchange.vhost.0, exchange.name.to_string()),
        Record::Queue(queue) => (4, queue.key.id, String::new()),
        Record::Binding { id, .. } => (5, *id, String::new()),
    }
}
