//! Noticing a disk that has stalled.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// When each unfinished job began, for jobs that finish in order.
#[derive(Default)]
pub struct Waits(Mutex<VecDeque<Instant>>);

impl Waits {
    pub fn begin(&self) {
        self.0.lock().push_back(Instant::now());
    }

    pub fn end(&self, jobs: usize) {
        let mut starts = self.0.lock();
        let jobs = jobs.min(starts.len());
        starts.drain(..jobs);
    }

    pub fn longest(&self) -> Duration {
        self.0.lock().front().map(Instant::elapsed).unwrap_or_default()
    }
}
