//! Rates and short history. Current counts are not kept here: each request asks the broker for them.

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

/// The most changes to keep, at 16 bytes each. Beyond this, history gets shorter.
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

/// The lock is taken for one subject at a time, so that a round of samples does not hold up
/// requests.
pub struct History(RwLock<Archive>);

struct Archive {
    /// Each subject's series, and the range of ticks in which the subject has been reported.
    series: HashMap<Subject, (Series, RangeInclusive<Tick>)>,
    rounds: Option<Rounds>,
    max_changes: usize,
    /// How far back history goes, for every subject but the nodes and their sum.
    max_age: Tick,
}

/// The ticks of complete rounds of samples.
#[derive(Clone, Copy)]
struct Rounds {
    first: Tick,
    previous: Tick,
    last: Tick,
}

#[derive(Clone, Copy)]
pub struct Period {
    end: Tick,
    ticks: Tick,
}

impl Period {
    pub(crate) fn seconds(self) -> u32 {
        self.ticks * TICK_SECONDS
    }
}

impl History {
    fn new(max_changes: usize) -> Self {
        let series = HashMap::default();
        Self(RwLock::new(Archive { series, rounds: None, max_changes, max_age: DAY }))
    }

    fn read(&self) -> RwLockReadGuard<'_, Archive> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Archive> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the period of the last `seconds`, shortened to what is known.
    pub(crate) fn period(&self, seconds: u32) -> Option<Period> {
        let archive = self.read();
        let wanted = seconds / TICK_SECONDS;
        let rounds = archive.rounds?;
        let ticks = wanted.min(rounds.last - rounds.first).min(archive.max_age);
        Some(Period { end: rounds.last, ticks })
    }

    /// Returns a metric's values at the start, in the middle and at the end of a period.
    pub(crate) fn values_over(
        &self,
        subject: &Subject,
        metric: Metric,
        over: Period,
    ) -> Option<[u64; 3]> {
        let archive = self.read();
        let subjects = std::slice::from_ref(subject);
        let before_end = |ticks| archive.value_at(subjects, metric, over.end - ticks);
        Some([before_end(over.ticks)?, before_end(over.ticks / 2)?, before_end(0)?])
    }

    /// Records a subject's readings. Call it once for each subject in a round, with a later tick
    /// than the round before.
    fn record(&self, now: Tick, subject: Subject, readings: impl IntoIterator<Item = Reading>) {
        let mut archive = self.write();
        let mut retention = archive.retention(&subject, now);
        // One more tick is kept, because the archive's `max_age` may grow by one when the round
        // ends.
        retention.max_age += 1;
        let known = archive.series.remove(&subject).map(|(series, ticks)| (series, *ticks.start()));
        let (mut series, first) = known.unwrap_or_default();
        series.record(readings, retention);
        if series.len() > 0 {
            archive.series.insert(subject, (series, first..=now));
        }
    }

    /// Marks a subject's past as unknown. Otherwise it would count as all zeros.
    fn begin_anew(&self, now: Tick, subject: Subject) {
        self.write().series.insert(subject, (Series::default(), now..=now));
    }

    /// Forgets the subjects that the round did not report.
    fn finish_round(&self, now: Tick) {
        let mut archive = self.write();
        archive.series.retain(|_, (_, reported)| *reported.end() == now);
        let room = 2 * archive.series.len();
        archive.series.shrink_to(room);
        let (first, previous) =
            archive.rounds.map_or((now, now), |rounds| (rounds.first, rounds.last));
        archive.rounds = Some(Rounds { first, previous, last: now });

        let changes: usize = archive.series.values().map(|(series, _)| series.len()).sum();
        // The age grows back no faster than time passes, so it never covers ticks that were
        // dropped.
        archive.max_age = if changes > archive.max_changes {
            (archive.max_age.min(HOUR) / 4).max(2)
        } else {
            (archive.max_age + 1).min(DAY)
        };
    }
}

impl Archive {
    fn retention(&self, subject: &Subject, now: Tick) -> Retention {
        let max_age = match subject {
            Subject::Broker | Subject::Node(_) => DAY,
            Subject::Vhost(_) => self.max_age,
            _ => self.max_age.min(HOUR),
        };
        Retention { now, max_age }
    }

    /// Returns the sum over `subjects` at a tick, or `None` if that tick is not known.
    fn value_at(&self, subjects: &[Subject], metric: Metric, tick: Tick) -> Option<u64> {
        let Rounds { first, last, .. } = self.rounds.filter(|rounds| tick >= rounds.first)?;
        let value = |subject| {
            let kept =
                self.retention(subject, last).latest_kept(tick).filter(|kept| *kept >= first)?;
            let Some((series, ticks)) = self.series.get(subject) else { return Some(0) };
            (kept >= *ticks.start()).then(|| series.value_at(metric, kept))
        };
        subjects.iter().map(value).sum()
    }

    /// Returns the change per second between the last two rounds.
    fn rate(&self, subjects: &[Subject], metric: Metric) -> f64 {
        let sample = |tick| Some((tick, self.value_at(subjects, metric, tick)?));
        let ends = self.rounds.and_then(|rounds| sample(rounds.previous).zip(sample(rounds.last)));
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
