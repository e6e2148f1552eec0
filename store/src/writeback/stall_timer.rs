//! Noticing a disk that has stalled.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How many jobs are unfinished, and since when none has finished.
#[derive(Default)]
pub struct StallTimer(Mutex<Option<(usize, Instant)>>);

impl StallTimer {
    pub fn begin(&self) {
        self.0.lock().get_or_insert_with(|| (0, Instant::now())).0 += 1;
    }

    /// Excuses this much of the current job's time, because the job is so large that the time is
    /// not the disk's.
    pub fn allow(&self, time: Duration) {
        if let Some((_, since)) = &mut *self.0.lock() {
            *since += time;
        }
    }

    pub fn end(&self) {
        let mut stall_timer = self.0.lock();
        *stall_timer = stall_timer
            .filter(|pending| pending.0 > 1)
            .map(|pending| (pending.0 - 1, Instant::now()));
    }

    pub fn longest(&self) -> Duration {
        self.0.lock().map(|(_, since)| since.elapsed()).unwrap_or_default()
    }
}
