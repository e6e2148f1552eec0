//! Giving disk space back.
//!
//! A delete frees nothing until compaction brings it together with its chunk. Deletes are tiny, so
//! after a backlog has drained they would sit in memory for good. Flushing them is enough:
//! RocksDB is set to compact any file that is mostly deletes.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use rocksdb::properties::{ESTIMATE_NUM_KEYS, TOTAL_SST_FILES_SIZE};

use crate::batch::{Tier, Write};
use crate::database::Database;
use crate::error::Error;

const PERIOD: Duration = Duration::from_secs(5);
/// Less than this is not worth a flush.
const MIN_BYTES: u64 = 16 * 1024 * 1024;

/// For each tier, how many more chunks were deleted than written since the last look.
#[derive(Default)]
pub struct Shrinkage([AtomicI64; 2]);

impl Shrinkage {
    pub fn count(&self, write: &Write) {
        let (tier, chunks) = match write {
            Write::PutChunk { tier, .. } => (tier, -1),
            Write::DeleteChunk { tier, .. } => (tier, 1),
            Write::DeleteRange { tier, .. } => (tier, i32::MAX),
            _ => return,
        };
        self.0[*tier as usize].fetch_add(chunks.into(), Ordering::Relaxed);
    }
}

/// Runs until `stop` closes.
pub fn run(database: &Database, stop: &Receiver<()>) -> Result<(), Error> {
    let mut owed = [(Tier::Durable, 0_u64), (Tier::Scratch, 0)];
    while stop.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
        for (tier, chunks) in &mut owed {
            let change = database.shrinkage.0[*tier as usize].swap(0, Ordering::Relaxed);
            *chunks = chunks.saturating_add_signed(change);
            let family = database.family(*tier);
            let property = |name| database.db.property_int_value_cf(family, name);
            let size = property(TOTAL_SST_FILES_SIZE)?.unwrap_or(0);
            let mean_size = size / property(ESTIMATE_NUM_KEYS)?.unwrap_or(0).max(1);
            if chunks.saturating_mul(mean_size).min(size) >= MIN_BYTES {
                database.db.flush_cf(family)?;
                *chunks = 0;
            }
        }
    }
    Ok(())
}
