//! Compacting the ranges of keys that a purge, a deleted queue or a stream's retention has deleted.
//!
//! A range is deleted by one small record, and RocksDB does not weigh what that record covers. So
//! nothing but new traffic would make RocksDB compact the range.

use std::collections::BTreeMap;
use std::ops::Range;

use lebre_engine::data::{QueueKey, Tier, Write};
use parking_lot::Mutex;
use rocksdb::{BottommostLevelCompaction, ColumnFamily, CompactOptions, ReadOptions};

use super::Database;
use crate::error::Error;
use crate::format::{self, Part};

/// Less than this is not worth a compaction.
const MIN_BYTES: u64 = 8 * 1024 * 1024;
/// Ranges whose first keys agree in this many bytes are in one lane of one queue.
const LANE_PREFIX_BYTES: usize = 12;

/// A family, by the number of its tier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Family {
    Chunks(usize),
    Index(usize),
}

impl Family {
    fn handle(self, database: &Database) -> &ColumnFamily {
        match self {
            Self::Chunks(tier) => database.chunks(Tier::BOTH[tier]),
            Self::Index(tier) => database.index(Tier::BOTH[tier]),
        }
    }
}

pub struct DeletedRange {
    family: Family,
    keys: Range<Vec<u8>>,
    /// A range is new until it is measured the second time. Its data may still be on the way from
    /// memory into a file.
    is_new: bool,
}

impl DeletedRange {
    /// Adds the ranges that the write deletes.
    pub fn collect(queue: QueueKey, write: &Write, ranges: &mut Vec<Self>) {
        match write {
            Write::DeleteRange { tier, range } => {
                let key = |first| format::chunk_key(queue, first, Part::Messages).to_vec();
                let keys = key(range.start)..key(range.end);
                ranges.push(Self { family: Family::Chunks(*tier as usize), keys, is_new: true });
            }
            Write::Clear(index) => ranges.extend(Tier::BOTH.map(|tier| {
                let keys = format::index_bounds(queue, *index);
                let keys = keys.start.to_vec()..keys.end.to_vec();
                Self { family: Family::Index(tier as usize), keys, is_new: true }
            })),
            _ => {}
        }
    }

    fn stored_bytes(&self, database: &Database) -> u64 {
        let range = rocksdb::Range::new(&self.keys.start, &self.keys.end);
        database.db.get_approximate_sizes_cf(self.family.handle(database), &[range]).iter().sum()
    }

    /// Compacts the range. RocksDB first flushes the record of the deletion. A failure shows in the
    /// next write.
    pub fn compact(&self, database: &Database) {
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::Skip);
        let start = Some(&self.keys.start);
        let end = Some(&self.keys.end);
        database.db.compact_range_cf_opt(self.family.handle(database), start, end, &options);
    }

    /// Whether no key is left in the range. Damage counts as not empty, and is left for a read to
    /// report.
    fn is_empty(&self, database: &Database) -> bool {
        let mut options = ReadOptions::default();
        options.set_iterate_range(self.keys.clone());
        options.fill_cache(false);
        let mut keys = database.db.raw_iterator_cf_opt(self.family.handle(database), options);
        keys.seek_to_first();
        !keys.valid() && keys.status().is_ok()
    }
}

/// The ranges that have been deleted and not compacted: one at most for each lane.
#[derive(Default)]
pub struct DeletedRanges(Mutex<BTreeMap<(Family, Vec<u8>), DeletedRange>>);

impl DeletedRanges {
    /// The deletion must have been written.
    pub fn add(&self, mut range: DeletedRange) {
        let lane = range.keys.start.iter().take(LANE_PREFIX_BYTES).copied().collect();
        let key = (range.family, lane);
        let mut ranges = self.0.lock();
        if let Some(earlier) = ranges.remove(&key) {
            range.keys =
                range.keys.start.min(earlier.keys.start)..range.keys.end.max(earlier.keys.end);
            range.is_new |= earlier.is_new;
        }
        ranges.insert(key, range);
    }

    /// Adds the files of which an earlier run has deleted every key.
    pub fn add_leftovers(&self, database: &Database) -> Result<(), Error> {
        let durable = Tier::Durable as usize;
        for file in database.db.live_files()? {
            let handle = database.db.cf_handle(&file.column_family_name);
            let is_its_family = |family: &Family| {
                handle.is_some_and(|own| std::ptr::eq(own, family.handle(database)))
            };
            let family =
                [Family::Chunks(durable), Family::Index(durable)].into_iter().find(is_its_family);
            if let (Some(family), Some(start), Some(last)) = (family, file.start_key, file.end_key)
            {
                let keys = start..[&last[..], &[0]].concat();
                let range = DeletedRange { family, keys, is_new: false };
                if range.is_empty(database) {
                    self.add(range);
                }
            }
        }
        Ok(())
    }

    /// Takes the ranges that are to be compacted now. None is due while together they hold too
    /// little.
    pub fn take_due(&self, database: &Database) -> Vec<DeletedRange> {
        let ranges = std::mem::take(&mut *self.0.lock()).into_values();
        let sized: Vec<_> = ranges.map(|range| (range.stored_bytes(database), range)).collect();
        let is_due = sized.iter().map(|(bytes, _)| bytes).sum::<u64>() >= MIN_BYTES;
        let mut due = Vec::new();
        for (bytes, range) in sized {
            if bytes > 0 && is_due {
                due.push(range);
            } else if bytes > 0 || range.is_new {
                self.add(DeletedRange { is_new: false, ..range });
            }
        }
        due
    }
}
