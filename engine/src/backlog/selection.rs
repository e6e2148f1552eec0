//! Which message is next under each discipline, and whether it may be delivered yet.

use std::ops::Range;

use super::paging::{Loading, Want};
use super::{Backlog, widen};
use crate::catalog::settings::Discipline;
use crate::data::Seq;
use crate::turn::Position;

/// Up to this many ranges, a random choice among the messages in memory is exactly uniform.
const MAX_RANKED_RANGES: usize = 256;

/// Chance that follows from a lane's history alone, so that a run can be repeated.
#[derive(Debug, Default)]
pub struct Dice(u64);

impl Dice {
    pub fn shake(&mut self, by: u64) {
        self.0 = self.0.wrapping_add(by);
    }

    fn roll(&mut self, range: Range<u64>) -> u64 {
        self.shake(1);
        range.start + xxhash_rust::xxh3::xxh3_64(&self.0.to_le_bytes()) % (range.end - range.start)
    }
}

impl Backlog {
    /// The ready messages that are next in turn. `None` if there are none or a read must come first.
    pub fn next(&mut self, discipline: Discipline) -> Option<Range<Seq>> {
        let oldest_on_disk = self.oldest_on_disk();
        let available = &self.available;
        let paged = &self.paged;
        let want = match discipline {
            Discipline::Fifo => match available.first() {
                Some(next) if oldest_on_disk.is_none_or(|oldest| next.start < oldest) => {
                    return Some(next.clone());
                }
                _ => self.read_of(oldest_on_disk?)?,
            },
            Discipline::Lifo => match (available.last(), paged.last()) {
                (Some(next), paged) if paged.is_none_or(|it| next.end > it.end) => {
                    return Some(next.end - 1..next.end);
                }
                (_, paged) => Want::Newest(paged?.clone()),
            },
            Discipline::Random => return self.choose().map(|seq| seq..seq + 1),
        };
        self.want.get_or_insert(want);
        None
    }

    /// A paged message is chosen by reading the chunk at a random place, and choosing within that.
    fn choose(&mut self) -> Option<Seq> {
        self.choice.take_if(|seq| !self.available.contains(seq));
        if self.choice.is_some() || self.ready().count == 0 || self.loading == Some(Loading::Choice)
        {
            return self.choice;
        }
        if self.want.is_none() && self.dice.roll(0..self.ready().count) < self.available_tally.count
        {
            self.choice = self.choose_within(&(0..self.tail));
        } else if let Some((first, last)) = self.paged.first().zip(self.paged.last()) {
            let place = self.dice.roll(first.start..last.end);
            let range = self.paged.overlapping(place..last.end).next()?;
            let end = if range.contains(&place) { place + 1 } else { range.end };
            self.want.get_or_insert(Want::Choice(range.start..end));
        }
        self.choice
    }

    pub(super) fn choose_within(&mut self, bounds: &Range<Seq>) -> Option<Seq> {
        let clip = |range: &Range<Seq>| range.start.max(bounds.start)..range.end.min(bounds.end);
        let ranges: Vec<_> =
            self.available.overlapping(bounds).take(MAX_RANKED_RANGES + 1).map(clip).collect();
        if ranges.len() > MAX_RANKED_RANGES {
            let end = self.available.last()?.end.min(bounds.end);
            let place = self.dice.roll(ranges[0].start..end);
            let next = self.available.overlapping(place..end).next();
            return Some(next.map_or(ranges[0].start, |range| range.start.max(place)));
        }
        let count: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        let mut rank = self.dice.roll(0..count.max(1));
        ranges.into_iter().find_map(|range| {
            let seq = range.start + rank;
            rank = rank.saturating_sub(range.end - range.start);
            range.contains(&seq).then_some(seq)
        })
    }

    /// Keeps held messages from being taken again until the batch at `position` is complete.
    pub fn withhold(&mut self, mut range: Range<Seq>, position: Position) {
        while let Some((first, slot, within)) = Self::locate(&mut self.slots, &range) {
            slot.committed_at = position;
            range.start = widen(first, &within).end;
        }
        // The write delays any read of a slot that is paged out, and the sync wakes the queue.
        self.unwritten.state = true;
        self.unwritten.sync = true;
    }

    /// Whether no crash can take the message back.
    pub fn is_committed(&self, seq: Seq, committed: Position) -> bool {
        let slot = self.slots.range(..=seq).next_back();
        slot.is_some_and(|(_, slot)| !slot.is_durable() || slot.committed_at <= committed)
    }

    /// The start of `range` that may be delivered. `None` if that waits for a sync.
    pub fn deliverable(&mut self, range: Range<Seq>, committed: Position) -> Option<Range<Seq>> {
        let (_, slot) = self.slots.range(..=range.start).next_back()?;
        if !slot.is_durable() {
            return Some(range);
        }
        let delivery_watermark = self.delivery_watermark.durable(committed);
        (slot.committed_at <= committed && delivery_watermark.contains(&range.start))
            .then(|| range.start..range.end.min(delivery_watermark.end))
    }

    /// Keeps the horizon up to `lookahead` messages ahead of delivery.
    pub fn advance_horizon(&mut self, discipline: Discipline, lookahead: Seq, position: Position) {
        let oldest_on_disk = self.oldest_on_disk();
        let ready = [&self.available, &self.paged];
        let oldest =
            self.available.first().map(|range| range.start).into_iter().chain(oldest_on_disk).min();
        let newest = ready.iter().filter_map(|it| Some(it.last()?.end)).max();
        let Some((start, end)) = oldest.zip(newest).filter(|_| self.durable_tally.count > 0) else {
            return;
        };
        let ahead = |count: Seq| match discipline {
            Discipline::Fifo => start..end.min(start + count),
            Discipline::Lifo => start.max(end.saturating_sub(count))..end,
            Discipline::Random => start..end,
        };
        // It moves all the way if the batch is synced anyway, and otherwise when half is used up.
        let needed = ahead(if self.unwritten.sync { lookahead } else { lookahead.div_ceil(2) });
        if !self.delivery_watermark.covers(&needed) {
            self.delivery_watermark.widen(ahead(lookahead), position);
            self.unwritten.state = true;
            self.unwritten.sync = true;
        }
    }

    /// To be called when nothing is held and nobody may take.
    pub fn retract_horizon(&mut self) {
        self.unwritten.state |= self.delivery_watermark.retract();
    }
}
