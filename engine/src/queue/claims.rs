//! Handing chosen messages to an operator who moves them. That is no delivery: it works on a paused
//! queue, and a message that is put back is as it was.

use std::ops::Range;

use super::{Queue, outbox};
use crate::data::{Lane, Seq};
use crate::rpc::{Answer, BrowsedRun, PAGE_BYTES, Page, ShardEvent, Span};
use crate::turn::{Holder, Turn};

#[derive(Debug)]
pub struct Claim {
    pub holder: Holder,
    pub range: Range<Seq>,
    pub max_count: u64,
}

impl Queue {
    pub(super) fn serve_claims(&mut self, turn: &mut Turn<'_>) {
        while let Some(mut claim) = self.claims.pop() {
            let mut page = Page::default();
            self.fill(&mut claim, &mut page, turn);
            if page.runs.is_empty() && !claim.range.is_empty() && claim.max_count > 0 {
                return self.claims.push(claim);
            }
            page.rest = Span { range: claim.range, is_aligned: false };
            turn.sessions.notify(claim.holder.0, ShardEvent::Answer(Answer::Page(page)));
        }
    }

    /// Whether a claim waits for messages of the outbox.
    pub(super) fn is_outbox_wanted(&self) -> bool {
        !self.is_closed
            && self.claims.iter().any(|claim| Lane::of(claim.range.start) == outbox::LANE)
    }

    fn fill(&mut self, claim: &mut Claim, page: &mut Page, turn: &mut Turn<'_>) -> Option<()> {
        if self.outbox_of(claim.range.start).is_some_and(|outbox| !outbox.give_way()) {
            return None;
        }
        while claim.max_count > 0 && !claim.range.is_empty() && !page.is_full() {
            let lane = self.backlog_of(claim.range.start);
            let mut ready = lane.first_ready_in(&mut claim.range)?;
            claim.range.start = ready.start;
            // The next leader may give the number of an uncommitted message to another.
            lane.is_committed(ready.start, turn.committed).then_some(())?;
            ready.end = ready.end.min(ready.start.saturating_add(claim.max_count));
            let piece = lane.peek(ready, PAGE_BYTES)?;
            let range = piece.range();
            self.hold(&piece);
            claim.range.start = range.end;
            claim.max_count -= range.end - range.start;
            turn.sessions.hold(claim.holder.0, range.end - range.start);
            self.holders.entry(claim.holder).or_default().insert(range, None);
            page.push(BrowsedRun {
                first: piece.first,
                messages: piece.messages,
                enqueued_at: piece.enqueued_at,
                redelivered: piece.redelivered,
                is_durable: piece.durable,
                is_held: true,
            });
        }
        Some(())
    }
}
