//! Holding publishers back while an alarm is on. An alarm takes all credit away, so a blocked
//! connection goes on handling acks like any other that has none.

use lebre_codec::method::{ConnectionBlocked, ConnectionUnblocked};

use super::{Connection, Phase};
use crate::status::Alarms;

impl Connection {
    pub fn set_alarms(&mut self, alarms: Alarms) {
        self.alarms = alarms;
        self.credit_bytes = alarms.reason().map_or(self.shared.limits.publish_credit_bytes, |_| 0);
        if alarms.reason().is_none()
            && std::mem::take(&mut self.is_blocked)
            && self.understands_blocked
            && matches!(self.phase, Phase::Running(_))
        {
            ConnectionUnblocked {}.write(self.shared.output.frames(), 0);
        }
    }

    /// Whether it has a publish that waits for an alarm to end.
    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    #[cold]
    pub(super) fn await_credit(&mut self) {
        self.is_paused = true;
        if let Some(reason) = self.alarms.reason()
            && !std::mem::replace(&mut self.is_blocked, true)
            && self.understands_blocked
        {
            ConnectionBlocked { reason: reason.as_bytes() }.write(self.shared.output.frames(), 0);
        }
    }
}
