//! The history of one object. It holds only changes, so that idleness costs nothing.

use crate::stats::metric::{Metric, Reading};

/// Sampling periods since the Unix epoch.
pub type Tick = u32;

pub const TICK_SECONDS: Tick = 5;
pub const HOUR: Tick = 3660 / TICK_SECONDS;
pub const DAY: Tick = 88_200 / TICK_SECONDS;

/// How far back samples are kept, and how far apart: RabbitMQ's defaults.
const TIERS: [(Tick, Tick); 4] = [
    (605 / TICK_SECONDS, 1),
    (HOUR, 60 / TICK_SECONDS),
    (29_400 / TICK_SECONDS, 600 / TICK_SECONDS),
    (DAY, 1800 / TICK_SECONDS),
];

/// Which ticks are worth keeping at one moment.
#[derive(Clone, Copy)]
pub struct Retention {
    pub now: Tick,
    pub max_age: Tick,
}

impl Retention {
    /// Returns the latest tick that is kept and is not after `tick`.
    pub fn latest_kept(self, tick: Tick) -> Option<Tick> {
        TIERS.iter().find_map(|&(age, step)| {
            let kept = tick - tick % step;
            (self.now.saturating_sub(kept) <= age.min(self.max_age)).then_some(kept)
        })
    }
}

#[derive(Clone, Copy)]
struct Change {
    metric: Metric,
    tick: Tick,
    value: u64,
}

/// The changes, ordered by metric and then by time. A metric is zero until its first change.
#[derive(Default)]
pub struct Series(Vec<Change>);

impl Series {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn value_at(&self, metric: Metric, tick: Tick) -> u64 {
        let last = self.0[..self.index_after(metric, tick)].last();
        last.filter(|change| change.metric == metric).map_or(0, |change| change.value)
    }

    fn index_after(&self, metric: Metric, tick: Tick) -> usize {
        self.0.partition_point(|change| (change.metric, change.tick) <= (metric, tick))
    }

    pub fn record(&mut self, readings: impl IntoIterator<Item = Reading>, retention: Retention) {
        let tick = retention.now;
        for (metric, value) in readings {
            if self.value_at(metric, tick) != value {
                self.0.insert(self.index_after(metric, tick), Change { metric, tick, value });
            }
        }
        self.thin(retention);
    }

    /// Drops each change that was overtaken before any tick that is still kept.
    fn thin(&mut self, retention: Retention) {
        let mut len = 0;
        for index in 0..self.0.len() {
            let change = self.0[index];
            let next = self.0.get(index + 1).filter(|next| next.metric == change.metric);
            let is_seen =
                next.is_none_or(|next| retention.latest_kept(next.tick - 1) >= Some(change.tick));
            let is_first = self.0[..len].last().is_none_or(|last| last.metric != change.metric);
            if is_seen && !(is_first && change.value == 0) {
                self.0[len] = change;
                len += 1;
            }
        }
        self.0.truncate(len);
        if self.0.capacity() > 2 * len {
            self.0.shrink_to_fit();
        }
    }
}
