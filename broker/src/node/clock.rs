//! The two kinds of time. The wall time is what people and other programs are told. Each shard's
//! own time, by which messages expire, only ever counts time that has passed.

use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use arc_swap::ArcSwapOption;
use lebre_store::Millis;

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

/// What this machine's clock says, right or wrong.
pub fn system_time() -> Millis {
    millis(UNIX_EPOCH.elapsed().unwrap_or_default())
}

/// To the nearest second, such as "1day 2h 5s".
pub fn span_in_words(span: Millis) -> String {
    humantime::format_duration(Duration::from_secs(span.saturating_add(500) / 1000)).to_string()
}

/// Runs on from a given time, whatever the system's clock is set to.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    pub started_at: Millis,
}

impl Clock {
    pub fn showing(time: Millis) -> Self {
        Self { started: Instant::now(), started_at: time }
    }

    pub fn now(self) -> Millis {
        self.started_at.saturating_add(millis(self.started.elapsed()))
    }

    /// `None` if that is too far off to wait for.
    pub fn instant(self, time: Millis) -> Option<Instant> {
        self.started.checked_add(Duration::from_millis(time.saturating_sub(self.started_at)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WallTime {
    pub time: Millis,
    /// The clocks of a majority of a cluster's nodes have shown this time.
    pub is_agreed: bool,
}

/// The system's clock, until a cluster gives its own time.
pub struct WallClock {
    /// With whether it is agreed.
    of_cluster: ArcSwapOption<(Clock, bool)>,
}

impl WallClock {
    pub fn new() -> Self {
        Self { of_cluster: ArcSwapOption::empty() }
    }

    pub fn set(&self, now: WallTime) {
        self.of_cluster.store(Some(Arc::new((Clock::showing(now.time), now.is_agreed))));
    }

    pub fn now(&self) -> WallTime {
        match self.of_cluster.load().as_deref() {
            Some(&(clock, is_agreed)) => WallTime { time: clock.now(), is_agreed },
            None => WallTime { time: system_time(), is_agreed: false },
        }
    }
}
