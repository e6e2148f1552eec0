//! A long run's rate, ten seconds at a time.

use std::time::{Duration, Instant};

pub const WINDOW: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Timeline {
    /// When the open window began, and the count then.
    mark: Option<(Instant, u64)>,
    pub rates: Vec<f64>,
}

impl Timeline {
    #[expect(clippy::cast_precision_loss, reason = "counts stay far below 2^52")]
    pub fn observe(&mut self, now: Instant, count: u64) {
        let (since, before) = *self.mark.get_or_insert((now, count));
        if now - since >= WINDOW {
            self.rates.push((count - before) as f64 / (now - since).as_secs_f64());
            self.mark = Some((now, count));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_whole_window_has_its_own_rate() {
        let start = Instant::now();
        let mut timeline = Timeline::default();
        for (seconds, count) in [(0, 100), (9, 900), (10, 1100), (30, 1300), (35, 9000)] {
            timeline.observe(start + Duration::from_secs(seconds), count);
        }
        assert_eq!(timeline.rates, [100.0, 10.0]);
    }
}
