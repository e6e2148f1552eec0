//! The two kinds of time. The wall time is what people and other programs are told. Each shard's
//! own time, by which messages expire, only ever counts time that has passed.

use std::fs;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, UNIX_EPOCH};

use arc_swap::ArcSwapOption;
use lebre_engine::data::{Millis, Uptime};
use lebre_engine::shard::outage::{ClockReading, Corroboration, Outage};
use rustix::time::{ClockId, clock_gettime};

/// A shorter outage, or a smaller difference between two measures of it, is not logged.
const LOGGED_SPAN_MS: Millis = 10_000;

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

/// What this machine's clock says, right or wrong.
pub fn system_time() -> Millis {
    millis(UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub fn uptime() -> Option<Uptime> {
    static BOOT_ID: LazyLock<Option<String>> =
        LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").ok());
    let elapsed = Duration::try_from(clock_gettime(ClockId::Monotonic)).ok()?;
    Some(Uptime { boot_id: BOOT_ID.as_ref()?.trim().into(), millis: millis(elapsed) })
}

/// Logs an outage of `subject` that was measured by the wall clock alone, or that the wall clock
/// makes longer or shorter than it was counted.
pub fn log_outage(subject: &str, outage: Outage) {
    if outage.discrepancy() <= LOGGED_SPAN_MS {
        if outage.corroboration != Corroboration::Uptime && outage.counted > LOGGED_SPAN_MS {
            let span = span_in_words(outage.counted);
            tracing::info!(
                "by the system's clock, {subject} last stored its time {span} ago, before a reboot. Expiry and delays count that"
            );
        }
        return;
    }
    let span = span_in_words(outage.wall_clock_ms.unsigned_abs());
    if outage.wall_clock_ms < 0 {
        tracing::warn!(
            "the system's clock has gone back by {span} since {subject} last ran. Expiry and delays go on from where they stopped"
        );
    } else if outage.corroboration == Corroboration::Uptime {
        let counted = span_in_words(outage.counted);
        tracing::warn!(
            "the system's clock says that {subject} was stopped for {span}, but the uptime says {counted}. Expiry and delays count the {counted}"
        );
    } else {
        tracing::warn!(
            "the system's clock says that {subject} was stopped for {span}, and after a reboot a wrong clock would look the same. So that no message expires early, expiry and delays go on from where they stopped. A higher max_trusted_outage makes such outages count"
        );
    }
}

/// A span of time to the nearest second, such as "1day 2h 5s".
pub fn span_in_words(span: Millis) -> String {
    humantime::format_duration(Duration::from_secs(span.saturating_add(500) / 1000)).to_string()
}

/// A monotonic clock, which runs on from a given time, whatever the system's clock is set to.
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

    /// `None` if the time is too far off to wait for.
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
    /// The uptimes of the other nodes' machines, when `clock` started.
    uptimes: Vec<Uptime>,
}

impl WallClock {
    pub fn new() -> Self {
        Self { of_cluster: ArcSwapOption::empty() }
    }

    pub fn set(&self, WallTime { time, is_agreed }: WallTime, uptimes: Vec<Uptime>) {
        let clock = Clock::showing(time);
        self.of_cluster.store(Some(Arc::new(ClusterClock { clock, is_agreed, uptimes })));
    }

    pub fn now(&self) -> WallTime {
        match self.of_cluster.load().as_deref() {
            Some(cluster) => WallTime { time: cluster.clock.now(), is_agreed: cluster.is_agreed },
            None => WallTime { time: system_time(), is_agreed: false },
        }
    }

    pub fn reading(&self) -> ClockReading {
        let WallTime { time: wall, is_agreed } = self.now();
        let mut uptimes = Vec::from_iter(uptime());
        if let Some(cluster) = self.of_cluster.load().as_deref() {
            let age = millis(cluster.clock.started.elapsed());
            for other in &cluster.uptimes {
                if uptimes.iter().all(|known| known.boot_id != other.boot_id) {
                    uptimes.push(other.later_by(age));
                }
            }
        }
        ClockReading { wall, is_agreed, uptimes }
    }
}
