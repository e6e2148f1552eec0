//! What memory holds of one group's log.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::record::Head;
use super::segment::Segment;
use super::{Entry, EntryId, Status};
use crate::error::Error;

/// An entry, with its body in memory, its place in a segment, or both.
#[derive(Clone)]
pub struct Slot {
    pub id: EntryId,
    kind: u8,
    pub body_bytes: usize,
    /// The number of the job that writes the entry, which tells it from an entry that it has
    /// replaced.
    job: u64,
    place: Option<(Arc<Segment>, u64)>,
    body: Option<Bytes>,
}

impl Slot {
    /// An entry that `job` has yet to write.
    pub fn appended(entry: &Entry, job: u64) -> Self {
        let Entry { id, kind, ref body } = *entry;
        Self { id, kind, body_bytes: body.len(), job, place: None, body: Some(body.clone()) }
    }

    /// Like [`appended`](Self::appended), for an entry that nobody reads before it is written.
    pub fn gathered(id: EntryId, parts: &[Bytes], job: u64) -> Self {
        let body_bytes = parts.iter().map(Bytes::len).sum();
        Self { id, kind: 0, body_bytes, job, place: None, body: None }
    }

    pub fn stored(entry: &Entry, segment: Arc<Segment>, offset: u64) -> Self {
        Self { place: Some((segment, offset)), body: None, ..Self::appended(entry, 0) }
    }

    pub fn cached(&self) -> Option<Entry> {
        Some(Entry { id: self.id, kind: self.kind, body: self.body.clone()? })
    }

    pub fn load(&self) -> Result<Entry, Error> {
        match (self.cached(), &self.place) {
            (Some(entry), _) => Ok(entry),
            (None, Some((segment, offset))) => {
                segment.read_entry(*offset, self.id, self.body_bytes)
            }
            (None, None) => Err(Error::Failed("an entry left memory unwritten".into())),
        }
    }

    fn cached_bytes(&self) -> usize {
        self.body.as_ref().map_or(0, Bytes::len)
    }
}

pub struct GroupLog {
    pub head: Head,
    /// The head has changed in a way that need not be written at once.
    pub is_dirty: bool,
    /// One for each index in `head.live`.
    slots: VecDeque<Slot>,
    /// What readers see as purged. The head follows once a flush covers it.
    pub purged: Option<EntryId>,
    /// The first index that no flush covers.
    pub unflushed: u64,
    /// The first index that is not applied. `unapplied_before` is its value at the last garbage
    /// collection.
    pub unapplied: u64,
    pub unapplied_before: u64,
    /// No entry before this index has its body in memory.
    cached_from: u64,
    pub cached_bytes: usize,
}

impl GroupLog {
    pub fn new(head: Head, slots: VecDeque<Slot>) -> Self {
        Self {
            is_dirty: false,
            slots,
            purged: head.purged,
            unflushed: 0,
            unapplied: 0,
            unapplied_before: 0,
            cached_from: head.live.end,
            cached_bytes: 0,
            head,
        }
    }

    pub fn status(&self) -> Status {
        let Head { replica, vote, committed, .. } = self.head;
        let committed = committed.filter(|id| self.id_at(id.index) == Some(*id));
        let Self { purged, unflushed, .. } = *self;
        Status { replica, vote, purged, committed, last: self.last(), unflushed }
    }

    fn last(&self) -> Option<EntryId> {
        self.slots.back().map(|slot| slot.id).or(self.purged)
    }

    pub fn id_at(&self, index: u64) -> Option<EntryId> {
        self.slots.get(self.position(index)?).map(|slot| slot.id)
    }

    pub fn visible(&self, range: Range<u64>) -> impl Iterator<Item = &Slot> {
        let start = range.start.max(EntryId::next(self.purged));
        let start = self.count_before(start);
        self.slots.range(start..self.count_before(range.end).max(start))
    }

    /// The index that the next entry must have, unless the log has never had one.
    pub fn next_index(&self) -> Option<u64> {
        self.last().map(|last| last.index.saturating_add(1))
    }

    pub fn push(&mut self, slot: Slot) {
        let index = slot.id.index;
        assert!(self.next_index().is_none_or(|next| next == index), "a log has no gaps");
        self.head.extend(index);
        self.cached_from = self.cached_from.min(index);
        self.cached_bytes += slot.cached_bytes();
        self.slots.push_back(slot);
    }

    pub fn place(&mut self, index: u64, job: u64, segment: &Arc<Segment>, offset: u64) {
        let slot = self.position(index).and_then(|position| self.slots.get_mut(position));
        if let Some(slot) = slot.filter(|slot| slot.job == job) {
            slot.place = Some((segment.clone(), offset));
        }
    }

    pub fn truncate(&mut self, from: u64) {
        let kept = self.count_before(from.max(EntryId::next(self.purged)));
        self.cached_bytes -=
            self.slots.drain(kept..).map(|slot| slot.cached_bytes()).sum::<usize>();
        self.head.live.end = self.head.live.start + kept as u64;
    }

    /// Lets go of the entries that are both purged and flushed, and says whether there were any.
    pub fn release(&mut self) -> bool {
        let Some(purged) = self.purged else { return false };
        // A purge past the end follows a snapshot, which is durable by then.
        let upto = if self.id_at(purged.index).is_none() || purged.index < self.unflushed {
            Some(purged)
        } else {
            self.unflushed.checked_sub(1).and_then(|index| self.id_at(index))
        };
        let next = EntryId::next(upto);
        if next <= EntryId::next(self.head.purged) {
            return false;
        }
        let gone = self.slots.drain(..self.count_before(next));
        self.cached_bytes -= gone.map(|slot| slot.cached_bytes()).sum::<usize>();
        self.slots.shrink_to(self.slots.len() * 2);
        self.head.purged = upto;
        let start = self.slots.front().map_or(next, |slot| slot.id.index);
        self.head.live = start..start + self.slots.len() as u64;
        true
    }

    /// Drops up to about `bytes` of the oldest written bodies before `end`, and says how much.
    pub fn evict(&mut self, end: u64, bytes: usize) -> usize {
        let start = self.count_before(self.cached_from);
        let mut freed = 0;
        let end = self.count_before(end).max(start);
        for slot in self.slots.range_mut(start..end) {
            if freed >= bytes || slot.place.is_none() {
                break;
            }
            freed += slot.body.take().map_or(0, |body| body.len());
            self.cached_from = slot.id.index.saturating_add(1);
        }
        self.cached_bytes -= freed;
        freed
    }

    /// The first index that is not in `segment` or an older one.
    pub fn first_after(&self, segment: u64) -> u64 {
        let is_old =
            |slot: &Slot| slot.place.as_ref().is_some_and(|place| place.0.number <= segment);
        self.head.live.start + self.slots.partition_point(is_old) as u64
    }

    fn position(&self, index: u64) -> Option<usize> {
        usize::try_from(index.checked_sub(self.head.live.start)?).ok()
    }

    fn count_before(&self, index: u64) -> usize {
        let count = index.saturating_sub(self.head.live.start);
        usize::try_from(count).unwrap_or(usize::MAX).min(self.slots.len())
    }
}
