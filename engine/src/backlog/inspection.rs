//! Looking at any part of a lane, and taking messages from there, for operators.

use std::ops::Range;

use super::slot::Slot;
use super::{Backlog, narrow, widen};
use crate::data::{Chunk, Query, Seq, StoredChunk, Tally};
use crate::rpc::{BrowsedRun, Page, Span};

impl Backlog {
    /// The messages that someone has taken and not settled.
    pub fn held(&mut self) -> Tally {
        let mut held: Tally = self.slots.values_mut().map(Slot::unsettled_tally).sum();
        held += self.paged_tally;
        held -= self.ready();
        held
    }

    pub fn durable(&self) -> Tally {
        self.durable_tally
    }

    /// Has every message that is in the lane now, and none that comes later.
    pub fn extent(&self) -> Range<Seq> {
        self.lane().start()..self.tail
    }

    /// The start of `span`, or else what to read for it. A read must not change the lane, and so
    /// goes to `runs_of`.
    pub fn browse(&self, span: &Span) -> Result<Page, Query> {
        let Range { start, end } = span.range;
        let paged = self.paged.overlapping(&span.range).next();
        let in_memory = start..paged.map_or(end, |paged| paged.start.max(start));
        let from = self.slots.range(..=start).next_back().map_or(start, |(first, _)| *first);
        let mut page = Page::default();
        for (&first, slot) in self.slots.range(from..in_memory.end) {
            if first + Seq::from(slot.count) <= start {
                continue;
            }
            match &slot.body {
                Some(body) if !page.is_full() => {
                    self.describe(first, slot, body, &span.range, &mut page);
                }
                None if page.runs.is_empty() => return Err(Span::query_for(first)),
                _ => return Ok(page.until(first..end)),
            }
        }
        match paged {
            Some(paged) if page.runs.is_empty() => Err(span.query_within(paged)),
            _ => Ok(page.until(in_memory.end..end)),
        }
    }

    /// Adds what is still here of a chunk that was read for `browse`.
    pub fn runs_of(&self, stored: StoredChunk, range: &Range<Seq>, page: &mut Page) {
        let first = stored.first;
        let body = stored.chunk.clone();
        if let Some(slot) = self.slots.get(&first) {
            self.describe(first, slot, &body, range, page);
        } else if self.paged.contains(&first) {
            self.describe(first, &Slot::loaded(stored), &body, range, page);
        }
    }

    fn describe(&self, first: Seq, slot: &Slot, body: &Chunk, range: &Range<Seq>, page: &mut Page) {
        let index = body.index();
        let suspect = &self.delivery_watermark.suspect;
        for unsettled in slot.unsettled_ranges().iter().map(|within| widen(first, within)) {
            let mut rest = unsettled.start.max(range.start)..unsettled.end.min(range.end);
            while !rest.is_empty() {
                let (returns, alike) =
                    slot.returns(narrow(rest.start - first)..narrow(rest.end - first));
                let ready = self.available.overlapping(&rest).next();
                let is_held = slot.is_any_held() && !self.available.contains(&rest.start);
                let edges = ready.into_iter().chain([suspect]).flat_map(|it| [it.start, it.end]);
                let end = edges
                    .filter(|edge| *edge > rest.start)
                    .fold(widen(first, &alike).end, Seq::min);
                page.push(BrowsedRun {
                    first: rest.start,
                    messages: body.part(&index, alike.start..narrow(end - first)),
                    enqueued_at: slot.enqueued_at,
                    redelivered: returns > 0 || suspect.contains(&rest.start),
                    is_durable: slot.is_durable(),
                    is_held,
                });
                rest.start = end;
            }
        }
    }

    /// The first ready messages in `range`, which are none if that is empty. `None` if a read must
    /// come first. `range` then loses what was passed over, which an eviction could otherwise have
    /// read again and again.
    pub fn first_ready_in(&mut self, range: &mut Range<Seq>) -> Option<Range<Seq>> {
        let clip = |other: &Range<Seq>| other.start.max(range.start)..other.end.min(range.end);
        let ready = self.available.overlapping(&*range).next().map_or(range.end..range.end, clip);
        let Some(paged) =
            self.paged.overlapping(&*range).next().filter(|it| it.start < ready.start)
        else {
            return Some(ready);
        };
        range.start = range.start.max(paged.start);
        // It goes before what consumers want, which a busy queue would otherwise ask for in every turn.
        self.read_first(range.start);
        None
    }
}
