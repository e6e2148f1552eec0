//! Rates and short history. Counts never come from here: they are asked of the broker each time.

mod continuity;
mod sampler;
mod series;
#[cfg(test)]
mod tests;
mod trends;

use std::ops::RangeInclusive;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use foldhash::HashMap;
use lebre_engine::catalog::{Name, VhostId};
use lebre_engine::data::QueueKey;
use lebre_engine::ids::SessionId;

pub use self::sampler::start;
use self::series::{DAY, HOUR, Retention, Series, TICK_SECONDS, Tick};
pub use self::trends::Trends;
use super::metric::{Metric, Reading};

/// 16 bytes each. With more than this, history gets shorter.
const MAX_CHANGES: usize = 2_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// All nodes together.
    Broker,
    Node(Name),
    Vhost(VhostId),
    Exchange(VhostId, Name),
    Queue(QueueKey),
    Connection(SessionId),
    Channel(SessionId, u16),
}

/// The lock is taken for one subject at a time, so that a round of samples holds nobody up.
pub struct History(RwLock<Archive>);

struct Archive {
    /// With the ticks at which each has been reported.
    series: HashMap<Subject, (Series, RangeInclusive<Tick>)>,
    rounds: Option<Rounds>,
    max_changes: usize,
    /// How far back the history of all but the nodes goes.
    horizon: Tick,
}

/// The ticks of complete rounds of samples.
#[derive(Clone, Copy)]
struct Rounds {
    first: Tick,
    previous: Tick,
    last: Tick,
}

#[derive(Clone, Copy)]
pub struct Stretch {
    end: Tick,
    ticks: Tick,
}

impl Stretch {
    pub fn seconds(self) -> u32 {
        self.ticks * TICK_SECONDS
    }
}

impl History {
    fn new(max_changes: usize) -> Self {
        let series = HashMap::default();
        Self(RwLock::new(Archive { series, rounds: None, max_changes, horizon: DAY }))
    }

    fn read(&self) -> RwLockReadGuard<'_, Archive> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Archive> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// The last so many seconds, or as many of them as are known.
    pub fn stretch(&self, seconds: u32) -> Option<Stretch> {
        let archive = self.read();
        let wanted = seconds / TICK_SECONDS;
        let rounds = archive.rounds?;
        let ticks = wanted.min(rounds.last - rounds.first).min(archive.horizon);
        Some(Stretch { end: rounds.last, ticks })
    }

    /// At its start, in its middle and at its end.
    pub fn course(&self, subject: &Subject, metric: Metric, over: Stretch) -> Option<[u64; 3]> {
        let archive = self.read();
        let subjects = std::slice::from_ref(subject);
        let before_end = |ticks| archive.value_at(subjects, metric, over.end - ticks);
        Some([before_end(over.ticks)?, before_end(over.ticks / 2)?, before_end(0)?])
    }

    /// Once for each subject in a round, whose tick is later than that of the round before.
    fn record(&self, now: Tick, subject: Subject, readings: impl IntoIterator<Item = Reading>) {
        let mut archive = self.write();
        let mut retention = archive.retention(&subject, now);
        // The horizon may grow when the round ends.
        retention.max_age += 1;
        let known = archive.series.remove(&subject).map(|(series, ticks)| (series, *ticks.start()));
        let (mut series, first) = known.unwrap_or_default();
        series.record(readings, retention);
        if series.len() > 0 {
            archive.series.insert(subject, (series, first..=now));
        }
    }

    /// Says that what is about to be recorded has a past that is unknown, and not all zeros.
    fn begin_anew(&self, now: Tick, subject: Subject) {
        self.write().series.insert(subject, (Series::default(), now..=now));
    }

    /// Forgets the subjects that the round did not report.
    fn finish_round(&self, now: Tick) {
        let mut archive = self.write();
        archive.series.retain(|_, (_, reported)| *reported.end() == now);
        let room = 2 * archive.series.len();
        archive.series.shrink_to(room);
        let (first, previous) = archive.rounds.map_or((now, now), |it| (it.first, it.last));
        archive.rounds = Some(Rounds { first, previous, last: now });

        let changes: usize = archive.series.values().map(|(series, _)| series.len()).sum();
        // It grows back no faster than time passes, so it never claims what was dropped.
        archive.horizon = if changes > archive.max_changes {
            (archive.horizon.min(HOUR) / 4).max(2)
        } else {
            (archive.horizon + 1).min(DAY)
        };
    }
}

impl Archive {
    fn retention(&self, subject: &Subject, now: Tick) -> Retention {
        let max_age = match subject {
            Subject::Broker | Subject::Node(_) => DAY,
            Subject::Vhost(_) => self.horizon,
            _ => self.horizon.min(HOUR),
        };
        Retention { now, max_age }
    }

    /// The sum over `subjects`, unless that tick is no longer known, or never was.
    fn value_at(&self, subjects: &[Subject], metric: Metric, tick: Tick) -> Option<u64> {
        let Rounds { first, last, .. } = self.rounds.filter(|rounds| tick >= rounds.first)?;
        let value = |subject| {
            let kept = self.retention(subject, last).latest_kept(tick).filter(|it| *it >= first)?;
            let Some((series, ticks)) = self.series.get(subject) else { return Some(0) };
            (kept >= *ticks.start()).then(|| series.value_at(metric, kept))
        };
        subjects.iter().map(value).sum()
    }

    /// Per second, between the last two rounds.
    fn rate(&self, subjects: &[Subject], metric: Metric) -> f64 {
        let sample = |tick| Some((tick, self.value_at(subjects, metric, tick)?));
        let ends = self.rounds.and_then(|it| sample(it.previous).zip(sample(it.last)));
        ends.map_or(0.0, |(from, to)| slope(metric, from, to))
    }
}

#[expect(clippy::cast_precision_loss, reason = "a rate need not be exact")]
fn slope(metric: Metric, from: (Tick, u64), to: (Tick, u64)) -> f64 {
    let rise = to.1.wrapping_sub(from.1).cast_signed();
    // A counter falls when a channel's number or an exchange's name is used again, and when a
    // queue gets a new leader.
    if to.0 == from.0 || (rise < 0 && metric.family().only_rises()) {
        return 0.0;
    }
    rise as f64 / (f64::from(to.0 - from.0) * f64::from(TICK_SECONDS))
}
