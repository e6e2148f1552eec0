//! Holding publishers back. A connection publishes while it has credit, and has less of that while
//! the node's budget for publishes is spent. An alarm takes all credit away, so a blocked connection
//! goes on handling acks like any other that has none.

use lebre_codec::method::{ConnectionBlocked, ConnectionUnblocked};

use super::{Connection, Phase, Shared};
use crate::status::Alarms;

impl Connection {
    #[inline]
    pub(super) fn has_credit(&self) -> bool {
        self.shared.links.credit_used() < self.credit_bytes
    }

    /// The credit that takes nothing from the budget, so that a modest publisher never waits for
    /// others. It exceeds what shards may leave unreported, or it might never come back.
    fn free_credit(&self) -> usize {
        let Shared { limits, links, .. } = &self.shared;
        let free = limits.unreported_credit_bytes() * links.shard_count() + 1;
        free.min(limits.publish_credit_bytes)
    }

    pub(super) fn renew_credit(&mut self) {
        self.credit_bytes = if self.alarms.reason().is_some() {
            0
        } else if self.shared.context.publish_budget.is_spent() {
            self.free_credit()
        } else {
            self.shared.limits.publish_credit_bytes
        };
    }

    /// What exceeds the full credit is one message, which other budgets bound.
    pub(super) fn charge_credit(&mut self) {
        let used = self.shared.links.credit_used().min(self.shared.limits.publish_credit_bytes);
        self.publish_share.cover(used.saturating_sub(self.free_credit()));
    }

    pub fn set_alarms(&mut self, alarms: Alarms) {
        self.alarms = alarms;
        self.renew_credit();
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
