//! Handing chosen messages to an operator who moves them. A claim is not a delivery: it works on a
//! paused queue, and a message that is put back keeps its flags and counts.

use std::ops::Range;

use super::contents::Contents;
use super::holders::Holders;
use super::outbox;
use crate::data::{Lane, Seq};
use crate::rpc::{Answer, BrowsedRun, PAGE_BYTES, Page, ShardEvent, Span};
use crate::turn::{Holder, Turn};

/// The claims that have not been answered. The next is last.
#[derive(Debug, Default)]
pub struct Claims(Vec<Claim>);

#[derive(Debug)]
struct Claim {
    holder: Holder,
    range: Range<Seq>,
    max_count: u64,
}

impl Claims {
    pub fn add(&mut self, holder: Holder, range: Range<Seq>, max_count: u64) {
        self.0.push(Claim { holder, range, max_count });
    }

    pub fn release(&mut self, holder: Holder) {
        self.0.retain(|claim| claim.holder != holder);
    }

    pub fn holders(&self) -> impl Iterator<Item = Holder> {
        self.0.iter().map(|claim| claim.holder)
    }

    /// Whether a claim waits for messages of the outbox.
    pub fn wants_outbox(&self) -> bool {
        self.0.iter().any(|claim| Lane::of(claim.range.start) == outbox::LANE)
    }

    /// Answers each claim with a page of messages, until one has to wait for a read or a sync.
    pub fn serve(&mut self, contents: &mut Contents, holders: &mut Holders, turn: &mut Turn<'_>) {
        while let Some(mut claim) = self.0.pop() {
            let mut page = Page::default();
            claim.fill(&mut page, contents, holders, turn);
            if page.runs.is_empty() && !claim.range.is_empty() && claim.max_count > 0 {
                return self.0.push(claim);
            }
            page.rest = Span { range: claim.range, is_aligned: false };
            turn.sessions.notify(claim.holder.0, ShardEvent::Answer(Answer::Page(page)));
        }
    }
}

impl Claim {
    /// Holds messages and adds them to the page. `None` if the next one has to wait.
    fn fill(
        &mut self,
        page: &mut Page,
        contents: &mut Contents,
        holders: &mut Holders,
        turn: &mut Turn<'_>,
    ) -> Option<()> {
        if contents.outbox_of(self.range.start).is_some_and(|outbox| !outbox.recall_for_claim()) {
            return None;
        }
        while self.max_count > 0 && !self.range.is_empty() && !page.is_full() {
            let lane = contents.backlog_of(self.range.start);
            let mut ready = lane.first_ready_in(&mut self.range)?;
            self.range.start = ready.start;
            // The next leader may give the number of an uncommitted message to another.
            lane.is_committed(ready.start, turn.committed).then_some(())?;
            ready.end = ready.end.min(ready.start.saturating_add(self.max_count));
            let piece = lane.peek(ready, PAGE_BYTES)?;
            let range = piece.range();
            contents.hold(&piece);
            self.range.start = range.end;
            self.max_count -= range.end - range.start;
            turn.sessions.hold(self.holder.0, range.end - range.start);
            holders.insert(self.holder, range, None);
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
