//! Group commit: whatever has queued up is written as one, and one sync covers all that was
//! written before it began. Nothing waits on a timer.

use std::iter;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender};

use rocksdb::{WriteBatch, WriteOptions};

use crate::batch::{Batch, QueueUpdate, Tier, Write};
use crate::catalog::CatalogWrite;
use crate::database::Database;
use crate::error::Error;
use crate::format::{self, Part};

/// A group is cut at this size, so that a wide fan-out is never copied all at once.
const GROUP_BYTES: usize = 1024 * 1024;

pub type Done = Box<dyn FnOnce() + Send>;

pub struct Job {
    pub batch: Batch,
    pub done: Done,
}

/// Jobs that have been written.
pub struct Group {
    sync: bool,
    done: Vec<Done>,
}

/// Writes until `jobs` closes. `syncing` counts the groups that the syncer has yet to complete.
pub fn write(
    database: &Database,
    jobs: &Receiver<Job>,
    syncer: &Sender<Group>,
    syncing: &AtomicUsize,
) -> Result<(), Error> {
    let mut staged = Staged::new(database);
    while let Ok(first) = jobs.recv() {
        let mut group = Group { sync: false, done: Vec::new() };
        for job in iter::once(first).chain(jobs.try_iter()) {
            group.sync |= job.batch.sync;
            group.done.push(job.done);
            job.batch.catalog.iter().for_each(|write| staged.add_catalog(write));
            let mut full = false;
            for update in job.batch.queues {
                staged.add_queue(&update);
                if staged.is_full() {
                    staged.write()?;
                    full = true;
                }
            }
            if full {
                break;
            }
        }
        staged.write()?;
        // Jobs complete in order, so one that needs no sync still follows those that do.
        if group.sync || syncing.load(Ordering::Acquire) > 0 {
            syncing.fetch_add(1, Ordering::Release);
            if syncer.send(group).is_err() {
                break;
            }
        } else {
            group.done.into_iter().for_each(|done| done());
        }
    }
    Ok(())
}

/// Syncs until `groups` closes. A failed sync is never retried: the kernel may have dropped the
/// pages that it could not write, and a second attempt would then report success.
pub fn sync(
    database: &Database,
    groups: &Receiver<Group>,
    syncing: &AtomicUsize,
) -> Result<(), Error> {
    let mut round = Vec::new();
    while let Ok(first) = groups.recv() {
        round.extend(iter::once(first).chain(groups.try_iter()));
        if round.iter().any(|group| group.sync) {
            database.db.flush_wal(true)?;
        }
        let count = round.len();
        round.drain(..).flat_map(|group| group.done).for_each(|done| done());
        syncing.fetch_sub(count, Ordering::Release);
    }
    Ok(database.db.flush_wal(true)?)
}

struct Staged<'a> {
    database: &'a Database,
    logged: WriteBatch,
    unlogged: WriteBatch,
    without_log: WriteOptions,
}

impl<'a> Staged<'a> {
    fn new(database: &'a Database) -> Self {
        let mut without_log = WriteOptions::default();
        without_log.disable_wal(true);
        Self { database, logged: WriteBatch::new(), unlogged: WriteBatch::new(), without_log }
    }

    fn is_full(&self) -> bool {
        self.logged.size_in_bytes() + self.unlogged.size_in_bytes() >= GROUP_BYTES
    }

    fn of(&mut self, tier: Tier) -> &mut WriteBatch {
        match tier {
            Tier::Durable => &mut self.logged,
            Tier::Scratch => &mut self.unlogged,
        }
    }

    fn add_catalog(&mut self, write: &CatalogWrite) {
        match write {
            CatalogWrite::Put(record) => {
                self.logged.put(format::record_key(record), format::record_value(record));
            }
            CatalogWrite::Delete(record) => self.logged.delete(format::record_key(record)),
        }
    }

    fn add_queue(&mut self, update: &QueueUpdate) {
        let database = self.database;
        let messages = |first| format::chunk_key(update.queue, first, Part::Messages);
        let settled_key = |first| format::chunk_key(update.queue, first, Part::Settled);
        for write in &update.writes {
            database.shrinkage.count(write);
            match write {
                Write::PutChunk { tier, first, chunk } => {
                    self.of(*tier).put_cf(database.family(*tier), messages(*first), chunk.bytes());
                }
                Write::DeleteChunk { tier, first } => {
                    self.of(*tier).delete_cf(database.family(*tier), messages(*first));
                }
                Write::PutSettled { first, settled } => {
                    let value = format::settled_value(settled);
                    self.logged.put_cf(database.family(Tier::Durable), settled_key(*first), value);
                }
                Write::DeleteSettled { first } => {
                    self.logged.delete_cf(database.family(Tier::Durable), settled_key(*first));
                }
                Write::DeleteRange { tier, range } => {
                    let (start, end) = (messages(range.start), messages(range.end));
                    self.of(*tier).delete_range_cf(database.family(*tier), start, end);
                }
                Write::PutState(state) => {
                    let value = format::state_value(state);
                    self.logged.put(format::state_key(update.queue), value.as_flattened());
                }
                Write::DeleteState => self.logged.delete(format::state_key(update.queue)),
            }
        }
    }

    fn write(&mut self) -> Result<(), Error> {
        if !self.logged.is_empty() {
            self.database.db.write(std::mem::take(&mut self.logged))?;
        }
        if !self.unlogged.is_empty() {
            self.database.db.write_opt(std::mem::take(&mut self.unlogged), &self.without_log)?;
        }
        Ok(())
    }
}
