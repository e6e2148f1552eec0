//! Group commit: whatever has queued up is written as one, and one sync covers all that was
//! written before it began. Nothing waits on a timer.

use std::iter;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender};

use lebre_engine::data::Batch;

use super::Database;
use super::staging::Staged;
use crate::error::Error;
use crate::threads::Done;

pub struct Job {
    pub batch: Batch,
    pub done: Done,
}

/// Jobs that have been written.
pub struct Group {
    sync: bool,
    logged: u64,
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
        let mut group = Group { sync: false, logged: 0, done: Vec::new() };
        for job in iter::once(first).chain(jobs.try_iter()) {
            group.sync |= job.batch.sync;
            group.done.push(job.done);
            job.batch.catalog.iter().for_each(|write| staged.add_catalog(write));
            let mut full = false;
            staged.add_updates(&job.batch.queues, |staged| {
                if staged.is_full() {
                    staged.write()?;
                    full = true;
                }
                Ok(())
            })?;
            if full {
                break;
            }
        }
        staged.write()?;
        group.logged = staged.logged;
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
            if let Some((sync_marker, last @ Group { logged: 1.., .. })) =
                database.sync_marker.as_ref().zip(round.last())
            {
                sync_marker.record(last.logged)?;
            }
        }
        let count = round.len();
        round.drain(..).flat_map(|group| group.done).for_each(|done| done());
        syncing.fetch_sub(count, Ordering::Release);
    }
    Ok(database.db.flush_wal(true)?)
}
