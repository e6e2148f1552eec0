//! Ack, nack, reject and recover.

use lebre_codec::Method;
use lebre_codec::method::BasicRecoverOk;

use super::unacked::Span;
use super::{Channel, Mode, Step};
use crate::connection::Shared;
use crate::error::Error;
use crate::ids::ConsumerId;
use crate::rpc::{Outcome, Settlement};
use crate::status::Counter;

/// The tag, `multiple` and verdict of a method that settles.
pub fn settlement(method: &Method<'_>) -> Option<(u64, bool, Outcome)> {
    let outcome =
        |requeue, failed| if requeue { Outcome::Return { failed } } else { Outcome::Discard };
    match method {
        Method::BasicAck(ack) => Some((ack.delivery_tag, ack.multiple, Outcome::Ack)),
        Method::BasicNack(nack) => {
            Some((nack.delivery_tag, nack.multiple, outcome(nack.requeue, false)))
        }
        Method::BasicReject(reject) => {
            Some((reject.delivery_tag, false, outcome(reject.requeue, true)))
        }
        _ => None,
    }
}

impl Channel {
    pub fn has_unacked(&self) -> bool {
        !self.unacked.is_empty()
    }

    /// Changes nothing if it fails.
    #[inline]
    pub(super) fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
        shared: &mut Shared,
    ) -> Result<(), Error> {
        let (last, end) = if multiple && tag == 0 {
            (None, u64::MAX)
        } else {
            let unknown = || Error::precondition(format_args!("unknown delivery tag {tag}"));
            (Some(self.unacked.take_one(tag).ok_or_else(unknown)?), tag)
        };
        while multiple && let Some(span) = self.unacked.take_oldest(end) {
            self.settle_span(span, outcome, shared);
        }
        if let Some(span) = last {
            self.settle_span(span, outcome, shared);
        }
        Ok(())
    }

    #[inline]
    fn settle_span(&mut self, span: Span, outcome: Outcome, shared: &mut Shared) {
        match &mut self.mode {
            Mode::Transaction(transaction) => transaction.settlements.push((span, outcome)),
            _ => self.apply_settlement(span, outcome, shared),
        }
    }

    #[inline]
    pub(super) fn apply_settlement(&mut self, span: Span, outcome: Outcome, shared: &mut Shared) {
        self.meter.counters[Counter::Ack] += if outcome == Outcome::Ack { span.count } else { 0 };
        let channel = self.id;
        let consumer = span.consumer.map(|serial| ConsumerId { channel, serial });
        let messages = span.first_seq..span.first_seq + span.count;
        shared.links.settle(span.queue, Settlement { channel, consumer, messages, outcome });
        if consumer.is_some() {
            self.free_prefetch(span.count, shared);
        }
    }

    /// Handles a method ahead of parked publishes, if it is a settlement that may overtake them.
    pub fn settle_early(&mut self, method: &Method<'_>, shared: &mut Shared) -> bool {
        !matches!(self.mode, Mode::Transaction(_))
            && settlement(method).is_some_and(|(tag, multiple, outcome)| {
                self.settle(tag, multiple, outcome, shared).is_ok()
            })
    }

    pub(super) fn recover(
        &mut self,
        requeue: bool,
        no_wait: bool,
        shared: &mut Shared,
    ) -> Result<Step, Error> {
        if !requeue {
            return Err(Error::not_implemented("requeue=false"));
        }
        while let Some(span) = self.unacked.take_oldest(u64::MAX) {
            self.apply_settlement(span, Outcome::Return { failed: false }, shared);
        }
        Ok(self.reply(Method::BasicRecoverOk(BasicRecoverOk {}), no_wait, shared))
    }
}
