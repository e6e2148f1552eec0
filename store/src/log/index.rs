//! What memory holds of the whole log. A change and its record are made under one lock, so the
//! files follow in the same order.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::GroupId;
use super::group::GroupLog;
use super::jobs::Jobs;
use super::record::Record;
use super::segment::Segment;
use crate::error::Error;
use crate::threads::Done;

/// Applied entries stay in memory up to this, for a follower that is just behind.
const APPLIED_CACHE_BYTES: usize = 16 * 1024 * 1024;
const CACHE_BYTES: usize = 64 * 1024 * 1024;
/// A smaller segment is not worth replacing, even if none of its entries is needed.
const SPENT_BYTES: u64 = 4 * 1024 * 1024;

pub struct Index {
    pub groups: BTreeMap<GroupId, GroupLog>,
    /// Oldest first.
    pub segments: Vec<Arc<Segment>>,
    pub jobs: Jobs,
}

impl Index {
    pub fn group(&mut self, group: GroupId) -> Result<&mut GroupLog, Error> {
        let absent = || Error::Failed(format!("this node has no replica of {group}"));
        self.groups.get_mut(&group).ok_or_else(absent)
    }

    pub fn submit_head(&mut self, group: GroupId, done: Option<Done>) {
        let head = self.groups.get_mut(&group).map(|log| {
            log.is_dirty = false;
            log.head.clone()
        });
        self.jobs.submit(vec![Record::Head(group, head)], done);
    }

    pub fn submit_dirty_heads(&mut self) {
        let dirty = self.groups.iter_mut().filter(|(_, log)| log.is_dirty).map(|(group, log)| {
            log.is_dirty = false;
            Record::Head(*group, Some(log.head.clone()))
        });
        let records: Vec<_> = dirty.collect();
        if !records.is_empty() {
            self.jobs.submit(records, None);
        }
    }

    pub fn bound_cache(&mut self) {
        let mut bytes: usize = self.groups.values().map(|log| log.cached_bytes).sum();
        for log in self.groups.values_mut() {
            bytes -= log.evict(log.unapplied, bytes.saturating_sub(APPLIED_CACHE_BYTES));
        }
        // The newest entry stays cached, or each of its readers would load a copy of its own.
        for log in self.groups.values_mut() {
            let newest = log.head.live.end.saturating_sub(1);
            bytes -= log.evict(newest, bytes.saturating_sub(CACHE_BYTES));
        }
    }

    pub fn age_cache(&mut self) {
        for log in self.groups.values_mut() {
            log.evict(log.unapplied_before, usize::MAX);
            log.unapplied_before = log.unapplied;
        }
    }

    /// The newest segment that has `bytes` of log after it.
    pub fn segment_beyond(&self, bytes: u64) -> Option<u64> {
        let mut newer = 0;
        let beyond = self.segments.iter().rev().find(|segment| {
            let is_beyond = newer >= bytes;
            newer += segment.cost();
            is_beyond
        });
        beyond.map(|segment| segment.number)
    }

    /// Whether the segment in use takes much of the disk, and holds no entry that is still needed. Only
    /// the index and the writer then refer to it.
    pub fn is_last_segment_spent(&self) -> bool {
        let is_spent = |segment: &Arc<Segment>| {
            Arc::strong_count(segment) == 2
                && (segment.is_recycled || segment.cost() >= SPENT_BYTES)
        };
        self.segments.last().is_some_and(is_spent)
    }

    pub fn take_unused_segments(&mut self) -> Vec<Arc<Segment>> {
        let older = ..self.segments.len().saturating_sub(1);
        self.segments.extract_if(older, |segment| Arc::strong_count(segment) == 1).collect()
    }
}
