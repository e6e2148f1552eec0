//! Shares the disk between queues that wait for syncs and backlogs that page.
//!
//! A paging backlog writes as fast as the disk goes, and every sync then waits behind it. So when
//! a sync is late, the publishers of paging queues are paused for twice the length of the delay.
//! That needs no knowledge of the disk, and costs a backlog nothing while nobody is held up.

use std::time::{Duration, Instant};

const PAUSE_PER_DELAY: u32 = 2;
/// A sync is not late until it takes this many times the usual.
const TOLERANCE: u32 = 2;
/// With each sync the usual time rises by one part in this many, unless the sync was as quick again.
const USUAL_TIME_DECAY: u32 = 1024;
const MAX_OWED_PAUSE: Duration = Duration::from_millis(200);
/// A backlog's publisher has its credit back at least this often.
const MAX_PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct PagingThrottle {
    usual: Option<Duration>,
    /// Syncs overlap, and a moment counts once however many waited through it.
    counted_until: Option<Instant>,
    pause_until: Option<Instant>,
}

impl PagingThrottle {
    pub fn synced(&mut self, asked: Instant, now: Instant) {
        let took = now - asked;
        let usual = self.usual.map_or(took, |usual| took.min(usual + usual / USUAL_TIME_DECAY));
        self.usual = Some(usual);
        let late_from = (asked + usual * TOLERANCE).max(self.counted_until.unwrap_or(asked));
        if now > late_from {
            let owed =
                self.pause_until.unwrap_or(now).max(now) + (now - late_from) * PAUSE_PER_DELAY;
            self.counted_until = Some(now);
            self.pause_until = Some(owed.min(now + MAX_OWED_PAUSE));
        }
    }

    /// For how long a backlog should now keep its publishers waiting.
    pub fn pause(&self, now: Instant) -> Duration {
        self.pause_until.map_or(Duration::ZERO, |until| (until - now).min(MAX_PAUSE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pause that is owed after syncs that began and ended at these milliseconds.
    fn pause_after(syncs: impl IntoIterator<Item = (u64, u64)>) -> u128 {
        let start = Instant::now();
        let mut throttle = PagingThrottle::default();
        let at = |millis| start + Duration::from_millis(millis);
        let last = syncs.into_iter().map(|(asked, done)| {
            throttle.synced(at(asked), at(done));
            at(done)
        });
        let now = last.fold(start, Instant::max);
        (throttle.pause(now) + Duration::from_micros(500)).as_millis()
    }

    #[test]
    fn only_lateness_is_paid_for_and_only_once() {
        assert_eq!(pause_after([(0, 1), (1, 3)]), 0);
        assert_eq!(pause_after([(0, 1), (1, 13)]), 20);
        assert_eq!(pause_after([(0, 1), (1, 13), (2, 13), (3, 13)]), 20);
        assert_eq!(pause_after([(0, 1), (1, 13), (40, 41)]), 0);
    }

    #[test]
    fn a_long_stall_does_not_stop_backlogs() {
        assert_eq!(pause_after([(0, 1), (1, 60_000)]), 50);
        assert_eq!(pause_after([(0, 1), (1, 60_000), (60_199, 60_200)]), 0);
    }

    #[test]
    fn a_disk_that_stays_slow_becomes_the_usual() {
        let slow = (0..3000).map(|sync| (1 + sync * 10, 11 + sync * 10));
        assert_eq!(pause_after([(0, 1)].into_iter().chain(slow)), 0);
    }
}
