//! Turning writes into RocksDB's batches.

use lebre_engine::data::records::CatalogWrite;
use lebre_engine::data::{Chunk, Delayed, Millis, QueueKey, QueueUpdate, Tier, Write};
use rocksdb::WriteBatch;

use super::Database;
use super::deleted_ranges::DeletedRange;
use super::sharing::{SharedChunk, SharedChunks};
use crate::error::Error;
use crate::format::{self, Part, Place};

/// A long copy writes what it has staged at this size.
const FULL_BYTES: usize = 1024 * 1024;

pub struct Staged<'a> {
    database: &'a Database,
    /// One batch for each tier.
    batches: [WriteBatch; 2],
    /// By tier: whether the batch deletes a chunk.
    deletes_chunks: [bool; 2],
    deleted_ranges: Vec<DeletedRange>,
    value: Vec<u8>,
}

impl<'a> Staged<'a> {
    pub fn new(database: &'a Database) -> Self {
        Self {
            database,
            batches: Default::default(),
            deletes_chunks: [false; 2],
            deleted_ranges: Vec::new(),
            value: Vec::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.batches.iter().map(WriteBatch::size_in_bytes).sum::<usize>() >= FULL_BYTES
    }

    pub fn add_catalog(&mut self, write: &CatalogWrite) {
        let batch = &mut self.batches[Tier::Durable as usize];
        match write {
            CatalogWrite::Put(record) => {
                self.value.clear();
                format::write_cbor(&mut self.value, record);
                batch.put(record.key(), &self.value);
            }
            CatalogWrite::Delete(record) => batch.delete(record.key()),
        }
    }

    /// Adds the writes of a batch, and a chunk that many of them share only once.
    pub fn add_updates(&mut self, updates: &[QueueUpdate]) {
        let shared = SharedChunks::of(updates);
        self.reserve(updates, &shared);
        for SharedChunk { tier, chunk, references } in shared.iter() {
            self.add_shared_chunk(*tier, references[0], chunk);
            self.add_reference_list(*tier, chunk.size(), references);
        }
        for QueueUpdate { queue, writes } in updates {
            for write in writes {
                if let Write::PutChunk { tier, first, enqueued_at, chunk } = write
                    && let Some(name) = shared.name_of(queue.shard, *tier, chunk)
                {
                    self.database.garbage.count(write);
                    let place = Place { queue: *queue, first: *first };
                    self.add_reference(*tier, place, *enqueued_at, name);
                } else {
                    self.add(*queue, write);
                }
            }
        }
    }

    /// Sizes the empty batches, which would otherwise be copied each time that they double.
    fn reserve(&mut self, updates: &[QueueUpdate], shared: &SharedChunks<'_>) {
        let mut bytes = [0; 2];
        for write in updates.iter().flat_map(|update| &update.writes) {
            let tier = if write.is_durable() { Tier::Durable } else { Tier::Scratch };
            bytes[tier as usize] += write.size();
        }
        for SharedChunk { tier, chunk, references } in shared.iter() {
            bytes[*tier as usize] -= (references.len() - 1) * chunk.size();
        }
        for (batch, bytes) in self.batches.iter_mut().zip(bytes) {
            if batch.is_empty() {
                *batch = WriteBatch::with_capacity_bytes(bytes + bytes / 64);
            }
        }
    }

    pub fn add_shared_chunk(&mut self, tier: Tier, name: Place, chunk: &Chunk) {
        let family = self.database.chunks(tier);
        let batch = &mut self.batches[tier as usize];
        self.database.make_room(family, chunk.size());
        let key = format::shared_key(name);
        for (key, piece) in format::piece_keys(&key).zip(format::pieces(chunk)) {
            batch.put_cf(family, key, piece);
        }
    }

    fn add_delayed(&mut self, queue: QueueKey, delayed: &Delayed) {
        let family = self.database.index(delayed.tier);
        let batch = &mut self.batches[delayed.tier as usize];
        let key = format::due_key(queue, delayed.key);
        if delayed.piece_count() == 1 {
            format::write_delayed_value(&mut self.value, delayed, delayed.chunk.bytes());
            return batch.put_cf(family, key, &self.value);
        }
        self.database.make_room(family, delayed.chunk.size());
        let mut pieces = format::pieces(&delayed.chunk);
        format::write_delayed_value(&mut self.value, delayed, pieces.next().unwrap_or_default());
        let values = std::iter::once(&self.value[..]).chain(pieces);
        for (key, value) in format::piece_keys(&key).zip(values) {
            batch.put_cf(family, key, value);
        }
    }

    /// The first of the references names the shared chunk.
    pub fn add_reference_list(&mut self, tier: Tier, chunk_bytes: usize, references: &[Place]) {
        let Some(&name) = references.first() else { return };
        self.value.clear();
        format::write_references(&mut self.value, chunk_bytes, references);
        let family = self.database.index(tier);
        self.batches[tier as usize].put_cf(family, format::shared_key(name), &self.value);
    }

    pub fn add_reference(&mut self, tier: Tier, place: Place, enqueued_at: Millis, name: Place) {
        self.value.clear();
        format::write_reference_value(&mut self.value, enqueued_at, name);
        let key = format::chunk_key(place.queue, place.first, Part::Messages);
        self.batches[tier as usize].put_cf(self.database.chunks(tier), key, &self.value);
    }

    pub fn add(&mut self, queue: QueueKey, write: &Write) {
        if let Write::DeleteChunk { tier, .. } | Write::DeleteRange { tier, .. } = write {
            self.deletes_chunks[*tier as usize] = true;
        }
        DeletedRange::collect(queue, write, &mut self.deleted_ranges);
        let Self { database, batches, value, .. } = self;
        database.garbage.count(write);
        value.clear();
        let messages_key = |first: &u64| format::chunk_key(queue, *first, Part::Messages);
        let marks_key = |first: &u64| format::chunk_key(queue, *first, Part::Marks);
        match write {
            Write::PutChunk { tier, first, enqueued_at, chunk } => {
                format::write_chunk_value(value, *enqueued_at, chunk);
                batches[*tier as usize].put_cf(database.chunks(*tier), messages_key(first), value);
            }
            Write::DeleteChunk { tier, first } => {
                batches[*tier as usize].delete_cf(database.chunks(*tier), messages_key(first));
            }
            Write::PutMarks { tier, first, marks } => {
                format::write_marks(value, marks);
                batches[*tier as usize].put_cf(database.chunks(*tier), marks_key(first), value);
            }
            Write::DeleteMarks { tier, first } => {
                batches[*tier as usize].delete_cf(database.chunks(*tier), marks_key(first));
            }
            Write::DeleteRange { tier, range } => {
                let start = messages_key(&range.start);
                let end = messages_key(&range.end);
                batches[*tier as usize].delete_range_cf(database.chunks(*tier), start, end);
            }
            Write::PutDelayed(delayed) => self.add_delayed(queue, delayed),
            Write::DeleteDelayedPieces { tier, key, count } => {
                for key in format::piece_keys(&format::due_key(queue, *key)).take(*count) {
                    batches[*tier as usize].delete_cf(database.index(*tier), key);
                }
            }
            Write::DeleteDelayed { tier, key } => {
                let key = format::due_key(queue, *key);
                batches[*tier as usize].delete_cf(database.index(*tier), key);
            }
            Write::PutId { tier, id, until } => {
                let key = format::id_key(queue, id);
                batches[*tier as usize].put_cf(database.index(*tier), key, until.to_be_bytes());
            }
            Write::DeleteId { tier, id } => {
                batches[*tier as usize].delete_cf(database.index(*tier), format::id_key(queue, id));
            }
            Write::Clear(index) => {
                let keys = format::index_bounds(queue, *index);
                for tier in Tier::BOTH {
                    batches[tier as usize].delete_range_cf(
                        database.index(tier),
                        keys.start,
                        keys.end,
                    );
                }
            }
            Write::PutState(state) => {
                format::write_cbor(value, state);
                batches[Tier::Durable as usize].put(format::state_key(queue, state), value);
            }
            Write::DeleteState(state) => {
                batches[Tier::Durable as usize].delete(format::state_key(queue, state));
            }
            Write::Time(time) => database.shard_times.set(queue.shard, *time),
        }
    }

    /// The batch of the durable tier.
    pub fn durable(&mut self) -> &mut WriteBatch {
        &mut self.batches[Tier::Durable as usize]
    }

    /// The writes are durable only after a flush.
    pub fn write(&mut self) -> Result<(), Error> {
        for (tier, batch) in Tier::BOTH.into_iter().zip(&mut self.batches) {
            if !batch.is_empty() {
                self.database.write(std::mem::take(batch))?;
                if std::mem::take(&mut self.deletes_chunks[tier as usize]) {
                    self.database.garbage.note_deleted_chunks(tier);
                }
            }
        }
        self.deleted_ranges.drain(..).for_each(|range| self.database.garbage.ranges.add(range));
        self.value.clear();
        self.value.shrink_to(FULL_BYTES);
        Ok(())
    }
}
