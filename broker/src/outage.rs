//! How much time a shard counts for the while that it was not running.
//!
//! To count too much expires messages that should live. To count too little only keeps them longer.
//! So an outage counts only as far as something besides one machine's wall clock bears it out.

use lebre_store::{ClockRecord, Millis, Uptime};

/// A shard stores its time with any write that comes this long after it last did.
pub const RECORD_INTERVAL_MS: Millis = 1000;

/// What a node knows of the time.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub wall: Millis,
    /// The clocks of a majority of a cluster's nodes show `wall`.
    pub is_agreed: bool,
    /// The last time that a cluster's wall time leapt ahead: what it was before, and after.
    pub leap: Option<(Millis, Millis)>,
    pub uptime: Option<Uptime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outage {
    /// What the wall clock makes of it. That is negative if the clock has been set back.
    pub by_the_clock: i64,
    pub counted: Millis,
    pub witness: Witness,
}

/// What bears an outage out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Witness {
    Majority,
    /// The machine has not been restarted meanwhile.
    Uptime,
    None,
}

impl Outage {
    /// With no witness, the clock is believed about an outage that is shorter than `max_trusted`.
    pub fn since(record: &ClockRecord, now: &Evidence, max_trusted: Millis) -> Self {
        let then = record.time.saturating_add_signed(record.timeline.offset);
        let apparent = now.wall.saturating_sub(then);
        let uptimes = record.uptime.as_ref().zip(now.uptime.as_ref());
        let elapsed = uptimes
            .filter(|(then, now)| then.boot_id == now.boot_id)
            .and_then(|(then, now)| now.millis.checked_sub(then.millis));
        let (counted, witness) = match elapsed {
            _ if now.is_agreed => {
                // A leader whose clock is the last to be set gives up its shards as the cluster's
                // time leaps, and may not have stored the leap.
                let missed = now.leap.filter(|&(before, after)| then < before.midpoint(after));
                let leap = missed.map_or(0, |(before, after)| after.saturating_sub(before));
                (apparent.saturating_sub(leap), Witness::Majority)
            }
            // Copies of a running virtual machine share a boot id, so the clock bounds it too.
            Some(elapsed) => (elapsed.min(apparent.max(RECORD_INTERVAL_MS)), Witness::Uptime),
            None if apparent < max_trusted => (apparent.max(RECORD_INTERVAL_MS), Witness::None),
            None => (RECORD_INTERVAL_MS, Witness::None),
        };
        Self { by_the_clock: difference(now.wall, then), counted, witness }
    }

    /// How far the wall clock is from what was counted.
    pub fn discrepancy(self) -> Millis {
        self.by_the_clock.abs_diff(difference(self.counted, 0))
    }
}

pub fn difference(later: Millis, earlier: Millis) -> i64 {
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

    fn counted(now: &Evidence) -> Millis {
        let record =
            ClockRecord { time: THEN, uptime: Some(uptime("first", 500)), ..Default::default() };
        Outage::since(&record, now, HOUR).counted
    }

    #[test]
    fn within_one_boot_the_uptime_says_how_long_it_was() {
        let at = |wall, millis| Evidence {
            wall,
            uptime: Some(uptime("first", millis)),
            ..Evidence::default()
        };
        assert_eq!(counted(&at(THEN + 24 * HOUR, 500 + 24 * HOUR)), 24 * HOUR);
        assert_eq!(counted(&at(THEN + 24 * HOUR, 5500)), 5000);
        assert_eq!(counted(&at(THEN - HOUR, 510)), 10);
    }

    #[test]
    fn after_a_reboot_only_a_short_outage_counts() {
        let at =
            |wall| Evidence { wall, uptime: Some(uptime("second", 900)), ..Evidence::default() };
        assert_eq!(counted(&at(THEN + HOUR - 1)), HOUR - 1);
        assert_eq!(counted(&at(THEN + HOUR)), RECORD_INTERVAL_MS);
        assert_eq!(counted(&at(THEN - HOUR)), RECORD_INTERVAL_MS);
    }

    #[test]
    fn a_majority_is_believed_except_for_a_leap_that_the_record_has_missed() {
        let at = |wall, leap| Evidence { wall, is_agreed: true, leap, uptime: None };
        assert_eq!(counted(&at(THEN + 24 * HOUR, None)), 24 * HOUR);
        assert_eq!(counted(&at(THEN + 2 * HOUR + 70, Some((THEN + 5, THEN + 5 + 2 * HOUR)))), 70);
        assert_eq!(counted(&at(THEN + 70, Some((THEN - 2 * HOUR, THEN - 5)))), 70);
    }
}
