//! When each message of a paced run is due.

use std::time::{Duration, Instant};

use super::{Schedule, Workload};

/// Publishers take turns at even intervals, so a broker gains nothing from their coinciding.
#[derive(Clone, Copy)]
pub struct Timetable {
    started: Instant,
    publishers: u64,
    per_second: u32,
}

impl Timetable {
    /// Only a paced workload has a timetable.
    pub fn of(workload: &Workload, started: Instant) -> Option<Self> {
        let Schedule::Paced { per_second } = workload.schedule else { return None };
        Some(Self { started, publishers: workload.publishers.into(), per_second })
    }

    pub fn due(self, publisher: u16, sequence: u64) -> Instant {
        let turn = sequence * self.publishers + u64::from(publisher);
        self.started + Duration::from_secs(turn) / self.per_second
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_steady_publisher_has_500_turns_a_second_and_none_coincide() {
        let started = Instant::now();
        let timetable = Timetable::of(&Workload::named("steady").unwrap(), started).unwrap();
        let due_us = [(0, 0), (1, 0), (19, 0), (0, 1), (3, 500)].map(|(publisher, sequence)| {
            (timetable.due(publisher, sequence) - started).as_micros()
        });
        assert_eq!(due_us, [0, 100, 1900, 2000, 1_000_300]);
    }
}
