//! Showing any part of a lane to an operator, without changing it.

use std::ops::Range;

use super::slot::{Slot, narrow, widen};
use super::{Paged, Resident};
use crate::data::{Chunk, Query, Seq, StoredChunk};
use crate::rpc::{BrowsedRun, Page, Span};

pub struct Browser<'a> {
    pub(super) resident: &'a Resident,
    pub(super) paged: &'a Paged,
    pub(super) maybe_delivered: &'a Range<Seq>,
}

impl Browser<'_> {
    /// The first page of `span`, or else the read that it needs. Browsing must not change the lane,
    /// so the result of that read goes to `add_runs` and is not paged in.
    pub fn browse(&self, span: &Span) -> Result<Page, Query> {
        let Range { start, end } = span.range;
        let paged = self.paged.ranges().overlapping(&span.range).next();
        let in_memory = start..paged.map_or(end, |paged| paged.start.max(start));
        let from =
            self.resident.slots().range(..=start).next_back().map_or(start, |(first, _)| *first);
        let mut page = Page::default();
        for (&first, slot) in self.resident.slots().range(from..in_memory.end) {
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

    /// Adds the unsettled messages of a chunk that was read for `browse` to the page.
    pub fn add_runs(&self, stored: StoredChunk, range: &Range<Seq>, page: &mut Page) {
        let first = stored.first;
        let body = stored.chunk.clone();
        if let Some(slot) = self.resident.slots().get(&first) {
            self.describe(first, slot, &body, range, page);
        } else if self.paged.ranges().contains(&first) {
            self.describe(first, &Slot::loaded(stored), &body, range, page);
        }
    }

    fn describe(&self, first: Seq, slot: &Slot, body: &Chunk, range: &Range<Seq>, page: &mut Page) {
        let index = body.index();
        let maybe_delivered = self.maybe_delivered;
        for unsettled in slot.unsettled_ranges().iter().map(|within| widen(first, within)) {
            let mut rest = unsettled.start.max(range.start)..unsettled.end.min(range.end);
            while !rest.is_empty() {
                let (returns, alike) =
                    slot.returns(narrow(rest.start - first)..narrow(rest.end - first));
                let ready = self.resident.ready().overlapping(&rest).next();
                let is_held = slot.is_any_held() && !self.resident.ready().contains(&rest.start);
                let edges = ready
                    .into_iter()
                    .chain([maybe_delivered])
                    .flat_map(|range| [range.start, range.end]);
                let end = edges
                    .filter(|edge| *edge > rest.start)
                    .fold(widen(first, &alike).end, Seq::min);
                page.push(BrowsedRun {
                    first: rest.start,
                    messages: body.part(&index, alike.start..narrow(end - first)),
                    enqueued_at: slot.enqueued_at,
                    redelivered: returns > 0 || maybe_delivered.contains(&rest.start),
                    is_durable: slot.is_durable(),
                    is_held,
                });
                rest.start = end;
            }
        }
    }
}
