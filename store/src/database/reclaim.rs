//! Giving disk space back, and memory when that is short.
//!
//! A delete frees nothing until compaction brings it together with its chunk. Deletes are tiny, so
//! after a backlog has drained they would sit in memory for good. Flushing them is enough:
//! RocksDB is set to compact any file that is mostly deletes. A purge deletes whole
//! [ranges](crate::database::deleted_ranges) instead, and those are compacted here.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::time::{Duration, Instant};

use lebre_engine::data::{Tier, Write};
use rocksdb::properties::{ESTIMATE_NUM_KEYS, TOTAL_SST_FILES_SIZE};

use super::Database;
use super::deleted_ranges::DeletedRanges;
use super::sharing::Sweep;
use crate::error::Error;

const PERIOD: Duration = Duration::from_secs(5);
/// Less than this is not worth a flush.
const MIN_BYTES: u64 = 16 * 1024 * 1024;

#[derive(Default)]
pub struct Garbage {
    /// For chunks and then indexes, by tier: how many more values were deleted than written since
    /// the last look.
    values: [[AtomicI64; 2]; 2],
    /// By tier: whether a chunk, and so perhaps a reference, has been deleted since the last sweep.
    has_deleted_chunks: [AtomicBool; 2],
    pub ranges: DeletedRanges,
}

impl Garbage {
    /// To be called once the deletes have been written, or a sweep could come too early for them.
    pub fn note_deleted_chunks(&self, tier: Tier) {
        self.has_deleted_chunks[tier as usize].store(true, Ordering::Release);
    }

    pub fn take_has_deleted_chunks(&self, tier: Tier) -> bool {
        self.has_deleted_chunks[tier as usize].swap(false, Ordering::Acquire)
    }

    pub fn count(&self, write: &Write) {
        let [chunks, index] = &self.values;
        let signed = |count| i64::try_from(count).unwrap_or(0);
        let (counter, change) = match write {
            Write::PutChunk { tier, .. } => (&chunks[*tier as usize], -1),
            Write::DeleteChunk { tier, .. } => (&chunks[*tier as usize], 1),
            Write::PutDelayed(delayed) => {
                (&index[delayed.tier as usize], -signed(delayed.piece_count()))
            }
            Write::DeleteDelayedPieces { tier, count, .. } => {
                (&index[*tier as usize], signed(*count))
            }
            Write::DeleteDelayed { tier, .. } => (&index[*tier as usize], 1),
            _ => return,
        };
        counter.fetch_add(change, Ordering::Relaxed);
    }
}

/// A request to move the memory tables to disk.
pub struct ReleaseMemory;

/// Serves requests for one period. Returns false once `requests` has closed.
fn await_period(database: &Database, requests: &Receiver<ReleaseMemory>) -> Result<bool, Error> {
    let end = Instant::now() + PERIOD;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        match requests.recv_timeout(left) {
            Ok(ReleaseMemory) => database.flush_large_memory_tables()?,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(false),
        }
    }
    Ok(true)
}

/// Runs until `requests` closes.
pub fn run(database: &Database, requests: &Receiver<ReleaseMemory>) -> Result<(), Error> {
    let families =
        [Database::chunks, Database::index].map(|of| Tier::BOTH.map(|tier| of(database, tier)));
    let mut owed = [0_u64; 4];
    let mut sweeps = Tier::BOTH.map(Sweep::new);
    let ranges = &database.garbage.ranges;
    let mut has_leftovers = true;
    while await_period(database, requests)? {
        if std::mem::take(&mut has_leftovers) {
            ranges.add_leftovers(database)?;
        }
        for range in ranges.take_due(database) {
            match requests.try_recv() {
                Ok(ReleaseMemory) => database.flush_large_memory_tables()?,
                Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Disconnected) => return Ok(()),
            }
            range.compact(database);
        }
        sweeps.iter_mut().try_for_each(|sweep| sweep.advance(database))?;
        let counters = database.garbage.values.as_flattened();
        for ((&family, counter), chunks) in
            families.as_flattened().iter().zip(counters).zip(&mut owed)
        {
            *chunks = chunks.saturating_add_signed(counter.swap(0, Ordering::Relaxed));
            let property = |name| database.db.property_int_value_cf(family, name);
            let size = property(TOTAL_SST_FILES_SIZE)?.unwrap_or(0);
            let mean_size = size / property(ESTIMATE_NUM_KEYS)?.unwrap_or(0).max(1);
            if chunks.saturating_mul(mean_size).min(size) >= MIN_BYTES {
                database.flush_family(family)?;
                *chunks = 0;
            }
        }
    }
    Ok(())
}
