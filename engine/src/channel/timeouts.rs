//! Consumers that do not ack in time.

use std::time::{Duration, Instant};

use super::Channel;
use super::unacked::Span;
use crate::connection::Shared;
use crate::data::Millis;
use crate::error::Error;

/// When a delivery must have been settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AckDeadline {
    at: Instant,
    timeout_ms: Millis,
}

impl Channel {
    /// Records deliveries as unacked.
    pub(super) fn await_acks(
        &mut self,
        mut span: Span,
        timeout_ms: Option<Millis>,
        now: Instant,
        shared: &mut Shared,
    ) {
        span.deadline = timeout_ms.and_then(|timeout_ms| {
            Some(AckDeadline {
                at: now.checked_add(Duration::from_millis(timeout_ms))?,
                timeout_ms,
            })
        });
        if let Some(deadline) = span.deadline {
            shared.check_acks_by(deadline.at);
        }
        self.unacked.insert(span);
    }

    /// Fails if an ack is overdue. Otherwise it asks to be checked again when one will be.
    pub fn check_acks(&self, now: Instant, shared: &mut Shared) -> Result<(), Error> {
        let pending = self.unacked.spans().chain(self.uncommitted_settlements());
        match pending.filter_map(|span| span.deadline).min_by_key(|deadline| deadline.at) {
            Some(AckDeadline { at, timeout_ms }) if at <= now => {
                Err(Error::precondition(format_args!(
                    "delivery acknowledgement on channel {} timed out. Timeout value used: {timeout_ms} \
                 ms. This timeout value can be configured, see consumers doc guide to learn more",
                    self.id.number
                )))
            }
            Some(AckDeadline { at, .. }) => {
                shared.check_acks_by(at);
                Ok(())
            }
            None => Ok(()),
        }
    }
}

impl Shared {
    fn check_acks_by(&mut self, time: Instant) {
        self.next_ack_check = Some(self.next_ack_check.map_or(time, |earlier| earlier.min(time)));
    }
}
