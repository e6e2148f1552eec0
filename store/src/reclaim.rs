//! Giving disk space back.
//!
//! A delete frees nothing until compaction brings it together with its chunk. Deletes are tiny, so
//! after a backlog has drained they would sit in memory for good. Flushing them is enough:
//! RocksDB is set to compact any file that is mostly deletes.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use rocksdb::properties::{ESTIMATE_NUM_KEYS, TOTAL_SST_FILES_SIZE};

use crate::batch::{Delayed, Tier, Write};
use crate::database::Database;
use crate::error::Error;
use crate::witness::Witness;

const PERIOD: Duration = Duration::from_secs(5);
/// Less than this is not worth a flush.
const MIN_BYTES: u64 = 16 * 1024 * 1024;

/// For chunks and then indexes, by tier: how many more values were deleted than written since the
/// last look.
#[derive(Default)]
pub struct Shrinkage([[AtomicI64; 2]; 2]);

impl Shrinkage {
    pub fn count(&self, write: &Write) {
        let [chunks, index] = &self.0;
        let (counters, change) = match write {
            Write::PutChunk { tier, .. } => (&chunks[*tier as usize..][..1], -1),
            Write::DeleteChunk { tier, .. } => (&chunks[*tier as usize..][..1], 1),
            Write::DeleteRange { tier, .. } => (&chunks[*tier as usize..][..1], i32::MAX),
            Write::PutDelayed(Delayed { tier, .. }) => (&index[*tier as usize..][..1], -1),
            Write::DeleteDelayed { tier, .. } => (&index[*tier as usize..][..1], 1),
            Write::Clear(_) => (&index[..], i32::MAX),
            _ => return,
        };
        for counter in counters {
            counter.fetch_add(change.into(), Ordering::Relaxed);
        }
    }
}

/// Runs until `stop` closes.
pub fn run(database: &Database, stop: &Receiver<()>) -> Result<(), Error> {
    let families =
        [Database::chunks, Database::index].map(|of| Tier::BOTH.map(|tier| of(database, tier)));
    let mut owed = [0_u64; 4];
    while stop.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
        // Here, since no confirm should wait for it.
        database.witness.iter().try_for_each(Witness::sync)?;
        let counters = database.shrinkage.0.as_flattened();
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
