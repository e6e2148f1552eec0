//! Giving consumers back what they held under the shard's previous leader.

use std::ops::Range;

use lebre_store::Seq;

use super::Queue;
use crate::handoff::ConsumerId;
use crate::machine::{Holder, Turn};

#[derive(Debug)]
pub struct Reclaim {
    pub holder: Holder,
    pub consumer: Option<ConsumerId>,
    pub messages: Range<Seq>,
}

impl Queue {
    /// What has been settled since, or is held by someone else, is left out. The late ack for it is
    /// harmless.
    pub(super) fn serve_reclaims(&mut self, turn: &mut Turn<'_>) {
        while let Some(mut reclaim) = self.reclaims.pop() {
            if self.take_again(&mut reclaim, turn).is_none() {
                return self.reclaims.push(reclaim);
            }
        }
    }

    /// `None` if a read must come first.
    fn take_again(&mut self, reclaim: &mut Reclaim, turn: &mut Turn<'_>) -> Option<()> {
        let Reclaim { holder: holder @ (session, _), consumer, ref mut messages } = *reclaim;
        while !messages.is_empty() {
            let lane = self.lanes.of(messages.start);
            let ready = lane.first_ready_in(messages)?;
            if ready.is_empty() {
                break;
            }
            let piece = lane.peek(ready, usize::MAX)?;
            lane.hold(piece.range());
            self.note_ids(&piece);
            messages.start = piece.range().end;
            turn.sessions.hold(session, piece.messages.count().into());
            if let Some(id) = consumer {
                self.consumers.holds((session, id), piece.messages.count());
            }
            self.holders
                .entry(holder)
                .or_default()
                .insert(piece.range(), consumer.map(|id| id.serial));
        }
        Some(())
    }
}
