//! Heartbeats, by ticks of half the interval, so that traffic never has to move a timer.

use std::time::{Duration, Instant};

/// With the tick that saw the last traffic, this makes three intervals.
const MAX_SILENT_TICKS: u32 = 5;

#[derive(Debug)]
pub struct Heartbeat {
    period: Duration,
    next_tick: Instant,
    has_heard: bool,
    /// What the socket had taken by the last tick.
    sent_bytes: u64,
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

    pub fn next_tick(&self) -> Instant {
        self.next_tick
    }

    pub fn heard(&mut self) {
        self.has_heard = true;
    }

    /// Returns whether the application still counts as alive. `sent_bytes` is what the socket has taken so far.
    pub fn tick(
        &mut self,
        is_paused: bool,
        is_output_full: bool,
        sent_bytes: u64,
        now: Instant,
    ) -> bool {
        let has_sent = std::mem::replace(&mut self.sent_bytes, sent_bytes) != sent_bytes;
        // While the broker does not read, silence means nothing, unless the application does not read either.
        let is_excused = is_paused && (has_sent || !is_output_full);
        let is_alive = std::mem::take(&mut self.has_heard) || is_excused;
        self.silent_ticks = if is_alive { 0 } else { self.silent_ticks + 1 };
        self.next_tick = now + self.period;
        self.silent_ticks < MAX_SILENT_TICKS
    }
}
