//! What a disk holds at one moment.

use std::collections::BTreeMap;
use std::ops::Range;

use lebre_store::catalog::{CatalogWrite, Record};
use lebre_store::{
    Chunk, Loaded, QueueKey, QueueState, QueueUpdate, Read, Seq, StoredChunk, Tier, Write,
};

#[derive(Clone, Debug, Default)]
pub struct Image {
    records: BTreeMap<(u8, u64, String), Record>,
    queues: BTreeMap<QueueKey, StoredQueue>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct StoredQueue {
    state: Option<QueueState>,
    chunks: BTreeMap<Seq, (Tier, Chunk)>,
    settled: BTreeMap<Seq, Vec<Range<u32>>>,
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

    /// Checks that the queue could be opened from what is stored, were a crash to come now.
    pub fn check(&self, key: QueueKey) {
        let Some(queue) = self.queues.get(&key) else { return };
        let state = queue.state.unwrap_or_default();
        let mut unsettled = 0;
        for (&first, (_, chunk)) in queue.chunks.iter().filter(|(_, it)| it.0 == Tier::Durable) {
            let end = first + Seq::from(chunk.count());
            assert!(
                state.head <= first && end <= state.tail,
                "{first}..{end} is outside {state:?}"
            );
            unsettled += u64::from(chunk.count());
        }
        for (first, ranges) in &queue.settled {
            assert!(queue.chunks.contains_key(first), "a settled record outlived chunk {first}");
            unsettled -= ranges.iter().map(|range| u64::from(range.end - range.start)).sum::<u64>();
        }
        assert_eq!(state.count, unsettled, "the stored count is not that of the stored messages");
        assert!(state.head <= state.tail && state.horizon <= state.tail, "{state:?}");
    }

    pub fn read(&self, read: &Read) -> Loaded {
        let mut loaded = Loaded { queue: read.queue, covered: read.range.clone(), chunks: vec![] };
        let Some(queue) = self.queues.get(&read.queue) else { return loaded };
        let mut bytes = 0;
        for (&first, (tier, chunk)) in queue.chunks.range(read.range.clone()) {
            if bytes >= read.max_bytes {
                loaded.covered.end = first;
                break;
            }
            bytes += chunk.size().max(256);
            let settled = queue.settled.get(&first).cloned().unwrap_or_default();
            loaded.chunks.push(StoredChunk { tier: *tier, first, chunk: chunk.clone(), settled });
        }
        loaded
    }

    pub fn drop_scratch(&mut self) {
        for queue in self.queues.values_mut() {
            queue.chunks.retain(|_, (tier, _)| *tier == Tier::Durable);
        }
    }

    pub fn records(&self) -> impl Iterator<Item = Record> {
        self.records.values().cloned()
    }

    pub fn states(&self) -> impl Iterator<Item = (QueueKey, QueueState)> {
        self.queues.iter().filter_map(|(key, queue)| Some((*key, queue.state?)))
    }

    pub fn chunk_count(&self) -> usize {
        self.queues.values().map(|queue| queue.chunks.len()).sum()
    }
}

impl StoredQueue {
    fn write(&mut self, write: Write) {
        match write {
            Write::PutChunk { tier, first, chunk } => {
                let old = self.chunks.insert(first, (tier, chunk));
                assert!(old.is_none(), "chunk {first} was written twice");
            }
            Write::DeleteChunk { tier, first } => {
                let old = self.chunks.remove(&first).map(|(tier, _)| tier);
                assert_eq!(old, Some(tier), "chunk {first} is not where it was deleted");
            }
            Write::PutSettled { first, settled } => drop(self.settled.insert(first, settled)),
            Write::DeleteSettled { first } => drop(self.settled.remove(&first)),
            Write::DeleteRange { tier, range } => {
                self.chunks.retain(|first, (its, _)| *its != tier || !range.contains(first));
                self.settled.retain(|first, _| tier != Tier::Durable || !range.contains(first));
            }
            Write::PutState(state) => self.state = Some(state),
            Write::DeleteState => self.state = None,
        }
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
