//! A client that has stopped reading keeps what waits for it, unless that memory is needed.

use std::time::{Duration, Instant};

use bytes::Buf;

use super::{Connection, Output, Phase};

/// While other consumers wait for the room.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// Under the alarm, a consumer that is only busy with a message is part of the cure.
const ALARM_PATIENCE: Duration = Duration::from_mins(1);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Deafness {
    since: Instant,
    sent_bytes: u64,
    checked_at: Instant,
}

impl Connection {
    /// Less is not worth a client's connection.
    fn holds_much_output(&self) -> bool {
        self.shared.output.remaining() > self.shared.limits.delivery_window_bytes / 2
            && matches!(self.phase, Phase::Running(_))
    }

    /// To be called now and then while memory is short.
    pub(super) fn check_reading(&mut self, patience: Duration, now: Instant) {
        let (before, sent_bytes) = (self.deafness.take(), self.shared.output.sent_bytes());
        if !self.holds_much_output() {
            return;
        }
        let since = before.filter(|it| it.sent_bytes == sent_bytes).map_or(now, |it| it.since);
        if now < since + patience {
            self.deafness = Some(Deafness { since, sent_bytes, checked_at: now }.into());
        } else {
            self.abandon("it has stopped reading, and the memory that its messages take is needed");
            self.shared.output = Output::default();
        }
    }

    pub(super) fn next_reading_check(&self) -> Option<Instant> {
        let deafness = self.deafness.as_ref().filter(|_| self.alarms.memory)?;
        Some(deafness.checked_at + CHECK_INTERVAL)
    }

    pub(super) fn watch_reading(&mut self, now: Instant) {
        if self.alarms.memory && self.next_reading_check().is_none_or(|due| due <= now) {
            self.check_reading(ALARM_PATIENCE, now);
        }
    }
}
