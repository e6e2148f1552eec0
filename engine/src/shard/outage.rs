//! How much time a shard counts for the period in which it was not running.
//!
//! Counting too much expires messages that should live, while counting too little only keeps them
//! longer. So an outage counts only as far as something besides one machine's wall clock confirms
//! it.

use crate::data::{ClockRecord, Millis, Uptime};

/// A shard stores its time with the first write that comes this long after it last did so.
pub(crate) const RECORD_INTERVAL_MS: Millis = 1000;

/// What a node knows of the time at one moment.
#[derive(Clone, Debug, Default)]
pub struct ClockReading {
    pub wall: Millis,
    /// The clocks of a majority of a cluster's nodes show `wall`.
    pub is_agreed: bool,
    /// The uptimes of this machine, and of the reachable machines of its cluster.
    pub uptimes: Vec<Uptime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outage {
    /// The outage's length by the wall clock, which is negative if the clock has been set back.
    pub wall_clock_ms: i64,
    pub counted: Millis,
    pub corroboration: Corroboration,
}

/// What confirms the length of an outage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Corroboration {
    /// A machine has kept running, so its uptime measures the outage.
    Uptime,
    /// The clocks of a majority agreed before the outage, and agree now.
    Majority,
    None,
}

impl Outage {
    /// If nothing confirms the outage, the wall clock is believed only about one that is shorter
    /// than `max_trusted`.
    pub(crate) fn since(record: &ClockRecord, now: &ClockReading, max_trusted: Millis) -> Self {
        let then = record.time.saturating_add_signed(record.timeline.offset);
        let apparent = now.wall.saturating_sub(then);
        let elapsed = |now: &Uptime| {
            let then = record.uptimes.iter().find(|then| then.boot_id == now.boot_id)?;
            now.millis.checked_sub(then.millis)
        };
        let (counted, corroboration) = match now.uptimes.iter().filter_map(elapsed).min() {
            // Copies of a running virtual machine share a boot id, so the wall clock bounds the
            // outage too.
            Some(elapsed) => (elapsed.min(apparent.max(RECORD_INTERVAL_MS)), Corroboration::Uptime),
            None if record.is_agreed && now.is_agreed => (apparent, Corroboration::Majority),
            None if apparent < max_trusted => {
                (apparent.max(RECORD_INTERVAL_MS), Corroboration::None)
            }
            None => (RECORD_INTERVAL_MS, Corroboration::None),
        };
        Self { wall_clock_ms: difference(now.wall, then), counted, corroboration }
    }

    /// How far the wall clock is from what was counted.
    pub fn discrepancy(self) -> Millis {
        self.wall_clock_ms.abs_diff(difference(self.counted, 0))
    }
}

pub(crate) fn difference(later: Millis, earlier: Millis) -> i64 {
    later.checked_signed_diff(earlier).unwrap_or(if later > earlier { i64::MAX } else { i64::MIN })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Millis = 3_600_000;
    const THEN: Millis = 1000 * HOUR;

    fn uptime(boot_id: &str, millis: Millis) -> Uptime {
        Uptime { boot_id: boot_id.into(), millis }
    }

    fn counted(is_agreed: [bool; 2], wall: Millis, uptimes: Vec<Uptime>) -> Millis {
        let record = ClockRecord {
            time: THEN,
            is_agreed: is_agreed[0],
            uptimes: vec![uptime("a", 500), uptime("b", 9000)],
            ..ClockRecord::default()
        };
        Outage::since(&record, &ClockReading { wall, is_agreed: is_agreed[1], uptimes }, HOUR)
            .counted
    }

    #[test]
    fn any_machine_that_has_kept_running_says_how_long_it_was() {
        let at =
            |wall, millis| counted([true; 2], wall, vec![uptime("new", 7), uptime("a", millis)]);
        assert_eq!(at(THEN + 24 * HOUR, 500 + 24 * HOUR), 24 * HOUR);
        assert_eq!(at(THEN + 24 * HOUR, 5500), 5000);
        assert_eq!(at(THEN - HOUR, 510), 10);
    }

    #[test]
    fn after_a_reboot_a_long_outage_counts_only_between_two_majorities() {
        let at = |is_agreed, wall| counted(is_agreed, wall, vec![uptime("new", 900)]);
        assert_eq!(at([true; 2], THEN + 24 * HOUR), 24 * HOUR);
        for is_agreed in [[false; 2], [false, true], [true, false]] {
            assert_eq!(at(is_agreed, THEN + HOUR - 1), HOUR - 1);
            assert_eq!(at(is_agreed, THEN + HOUR), RECORD_INTERVAL_MS);
            assert_eq!(at(is_agreed, THEN - HOUR), RECORD_INTERVAL_MS);
        }
    }
}
