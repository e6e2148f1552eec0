//! The queue of what the log's writer has to do, and of who waits for it.
//!
//! Waking a thread costs more than writing a record. So records that nobody waits for, such as
//! acks, do not wake a writer that was busy a moment ago. They go with its next batch.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Condvar;

use super::record::Record;
use super::segment::Position;
use crate::threads::Done;

/// The longest that a job waits for the writer to notice it.
pub const LINGER: Duration = Duration::from_millis(2);

pub struct Job {
    pub number: u64,
    pub records: Vec<Record>,
    pub sync: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// The writer looks for jobs at least every [`LINGER`].
    Watching,
    Asleep,
    /// The writer has been called, and has not taken the jobs yet.
    Called,
    Closed,
}

pub struct Jobs {
    queue: Vec<Job>,
    next_number: u64,
    /// Each `done`, with the number of the job that must be synced before it runs.
    waiting: VecDeque<(u64, Done)>,
    /// Whether some have been taken from `waiting`, and are being run.
    is_completing: bool,
    waiting_since: Instant,
    pub state: State,
    pub wake: Arc<Condvar>,
    /// How far the log has been synced.
    pub synced: Position,
}

impl Jobs {
    pub fn new(synced: Position) -> Self {
        Self {
            queue: Vec::new(),
            next_number: 1,
            waiting: VecDeque::new(),
            is_completing: false,
            waiting_since: Instant::now(),
            state: State::Watching,
            wake: Arc::default(),
            synced,
        }
    }

    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    /// With `done`, the records are synced.
    pub fn submit(&mut self, records: Vec<Record>, done: Option<Done>) {
        // While anyone can submit, the queue closes only after a failure, which has been reported.
        if self.state == State::Closed {
            return;
        }
        let number = self.next_number;
        let sync = done.is_some();
        self.next_number += 1;
        self.queue.push(Job { number, records, sync });
        if sync && !self.is_anyone_waiting() {
            self.waiting_since = Instant::now();
        }
        self.waiting.extend(done.map(|done| (number, done)));
        if sync || self.state == State::Asleep {
            self.state = State::Called;
            self.wake.notify_one();
        }
    }

    /// Queues `done` behind the earlier ones, or gives it back if they have all run.
    pub fn follow(&mut self, done: Done) -> Option<Done> {
        if self.state == State::Closed {
            return None;
        }
        if self.is_anyone_waiting() {
            self.waiting.push_back((0, done));
            return None;
        }
        Some(done)
    }

    fn is_anyone_waiting(&self) -> bool {
        self.is_completing || !self.waiting.is_empty()
    }

    /// Moves the queued jobs into `jobs`, which must be empty.
    pub fn take(&mut self, jobs: &mut Vec<Job>) {
        mem::swap(&mut self.queue, jobs);
        if self.state != State::Closed {
            self.state = if jobs.is_empty() { State::Asleep } else { State::Watching };
        }
    }

    /// Moves into `done` what can run now that `job` is synced. The caller runs those and asks
    /// again, until it gets none.
    pub fn take_done(&mut self, job: u64, done: &mut Vec<Done>) {
        let count = self.waiting.iter().take_while(|(needed, _)| *needed <= job).count();
        done.extend(self.waiting.drain(..count).map(|(_, done)| done));
        self.is_completing = !done.is_empty();
        if !self.is_completing && !self.waiting.is_empty() {
            self.waiting_since = Instant::now();
        }
    }

    pub fn stalled_for(&self) -> Duration {
        if self.is_anyone_waiting() { self.waiting_since.elapsed() } else { Duration::ZERO }
    }

    /// The writer finishes the queued jobs, and stops.
    pub fn close(&mut self) {
        self.state = State::Closed;
        self.wake.notify_one();
    }

    /// Closes the queue, and drops all that is in it.
    pub fn abandon(&mut self) {
        self.close();
        self.queue.clear();
        self.waiting.clear();
    }
}
