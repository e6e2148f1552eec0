//! The two kinds of time. The wall time is what people and other programs are told. Each shard's
//! own time, by which messages expire, only ever counts time that has passed.

use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use arc_swap::ArcSwapOption;
use lebre_store::{Millis, Uptime};
use rustix::time::{ClockId, clock_gettime};

use crate::outage::{Evidence, Outage, Witness};

/// A cluster's time that moves by more than this at once has been set.
const LEAP_MS: Millis = 2000;
/// An outage is logged if the wall clock is further than this from what was counted.
const LOGGED_DISCREPANCY_MS: Millis = 10_000;

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

/// What this machine's clock says, right or wrong.
pub fn system_time() -> Millis {
    millis(UNIX_EPOCH.elapsed().unwrap_or_default())
}

fn uptime() -> Option<Uptime> {
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let elapsed = Duration::try_from(clock_gettime(ClockId::Monotonic)).ok()?;
    Some(Uptime { boot_id: boot_id.trim().into(), millis: millis(elapsed) })
}

/// Says so if `subject` has not counted its outage as the wall clock would have it.
pub fn log_outage(subject: &str, outage: Outage) {
    if outage.discrepancy() <= LOGGED_DISCREPANCY_MS || outage.witness == Witness::Majority {
        return;
    }
    let span = span_in_words(outage.by_the_clock.unsigned_abs());
    if outage.by_the_clock < 0 {
        tracing::warn!(
            "the system's clock has gone back by {span} since {subject} last ran. Expiry and delays go on from where they stopped"
        );
    } else if outage.witness == Witness::Uptime {
        let counted = span_in_words(outage.counted);
        tracing::warn!(
            "the system's clock says that {subject} was stopped for {span}, but the machine's uptime says {counted}. Expiry and delays count the {counted}"
        );
    } else {
        tracing::warn!(
            "the system's clock says that {subject} was stopped for {span}, and after a reboot a wrong clock would look the same. So that no message expires early, expiry and delays go on from where they stopped. A higher max_trusted_outage makes such outages count"
        );
    }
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
    of_cluster: ArcSwapOption<ClusterClock>,
}

struct ClusterClock {
    clock: Clock,
    is_agreed: bool,
    /// The last time that it leapt ahead: what it showed before, and after.
    leap: Option<(Millis, Millis)>,
}

impl WallClock {
    pub fn new() -> Self {
        Self { of_cluster: ArcSwapOption::empty() }
    }

    pub fn set(&self, WallTime { time, is_agreed }: WallTime) {
        let leap = self.of_cluster.load().as_deref().and_then(|old| {
            let before = old.clock.now();
            (time.saturating_sub(before) > LEAP_MS).then_some((before, time)).or(old.leap)
        });
        let clock = Clock::showing(time);
        self.of_cluster.store(Some(Arc::new(ClusterClock { clock, is_agreed, leap })));
    }

    pub fn now(&self) -> WallTime {
        match self.of_cluster.load().as_deref() {
            Some(cluster) => WallTime { time: cluster.clock.now(), is_agreed: cluster.is_agreed },
            None => WallTime { time: system_time(), is_agreed: false },
        }
    }

    pub fn evidence(&self) -> Evidence {
        let uptime = uptime();
        match self.of_cluster.load().as_deref() {
            Some(&ClusterClock { clock, is_agreed, leap }) => {
                Evidence { wall: clock.now(), is_agreed, leap, uptime }
            }
            None => Evidence { wall: system_time(), is_agreed: false, leap: None, uptime },
        }
    }
}
