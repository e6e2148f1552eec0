//! A chunk that many of a shard's queues get in one batch is stored once.
//!
//! Each queue then stores a reference to the *shared chunk*, and a list beside the shared chunk
//! names all those references. Queues delete references as they delete chunks, and never learn of
//! the difference. A sweep deletes each shared chunk whose references have all gone. So no count
//! has to be read, written or kept in memory when a message is acked or a queue is purged.
//!
//! A shared chunk is stored in pieces. A very large chunk is therefore stored as a shared one even
//! if only one queue has it, because RocksDB would copy it whole at every flush and compaction.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use lebre_engine::data::{Chunk, QueueKey, QueueUpdate, Tier, Write};
use rocksdb::WriteBatch;
use rocksdb::properties::TOTAL_SST_FILES_SIZE;

use super::{Database, uncached};
use crate::error::Error;
use crate::format::{self, Part, Place};

/// The references to a smaller chunk would take nearly as much room as its copies.
const MIN_CHUNK_BYTES: usize = 512;
/// A smaller saving is not worth the further read at each delivery from disk.
const MIN_SAVED_BYTES: usize = 64 * 1024;
const MIN_COMPACTED_BYTES: u64 = 16 * 1024 * 1024;
/// How long a sweep works at a time. A pass over a deep backlog takes many such turns.
const SWEEP_TIME: Duration = Duration::from_millis(250);

/// Equal for the chunks of a shard and tier that are the same bytes in memory.
type Identity = (u16, usize, usize, usize);

fn identity(shard: u16, tier: Tier, chunk: &Chunk) -> Identity {
    (shard, tier as usize, chunk.bytes().as_ptr().addr(), chunk.size())
}

pub struct SharedChunk<'a> {
    pub tier: Tier,
    pub chunk: &'a Chunk,
    pub references: Vec<Place>,
}

/// The chunks of one batch that are worth sharing.
#[derive(Default)]
pub struct SharedChunks<'a>(BTreeMap<Identity, SharedChunk<'a>>);

impl<'a> SharedChunks<'a> {
    pub fn of(updates: &'a [QueueUpdate]) -> Self {
        let mut all = BTreeMap::new();
        let min_bytes = if updates.len() < 2 { Chunk::MAX_WHOLE_BYTES } else { MIN_CHUNK_BYTES };
        for QueueUpdate { queue, writes } in updates {
            for write in writes {
                if let Write::PutChunk { tier, first, chunk, .. } = write
                    && chunk.size() >= min_bytes
                {
                    all.entry(identity(queue.shard, *tier, chunk))
                        .or_insert(SharedChunk { tier: *tier, chunk, references: Vec::new() })
                        .references
                        .push(Place { queue: *queue, first: *first });
                }
            }
        }
        all.retain(|_, shared| {
            let size = shared.chunk.size();
            size > Chunk::MAX_WHOLE_BYTES || (shared.references.len() - 1) * size >= MIN_SAVED_BYTES
        });
        Self(all)
    }

    pub fn iter(&self) -> impl Iterator<Item = &SharedChunk<'a>> {
        self.0.values()
    }

    /// The name under which this chunk is shared, if it is.
    pub fn name_of(&self, shard: u16, tier: Tier, chunk: &Chunk) -> Option<Place> {
        self.0.get(&identity(shard, tier, chunk))?.references.first().copied()
    }
}

/// Finds and deletes the shared chunks of one tier that have no reference left.
pub struct Sweep {
    tier: Tier,
    /// Where the pass that is under way goes on.
    next_key: Option<Vec<u8>>,
    /// The queue whose reference kept the last shared chunk alive. That queue is likely to refer to
    /// the next one too, so it is checked first.
    slowest_queue: Option<QueueKey>,
    /// What has been deleted since the last compaction, and from which shards.
    deleted_bytes: u64,
    shards: BTreeSet<u16>,
}

impl Sweep {
    /// The first pass finds what an earlier run has left.
    pub fn new(tier: Tier) -> Self {
        let next_key = Some(Vec::new());
        Self { tier, next_key, slowest_queue: None, deleted_bytes: 0, shards: BTreeSet::new() }
    }

    /// Works for a bounded time. A new pass begins only if chunks have been deleted since the last.
    pub fn advance(&mut self, database: &Database) -> Result<(), Error> {
        let has_deletes = || database.garbage.take_has_deleted_chunks(self.tier).then(Vec::new);
        let Some(start) = self.next_key.take().or_else(has_deletes) else { return Ok(()) };
        self.delete_unused(database, &start)?;
        let family = database.chunks(self.tier);
        let family_bytes = database.db.property_int_value_cf(family, TOTAL_SST_FILES_SIZE)?;
        // RocksDB would compact for many deleted keys, but not for a few large values.
        if self.deleted_bytes >= MIN_COMPACTED_BYTES.max(family_bytes.unwrap_or(0) / 10) {
            database.flush_family(family)?;
            for shard in std::mem::take(&mut self.shards) {
                let keys = format::shared_bounds(shard);
                database.db.compact_range_cf(family, Some(keys.start), Some(keys.end));
            }
            self.deleted_bytes = 0;
        }
        Ok(())
    }

    fn delete_unused(&mut self, database: &Database, start: &[u8]) -> Result<(), Error> {
        let deadline = Instant::now() + SWEEP_TIME;
        // A member can replace a shard's data, whose references would be missing for a while.
        let reading = database.reading.read();
        let mut lists = database.db.raw_iterator_cf_opt(database.index(self.tier), uncached());
        let mut deletes = WriteBatch::default();
        lists.seek(start);
        while let Some((key, value)) = lists.item() {
            let damaged = || Error::Damaged("a shared chunk's list is unreadable".into());
            let queue = format::parse_queue(key).ok_or_else(damaged)?;
            if queue.id != format::SHARED_QUEUE_ID {
                lists.seek(format::shared_bounds(queue.shard).start);
                continue;
            }
            let (bytes, references) =
                format::parse_references(queue.shard, value).ok_or_else(damaged)?;
            if !self.is_any_stored(database, &references)? {
                deletes.delete_cf(database.index(self.tier), key);
                for key in format::piece_keys(key).take(Chunk::piece_count(bytes)) {
                    deletes.delete_cf(database.chunks(self.tier), key);
                }
                self.deleted_bytes = self.deleted_bytes.saturating_add(bytes as u64);
                self.shards.insert(queue.shard);
            }
            if Instant::now() >= deadline {
                self.next_key = Some([key, &[0]].concat());
                break;
            }
            lists.next();
        }
        lists.status()?;
        drop(reading);
        if deletes.is_empty() {
            return Ok(());
        }
        // Waits for the reads that began while the references were still there.
        drop(database.reading.write());
        database.write(deletes)
    }

    fn is_any_stored(&mut self, database: &Database, references: &[Place]) -> Result<bool, Error> {
        let likeliest = references.iter().find(|place| Some(place.queue) == self.slowest_queue);
        for place in likeliest.into_iter().chain(references) {
            let key = format::chunk_key(place.queue, place.first, Part::Messages);
            if database
                .db
                .get_pinned_cf_opt(database.chunks(self.tier), key, &uncached())?
                .is_some()
            {
                self.slowest_queue = Some(place.queue);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
