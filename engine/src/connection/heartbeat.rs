//! Heartbeats, by ticks of half the interval, so that traffic never has to move a timer.

use std::time::{Duration, Instant};

/// With the tick that saw the last traffic, this makes three intervals.
const MAX_SILENT_TICKS: u32 = 5;

#[derive(Debug)]
pub struct Heartbeat {
    period: Duration,
    pub next_tick: Instant,
    pub has_heard: bool,
    /// What the socket had taken by the last tick.
    pub sent_bytes: u64,
    silent_ticks: u32,
}

impl Heartbeat {
    pub fn new(interval_seconds: u16, now: Instant) -> Option<Self> {
        let period = Duration::from_secs(interval_seconds.into()) / 2;
        (interval_seconds > 0).then(|| Self {
            period,
            next_tick: now + period,
            has_heard: true,
            sent_bytes: 0,
            silent_ticks: 0,
        })
    }

    /// Returns whether the peer still counts as alive.
    pub fn tick(&mut self, now: Instant) -> bool {
        self.next_tick = now + self.period;
        self.silent_ticks = if self.has_heard { 0 } else { self.silent_ticks + 1 };
        self.has_heard = false;
        self.silent_ticks < MAX_SILENT_TICKS
    }
}
