//! The log and the database of an open folder, and the upkeep that keeps the two in step.
//!
//! RocksDB is written without its own log. A crash takes it back to its last flush, and lebre's log
//! keeps every entry from there on.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::database::{Database, applied};
use crate::error::{Error, FailureHandler};
use crate::log::{GroupId, Log, MIN_RECORD_COST};
use crate::writeback::Writeback;

/// How many files a busy log keeps for recycling. It is what a flush frees, with some to spare.
const SPARE_SEGMENTS: usize = 4;
/// The log is busy while it grows by this much within [`QUIET_AFTER`].
const BUSY_BYTES: u64 = 1024 * 1024;
const QUIET_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The size of a segment. An existing log keeps the size with which it was made.
    pub segment_bytes: u64,
    /// What is applied is flushed at this size or age, which bounds what a restart replays.
    pub flush_bytes: u64,
    pub flush_age: Duration,
    /// How often the write-back buffer is written, and the log's garbage is collected.
    pub period: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            segment_bytes: 32 * 1024 * 1024,
            flush_bytes: 64 * 1024 * 1024,
            flush_age: Duration::from_secs(10),
            period: Duration::from_millis(250),
        }
    }
}

pub struct Storage {
    /// A folder that waits to become a member's has no log. The log is dropped first, while the
    /// folder is still locked.
    pub log: OnceLock<Log>,
    pub writeback: Arc<Writeback>,
    pub database: Arc<Database>,
    pub limits: Limits,
    pub report: FailureHandler,
    /// The size of all entries that have been applied, and of those that a flush has covered.
    applied_bytes: AtomicU64,
    flushed_bytes: AtomicU64,
    is_stopped: Mutex<bool>,
    wake: Condvar,
}

impl Storage {
    pub fn new(database: Arc<Database>, limits: Limits, report: FailureHandler) -> Self {
        Self {
            log: OnceLock::new(),
            writeback: Arc::new(Writeback::new(database.clone())),
            database,
            limits,
            report,
            applied_bytes: AtomicU64::new(0),
            flushed_bytes: AtomicU64::new(0),
            is_stopped: Mutex::new(false),
            wake: Condvar::new(),
        }
    }

    /// Counts an entry that has gone into the write-back buffer.
    pub fn note_applied(&self, bytes: usize) {
        self.applied_bytes.fetch_add(MIN_RECORD_COST.max(bytes as u64), Ordering::Relaxed);
        if self.unflushed_bytes() >= self.limits.flush_bytes {
            self.wake.notify_one();
        }
    }

    fn unflushed_bytes(&self) -> u64 {
        let flushed = self.flushed_bytes.load(Ordering::Relaxed);
        self.applied_bytes.load(Ordering::Relaxed).saturating_sub(flushed)
    }

    /// Makes all that has been applied or logged durable, and frees what that allows.
    pub fn settle(&self) -> Result<(), Error> {
        let Some(log) = self.log.get() else { return Ok(()) };
        self.flush(log)?;
        log.collect_garbage(0)?;
        log.checkpoint()
    }

    fn flush(&self, log: &Log) -> Result<(), Error> {
        self.flushed_bytes.store(self.applied_bytes.load(Ordering::Relaxed), Ordering::Relaxed);
        self.writeback.write_all()?;
        // The applied indexes are read first, so that the flush covers at least those.
        let applied = applied::all(&self.database.db)?;
        self.database.flush_durable()?;
        for (group, (replica, applied)) in applied {
            log.note_flushed(group, replica, applied.id);
            // A member's logs are purged by Raft, which knows what other nodes still need.
            if group == GroupId::SINGLE_NODE {
                log.purge(group, applied.id)?;
            }
        }
        Ok(())
    }

    /// Runs until [`stop`](Self::stop).
    pub fn run_upkeep(&self) -> Result<(), Error> {
        let mut clean_at = Instant::now();
        let mut quiet_from = Instant::now();
        let mut bytes_when_busy = 0;
        while self.await_upkeep() {
            self.writeback.write_all()?;
            let Some(log) = self.log.get() else { continue };
            let now = Instant::now();
            let bytes = self.unflushed_bytes();
            if bytes == 0 {
                clean_at = now;
            } else if bytes >= self.limits.flush_bytes {
                clean_at = now;
                self.flush(log)?;
            } else if now - clean_at >= self.limits.flush_age {
                clean_at = now;
                self.flush(log)?;
                log.checkpoint()?;
            }
            let applied_bytes = self.applied_bytes.load(Ordering::Relaxed);
            if applied_bytes - bytes_when_busy >= BUSY_BYTES {
                bytes_when_busy = applied_bytes;
                quiet_from = now + QUIET_AFTER;
            }
            log.collect_garbage(if now < quiet_from { SPARE_SEGMENTS } else { 0 })?;
        }
        Ok(())
    }

    /// Waits for a period, or until a flush is due. Returns false once stopped.
    fn await_upkeep(&self) -> bool {
        let mut is_stopped = self.is_stopped.lock();
        if !*is_stopped {
            self.wake.wait_for(&mut is_stopped, self.limits.period);
        }
        !*is_stopped
    }

    pub fn stop(&self) {
        self.writeback.stop();
        *self.is_stopped.lock() = true;
        self.wake.notify_one();
    }
}
