//! Turning writes into RocksDB's batches.

use rocksdb::{WriteBatch, WriteOptions};

use crate::batch::{QueueKey, Tier, Write};
use crate::catalog::CatalogWrite;
use crate::database::Database;
use crate::error::Error;
use crate::format::{self, Part};

/// What is staged is written at this size, so that a wide fan-out is never copied all at once.
const FULL_BYTES: usize = 1024 * 1024;

pub struct Staged<'a> {
    database: &'a Database,
    /// By tier.
    batches: [WriteBatch; 2],
    value: Vec<u8>,
    /// RocksDB's number for the last write that went to its log.
    pub logged: u64,
}

impl<'a> Staged<'a> {
    pub fn new(database: &'a Database) -> Self {
        Self { database, batches: Default::default(), value: Vec::new(), logged: 0 }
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

    pub fn add(&mut self, queue: QueueKey, write: &Write) {
        let Self { database, batches, value, .. } = self;
        database.shrinkage.count(write);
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
                let (start, end) = (messages_key(&range.start), messages_key(&range.end));
                batches[*tier as usize].delete_range_cf(database.chunks(*tier), start, end);
            }
            Write::PutDelayed(delayed) => {
                format::write_delayed_value(value, delayed);
                let (tier, key) = (delayed.tier, format::due_key(queue, delayed.key));
                batches[tier as usize].put_cf(database.index(tier), key, value);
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
        }
    }

    /// The batch of the durable tier.
    pub fn durable(&mut self) -> &mut WriteBatch {
        &mut self.batches[Tier::Durable as usize]
    }

    pub fn write(&mut self) -> Result<(), Error> {
        self.write_logging(true)
    }

    /// What it writes is durable only after a flush.
    pub fn write_unlogged(&mut self) -> Result<(), Error> {
        self.write_logging(false)
    }

    fn write_logging(&mut self, is_logged: bool) -> Result<(), Error> {
        for (tier, batch) in Tier::BOTH.into_iter().zip(&mut self.batches) {
            if !batch.is_empty() {
                let mut options = WriteOptions::default();
                let is_logged = is_logged && tier == Tier::Durable;
                options.disable_wal(!is_logged);
                self.database.db.write_opt(std::mem::take(batch), &options)?;
                if is_logged {
                    self.logged = self.database.db.latest_sequence_number();
                }
            }
        }
        self.value.clear();
        self.value.shrink_to(FULL_BYTES);
        Ok(())
    }
}
