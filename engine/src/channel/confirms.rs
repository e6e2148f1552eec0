//! Publisher confirms.

use std::ops::Range;

use lebre_codec::Method;
use lebre_codec::method::{BasicAck, BasicNack, ConfirmSelectOk};
use rangemap::RangeSet;

use super::{Channel, Mode, Step};
use crate::connection::Shared;
use crate::error::Error;
use crate::ids::ChannelId;
use crate::status::Counter;

#[derive(Debug, Default)]
pub struct Confirms {
    pub published: u64,
    /// The last publish of the previous round.
    handed_off: u64,
    pub confirmed: u64,
    refused: RangeSet<u64>,
}

impl Confirms {
    /// Numbers a publish.
    #[inline]
    pub fn next(&mut self, channel: ChannelId, shared: &mut Shared) -> u64 {
        if self.published == self.handed_off {
            shared.confirming.push(channel.number);
        }
        self.published += 1;
        self.published
    }
}

impl Channel {
    pub(super) fn select_confirms(
        &mut self,
        no_wait: bool,
        shared: &mut Shared,
    ) -> Result<Step, Error> {
        match self.mode {
            Mode::Plain => self.mode = Mode::Confirm(Confirms::default()),
            Mode::Confirm(_) => {}
            Mode::Transaction(_) => {
                return Err(Error::precondition("cannot switch from tx to confirm mode"));
            }
        }
        Ok(self.reply(Method::ConfirmSelectOk(ConfirmSelectOk {}), no_wait, shared))
    }

    /// The channel and its last publish, for `confirm` once the round's request batches are done.
    pub fn end_confirm_round(&mut self) -> Option<(ChannelId, u64)> {
        let Mode::Confirm(confirms) = &mut self.mode else { return None };
        confirms.handed_off = confirms.published;
        Some((self.id, confirms.published))
    }

    /// A queue had no room for these publishes.
    pub fn refused(&mut self, publishes: Range<u64>) {
        match &mut self.mode {
            Mode::Confirm(confirms) if !publishes.is_empty() => confirms.refused.insert(publishes),
            Mode::Transaction(transaction) => transaction.is_refused = true,
            _ => {}
        }
    }

    /// Answers every publish up to `last`, in order and with as few frames as can be.
    pub fn confirm(&mut self, last: u64, shared: &mut Shared) {
        let Mode::Confirm(confirms) = &mut self.mode else { return };
        let out = shared.output.frames();
        let channel = self.id.number;
        while confirms.confirmed < last {
            let first = confirms.confirmed + 1;
            match confirms.refused.first().cloned() {
                Some(refused) if refused.start <= first => {
                    let delivery_tag = last.min(refused.end - 1).max(first);
                    BasicNack { delivery_tag, multiple: true, requeue: true }.write(out, channel);
                    confirms.refused.remove(0..delivery_tag + 1);
                    confirms.confirmed = delivery_tag;
                }
                refused => {
                    let delivery_tag = refused.map_or(last, |refused| last.min(refused.start - 1));
                    BasicAck { delivery_tag, multiple: delivery_tag > first }.write(out, channel);
                    self.meter.counters[Counter::Confirm] += delivery_tag - confirms.confirmed;
                    confirms.confirmed = delivery_tag;
                }
            }
        }
    }
}
