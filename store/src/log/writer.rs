//! Group commit: one thread takes all that has queued up, writes it, syncs it, and says so. Whatever
//! arrives meanwhile makes the next batch.

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::jobs::{Job, LINGER, State};
use super::record::{Heads, Record};
use super::segment::Segment;
use super::tail::Tail;
use super::{Entry, GroupId, Shared};
use crate::error::Error;
use crate::threads::Done;

/// A batch ends at this size, so that its first jobs do not wait for ever more.
const BATCH_BYTES: u64 = 4 * 1024 * 1024;

pub struct Writer {
    shared: Arc<Shared>,
    /// The heads as of the last record.
    heads: Heads,
    tail: Tail,
    /// The entries in the segment in use whose places the index has not been told.
    places: Vec<Place>,
    /// The last job of the batch under way that needs a sync.
    sync_job: Option<u64>,
    done: Vec<Done>,
}

struct Place {
    group: GroupId,
    index: u64,
    job: u64,
    offset: u64,
}

impl Writer {
    pub fn new(
        shared: Arc<Shared>,
        heads: Heads,
        segment: Arc<Segment>,
        end: u64,
    ) -> Result<Self, Error> {
        let tail = Tail::open(segment, end)?;
        Ok(Self { shared, heads, tail, places: Vec::new(), sync_job: None, done: Vec::new() })
    }

    /// Runs until the log is dropped or fails.
    pub fn run(mut self) {
        if let Err(error) = self.serve() {
            // The failure is reported first, so that whoever sees a `done` dropped finds the cause.
            (self.shared.report)(error);
            self.shared.index.lock().jobs.abandon();
        }
    }

    fn serve(&mut self) -> Result<(), Error> {
        let mut jobs = Vec::new();
        loop {
            let is_closed = self.await_jobs(&mut jobs);
            for job in jobs.drain(..) {
                job.records.iter().try_for_each(|record| self.add(record, job.number))?;
                if job.sync {
                    self.sync_job = Some(job.number);
                    if self.tail.unsynced_bytes() >= BATCH_BYTES {
                        self.finish_batch()?;
                    }
                }
            }
            self.finish_batch()?;
            if is_closed {
                return self.tail.sync();
            }
        }
    }

    /// Takes the next jobs, if any. Says whether the log is closed, and so has no more.
    fn await_jobs(&self, jobs: &mut Vec<Job>) -> bool {
        let mut index = self.shared.index.lock();
        let wake = index.jobs.wake.clone();
        if index.jobs.state == State::Watching {
            wake.wait_for(&mut index, LINGER);
        }
        wake.wait_while(&mut index, |index| index.jobs.state == State::Asleep);
        index.jobs.take(jobs);
        index.jobs.state == State::Closed
    }

    fn add(&mut self, record: &Record, job: u64) -> Result<(), Error> {
        if matches!(record, Record::Seal) {
            return self.roll();
        }
        let body = record.body();
        if !self.tail.has_room(&body) {
            self.roll()?;
            self.tail.make_room(&body)?;
        }
        if let Record::Entry(group, Entry { id, .. }) | Record::Gathered(group, id, _) = *record {
            let offset = self.tail.position().offset;
            self.places.push(Place { group, index: id.index, job, offset });
        }
        record.update(&mut self.heads);
        self.tail.add(record, &body)
    }

    fn roll(&mut self) -> Result<(), Error> {
        let next = self.shared.manifest.lock().take()?;
        self.tail.add(&Record::Seal, &[])?;
        self.tail.sync()?;
        self.finish_batch()?;
        self.tail = Tail::open(next.clone(), 0)?;
        self.shared.index.lock().segments.push(next);
        let heads = Record::Heads(self.heads.clone());
        let body = heads.body();
        self.tail.make_room(&body)?;
        self.tail.add(&heads, &body)
    }

    fn finish_batch(&mut self) -> Result<(), Error> {
        let sync_job = self.sync_job.take();
        if sync_job.is_some() { self.tail.sync() } else { self.tail.write_to_cache() }?;
        let mut index = self.shared.index.lock();
        for Place { group, index: at, job, offset } in self.places.drain(..) {
            if let Some(log) = index.groups.get_mut(&group) {
                log.place(at, job, &self.tail.segment, offset);
            }
        }
        index.bound_cache();
        let Some(job) = sync_job else { return Ok(()) };
        index.jobs.synced = self.tail.position();
        loop {
            index.jobs.take_done(job, &mut self.done);
            if self.done.is_empty() {
                return Ok(());
            }
            MutexGuard::unlocked(&mut index, || self.done.drain(..).for_each(|done| done()));
        }
    }
}
