//! How a shard's time relates to the wall clock.
//!
//! Messages are stamped, and expire, by their shard's time. That only counts time which has passed,
//! so it diverges from the wall clock whenever the clock is set.

use serde::{Deserialize, Serialize};

use crate::data::Millis;

/// Beyond this many steps of the clock, the oldest are forgotten.
const MAX_STEPS: usize = 64;

/// Turns a shard's time into what the wall clock showed then, and back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeline {
    /// How far the wall clock is ahead of the shard's time.
    pub offset: i64,
    /// The offsets before this one, oldest first, each with the shard's time when it ended.
    earlier: Vec<(Millis, i64)>,
}

/// What a shard stores so that its time can go on after a restart, or on another node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClockRecord {
    pub time: Millis,
    pub timeline: Timeline,
    /// The clocks of a majority of a cluster's nodes showed the wall time.
    pub is_agreed: bool,
    /// The uptimes at `time`, of the writer's machine and of the others in its cluster.
    pub uptimes: Vec<Uptime>,
}

/// How long a machine has run since it last started. Setting its clock does not change that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Uptime {
    pub boot_id: String,
    pub millis: Millis,
}

impl Uptime {
    #[must_use]
    pub fn later_by(&self, span: Millis) -> Self {
        Self { boot_id: self.boot_id.clone(), millis: self.millis.saturating_add(span) }
    }
}

impl Timeline {
    /// Notes that the wall clock was set at the shard's `time`, and has had `offset` since.
    pub(crate) fn step(&mut self, time: Millis, offset: i64) {
        self.earlier.push((time, self.offset));
        self.offset = offset;
        if self.earlier.len() > MAX_STEPS {
            self.earlier.remove(0);
        }
    }

    /// Each span's end and offset. A clock that was ahead of today's is taken to have been wrong,
    /// so that nothing seems to have arrived in the future.
    fn spans(&self) -> impl Iterator<Item = (Millis, i64)> {
        let earlier = self.earlier.iter().map(|&(end, offset)| (end, offset.min(self.offset)));
        earlier.chain([(Millis::MAX, self.offset)])
    }

    pub fn wall_time(&self, time: Millis) -> Millis {
        let span = self.spans().find(|(end, _)| time < *end);
        time.saturating_add_signed(span.map_or(self.offset, |(_, offset)| offset))
    }

    /// The earliest time of the shard whose wall time is `wall` or later.
    pub(crate) fn shard_time(&self, wall: Millis) -> Millis {
        let mut start = 0;
        for (end, offset) in self.spans() {
            let time = wall.saturating_sub_signed(offset).max(start);
            if time < end {
                return time;
            }
            start = end;
        }
        Millis::MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn earlier_times_keep_their_wall_time_after_a_step_forwards() {
        let mut timeline = Timeline::default();
        timeline.step(100, 5000);
        assert_eq!([99, 100].map(|time| timeline.wall_time(time)), [99, 5100]);
        assert_eq!([99, 3000, 5101].map(|wall| timeline.shard_time(wall)), [99, 100, 101]);
    }

    #[test]
    fn a_clock_that_was_fast_for_a_while_leaves_no_time_in_the_future() {
        let mut timeline = Timeline::default();
        timeline.step(100, 5000);
        timeline.step(200, 30);
        assert_eq!([50, 150, 250].map(|time| timeline.wall_time(time)), [50, 180, 280]);
        assert_eq!([50, 180, 280].map(|wall| timeline.shard_time(wall)), [50, 150, 250]);
    }
}
