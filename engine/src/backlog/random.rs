//! Choosing the next message of a lane with the random discipline.

use std::ops::Range;

use rangemap::RangeSet;

use super::paged::Paged;
use super::reads::{Loading, Reads, WantedRead};
use super::resident::Resident;
use crate::data::Seq;

/// Up to this many ranges, a random choice among the messages in memory is exactly uniform.
const MAX_RANKED_RANGES: usize = 256;

/// Random numbers that follow from a lane's history alone, so that a simulation can be repeated.
#[derive(Debug, Default)]
struct Rng(u64);

impl Rng {
    fn mix(&mut self, by: u64) {
        self.0 = self.0.wrapping_add(by);
    }

    fn next_in(&mut self, range: Range<u64>) -> u64 {
        self.mix(1);
        range.start + xxhash_rust::xxh3::xxh3_64(&self.0.to_le_bytes()) % (range.end - range.start)
    }
}

#[derive(Debug, Default)]
pub struct RandomChoice {
    /// The next message, once it has been chosen.
    chosen: Option<Seq>,
    rng: Rng,
}

impl RandomChoice {
    pub fn mix(&mut self, entropy: u64) {
        self.rng.mix(entropy);
    }

    pub fn clear(&mut self) {
        self.chosen = None;
    }

    /// The next message. `None` if there is none or a read must come first: a paged message is
    /// chosen by reading the chunk at a random place, and then choosing within that chunk.
    pub fn choose(
        &mut self,
        resident: &Resident,
        paged: &Paged,
        reads: &mut Reads,
        tail: Seq,
    ) -> Option<Seq> {
        self.chosen.take_if(|seq| !resident.ready().contains(seq));
        let count = (resident.ready_tally() + paged.ready()).count;
        if self.chosen.is_some() || count == 0 || reads.loading() == Some(&Loading::Choice) {
            return self.chosen;
        }
        let paged = paged.ranges();
        if !reads.has_wanted() && self.rng.next_in(0..count) < resident.ready_tally().count {
            self.choose_within(resident.ready(), &(0..tail));
        } else if let Some((first, last)) = paged.first().zip(paged.last()) {
            let place = self.rng.next_in(first.start..last.end);
            let range = paged.overlapping(place..last.end).next()?;
            let end = if range.contains(&place) { place + 1 } else { range.end };
            reads.want(WantedRead::Choice(range.start..end));
        }
        self.chosen
    }

    pub fn choose_within(&mut self, ready: &RangeSet<Seq>, bounds: &Range<Seq>) {
        self.chosen = self.pick(ready, bounds);
    }

    fn pick(&mut self, ready: &RangeSet<Seq>, bounds: &Range<Seq>) -> Option<Seq> {
        let clip = |range: &Range<Seq>| range.start.max(bounds.start)..range.end.min(bounds.end);
        let ranges: Vec<_> =
            ready.overlapping(bounds).take(MAX_RANKED_RANGES + 1).map(clip).collect();
        if ranges.len() > MAX_RANKED_RANGES {
            let end = ready.last()?.end.min(bounds.end);
            let place = self.rng.next_in(ranges[0].start..end);
            let next = ready.overlapping(place..end).next();
            return Some(next.map_or(ranges[0].start, |range| range.start.max(place)));
        }
        let count: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        let mut rank = self.rng.next_in(0..count.max(1));
        ranges.into_iter().find_map(|range| {
            let seq = range.start + rank;
            rank = rank.saturating_sub(range.end - range.start);
            range.contains(&seq).then_some(seq)
        })
    }
}
