//! A shard follows the wall clock with its [`Timeline`], and stores its own time so that it can
//! continue from there after a restart.

use super::journal::JournalBuffer;
use super::{EpochFloor, OWN_QUEUE_ID};
use crate::data::{ClockRecord, Millis, QueueKey, State, Timeline, Uptime, Write};
use crate::shard::outage::{ClockReading, Outage, RECORD_INTERVAL_MS, difference};

/// Two clocks that are read one after the other differ by less than this.
const JITTER_MS: u64 = 20;
/// A change of the offset by more than this means that the wall clock has been set.
const STEP_MS: u64 = 1000;
/// An idle shard stores its time this often, so that idleness does not pass for an outage.
const IDLE_RECORD_INTERVAL_MS: Millis = 600_000;

#[derive(Debug, Default)]
pub struct Timekeeping {
    pub timeline: Timeline,
    /// `None` for a shard that has never been told the wall time.
    recorder: Option<Recorder>,
}

#[derive(Debug)]
struct Recorder {
    /// False for a shard whose queues end with their node's process, and so need no record.
    is_stored: bool,
    /// What the node last knew of the time, and the shard's time then.
    reading: (ClockReading, Millis),
    /// The time and the offset of the last record.
    recorded: (Millis, i64),
    is_outdated: bool,
}

/// The time with which a shard opens.
pub struct ClockStart {
    pub time: Millis,
    pub timekeeping: Timekeeping,
    /// `None` if the shard has never stored its time.
    pub outage: Option<Outage>,
}

impl ClockStart {
    pub fn of(states: &[(QueueKey, State)], now: ClockReading, max_trusted: Millis) -> Self {
        let record = states.iter().find_map(|(_, state)| match state {
            State::Clock(record) => Some(&**record),
            _ => None,
        });
        let outage = record.map(|record| Outage::since(record, &now, max_trusted));
        let resumed = record.zip(outage).map(|(old, gap)| old.time.saturating_add(gap.counted));
        let time = resumed.unwrap_or(now.wall).max(EpochFloor::of(states).time);
        let timeline = record.map(|record| record.timeline.clone()).unwrap_or_default();
        let known = record.map(|record| ClockReading {
            uptimes: record.uptimes.clone(),
            is_agreed: record.is_agreed,
            wall: 0,
        });
        let recorder = Recorder {
            is_stored: true,
            is_outdated: known.is_none(),
            reading: (known.unwrap_or_default(), time),
            recorded: (record.map_or(0, |record| record.time), timeline.offset),
        };
        let mut timekeeping = Timekeeping { timeline, recorder: Some(recorder) };
        timekeeping.observe(time, now.wall);
        timekeeping.learn(time, now);
        Self { time, timekeeping, outage }
    }

    /// For a shard whose queues end with this process.
    pub fn unstored(wall: Millis) -> Self {
        let recorder = Recorder {
            is_stored: false,
            reading: Default::default(),
            recorded: (0, 0),
            is_outdated: false,
        };
        let timekeeping = Timekeeping { timeline: Timeline::default(), recorder: Some(recorder) };
        Self { time: wall, timekeeping, outage: None }
    }
}

impl Timekeeping {
    pub(crate) fn observe(&mut self, now: Millis, wall: Millis) {
        let offset = difference(wall, now);
        let change = offset.abs_diff(self.timeline.offset);
        if change > STEP_MS {
            self.timeline.step(now, offset);
        } else if change > JITTER_MS {
            self.timeline.offset = offset;
        }
    }

    /// Takes a new reading of the clocks. A machine that is new in it is recorded at once, since
    /// its uptime can confirm an outage.
    pub(crate) fn learn(&mut self, now: Millis, reading: ClockReading) {
        let Some(recorder) = self.recorder.as_mut().filter(|recorder| recorder.is_stored) else {
            return;
        };
        let (known, _) = &recorder.reading;
        let is_new = |new: &Uptime| known.uptimes.iter().all(|old| old.boot_id != new.boot_id);
        recorder.is_outdated |=
            reading.uptimes.iter().any(is_new) || reading.is_agreed != known.is_agreed;
        recorder.reading = (reading, now);
    }

    /// Adds a record to the open batch, if one is due.
    pub(super) fn collect(&mut self, shard: u16, now: Millis, journal: &mut JournalBuffer) {
        let Some(recorder) = &mut self.recorder else { return };
        let (recorded_at, recorded_offset) = recorder.recorded;
        let has_stepped = recorded_offset.abs_diff(self.timeline.offset) > STEP_MS;
        let interval =
            if journal.has_writes() { RECORD_INTERVAL_MS } else { IDLE_RECORD_INTERVAL_MS };
        if !recorder.is_outdated && !has_stepped && now.saturating_sub(recorded_at) < interval {
            return;
        }
        recorder.recorded = (now, self.timeline.offset);
        recorder.is_outdated = false;
        let mut writes = vec![Write::Time(now)];
        if recorder.is_stored {
            let (ClockReading { is_agreed, uptimes, .. }, known_at) = &recorder.reading;
            let age = now.saturating_sub(*known_at);
            let record = ClockRecord {
                time: now,
                timeline: self.timeline.clone(),
                is_agreed: *is_agreed,
                uptimes: uptimes.iter().map(|uptime| uptime.later_by(age)).collect(),
            };
            writes.push(Write::PutState(State::Clock(record.into())));
        }
        // If a power cut undid the record of a step, the step would count as part of the outage.
        let must_sync = has_stepped && recorder.is_stored;
        journal.add(QueueKey { shard, id: OWN_QUEUE_ID }, writes, must_sync);
    }
}
