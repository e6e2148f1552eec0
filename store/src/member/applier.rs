//! The thread that writes committed entries to RocksDB, where a write may stall.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use lebre_engine::data::Batch;

use super::data::{self, Applied};
use super::{Replica, Shared};
use crate::database::staging::Staged;
use crate::error::Error;
use crate::log::GroupId;
use crate::threads::Done;

/// A generous allowance, so that a large write is not taken for a stall. An import can have half a
/// million records, which must be written as one.
const TIME_PER_RECORD: Duration = Duration::from_micros(30);

pub struct Job {
    work: Option<(Replica, Vec<Batch>, Applied)>,
    done: Done,
}

/// Submits writes to the thread, which ends when this is dropped.
pub struct Applier {
    jobs: Sender<Job>,
    shared: Arc<Shared>,
}

impl Applier {
    pub(super) fn new(jobs: Sender<Job>, shared: Arc<Shared>) -> Self {
        Self { jobs, shared }
    }

    /// Submits writes that a crash keeps together with `applied`, or not at all. `done` runs on
    /// another thread once reads see them. It is dropped instead after a failure, or if the
    /// replica has been dropped or opened again. Does not block.
    pub fn apply(
        &self,
        replica: &Replica,
        batches: Vec<Batch>,
        applied: Applied,
        done: impl FnOnce() + Send + 'static,
    ) -> Result<(), Error> {
        let group = replica.group;
        // A key of another group would be in no snapshot of this one, and would be dropped with the
        // other.
        let is_own = |batch: &Batch| {
            (batch.catalog.is_empty() || group == GroupId::CATALOG)
                && batch.queues.iter().all(|update| update.queue.shard == group.0)
        };
        if !batches.iter().all(is_own) {
            return Err(Error::Failed(format!("an entry of {group} writes to another group")));
        }
        self.submit(Job { work: Some((replica.clone(), batches, applied)), done: Box::new(done) });
        Ok(())
    }

    /// Waits until all that has been submitted is written.
    pub(super) fn drain(&self) -> Result<(), Error> {
        let (done, finished) = mpsc::channel();
        self.submit(Job { work: None, done: Box::new(move || done.send(()).unwrap_or(())) });
        finished.recv().map_err(|_| Error::Failed("the store has stopped".into()))
    }

    fn submit(&self, job: Job) {
        self.shared.applying.begin();
        // The channel closes only after a failure, which has been reported.
        let _ = self.jobs.send(job);
    }
}

/// Runs until `jobs` closes.
pub fn run(shared: &Shared, jobs: &Receiver<Job>) -> Result<(), Error> {
    let mut staged = Staged::new(&shared.database);
    let mut finished = Vec::new();
    let mut marks = Vec::new();
    while let Ok(first) = jobs.recv() {
        for Job { work, done } in iter::once(first).chain(jobs.try_iter()) {
            if let Some((replica, batches, applied)) = work {
                if !replica.is_current() {
                    shared.applying.end(1);
                    continue;
                }
                for batch in batches {
                    let records = batch.catalog.len().try_into().unwrap_or(u32::MAX);
                    shared.applying.allow(TIME_PER_RECORD * records);
                    batch.catalog.iter().for_each(|write| staged.add_catalog(write));
                    // An entry is written whole, together with its index.
                    staged.add_updates(&batch.queues, |_| Ok(()))?;
                }
                data::put_applied(staged.durable(), replica.group, replica.id, &applied);
                marks.push((replica.group, applied.id));
            }
            finished.push(done);
            if staged.is_full() {
                break;
            }
        }
        let bytes = if marks.is_empty() { 0 } else { staged.durable().size_in_bytes() };
        staged.write_unlogged()?;
        shared.unflushed_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        for (group, id) in marks.drain(..) {
            shared.log()?.note_applied(group, id);
        }
        shared.applying.end(finished.len());
        finished.drain(..).for_each(|done| done());
    }
    Ok(())
}
