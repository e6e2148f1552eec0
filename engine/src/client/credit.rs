//! Holding publishers back. A client publishes while it has credit, and has less of that while the
//! node's budget for publishes is spent. An alarm takes all credit away, so a blocked client goes on
//! acking like any other that has none.

use super::event::Event;
use super::shared::Shared;
use crate::budget::Share;
use crate::status::Alarms;

#[derive(Debug)]
pub struct Credit {
    /// How many bytes of publishes the client may have under way in this turn.
    bytes: usize,
    share: Share,
    alarms: Alarms,
    /// A publish waits for an alarm to end.
    is_blocked: bool,
}

/// The credit that takes nothing from the budget, so that a modest publisher never waits for others.
/// It exceeds what shards may leave unreported, or it might never come back.
fn free_bytes(Shared { limits, shards, .. }: &Shared) -> usize {
    let free = limits.unreported_credit_bytes() * shards.shard_count() + 1;
    free.min(limits.publish_credit_bytes)
}

impl Credit {
    pub fn new(shared: &Shared) -> Self {
        Self {
            bytes: shared.limits.publish_credit_bytes,
            share: Share::empty(&shared.context.publish_budget),
            alarms: Alarms::default(),
            is_blocked: false,
        }
    }

    #[inline]
    pub fn alarms(&self) -> Alarms {
        self.alarms
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    #[inline]
    pub fn is_left(&self, shared: &Shared) -> bool {
        shared.shards.credit_used() < self.bytes
    }

    pub fn renew(&mut self, shared: &Shared) {
        self.bytes = if self.alarms.reason().is_some() {
            0
        } else if shared.context.publish_budget.is_spent() {
            free_bytes(shared)
        } else {
            shared.limits.publish_credit_bytes
        };
    }

    /// Charges the node's budget for the credit that is in use. What exceeds the full credit is one
    /// message, which other budgets bound.
    pub fn charge(&mut self, shared: &Shared) {
        let used = shared.shards.credit_used().min(shared.limits.publish_credit_bytes);
        self.share.cover(used.saturating_sub(free_bytes(shared)));
    }

    pub fn set_alarms(&mut self, alarms: Alarms, shared: &mut Shared) {
        self.alarms = alarms;
        self.renew(shared);
        if alarms.reason().is_none() && std::mem::take(&mut self.is_blocked) {
            shared.events.push_back(Event::Unblocked);
        }
    }

    /// Notes that a publish waits for credit.
    pub fn wait(&mut self, shared: &mut Shared) {
        if let Some(reason) = self.alarms.reason()
            && !std::mem::replace(&mut self.is_blocked, true)
        {
            shared.events.push_back(Event::Blocked(reason));
        }
    }
}
