//! Delivery tags, and the messages that they stand for.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::data::{Millis, QueueKey, Seq};

/// When a delivery must have been settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AckDeadline {
    pub at: Instant,
    pub timeout_ms: Millis,
}

/// Consecutive tags for consecutive messages of one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deliveries {
    pub first_tag: u64,
    pub count: u64,
    pub queue: QueueKey,
    pub first_seq: Seq,
    /// The consumer's serial, unless the messages were taken by a get.
    pub consumer: Option<u64>,
    pub deadline: Option<AckDeadline>,
}

impl Deliveries {
    fn end_tag(&self) -> u64 {
        self.first_tag + self.count
    }

    /// Cuts off the tags below `tag`.
    #[inline]
    fn split_before(&mut self, tag: u64) -> Self {
        let front = Self { count: tag - self.first_tag, ..*self };
        self.first_tag = tag;
        self.first_seq += front.count;
        self.count -= front.count;
        front
    }
}

#[derive(Debug, Default)]
pub struct Unacked {
    /// Keyed by the tag after the last, which acking in order does not change.
    spans: BTreeMap<u64, Deliveries>,
    last_tag: u64,
}

impl Unacked {
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn spans(&self) -> impl Iterator<Item = &Deliveries> {
        self.spans.values()
    }

    /// Uses up `count` tags, and returns the first.
    pub fn issue_tags(&mut self, count: u64) -> u64 {
        self.last_tag += count;
        self.last_tag - count + 1
    }

    /// Makes deliveries outstanding, for the first time or again.
    pub fn insert(&mut self, span: Deliveries) {
        debug_assert!(span.end_tag() <= self.last_tag + 1, "only issued tags can be outstanding");
        let replaced = self.spans.insert(span.end_tag(), span);
        debug_assert!(replaced.is_none(), "a tag is outstanding only once");
    }

    /// Removes one tag, if it is outstanding.
    #[inline]
    pub fn take_one(&mut self, tag: u64) -> Option<Deliveries> {
        let (&end, span) = self.spans.range_mut(tag.checked_add(1)?..).next()?;
        if span.first_tag > tag {
            return None;
        }
        let before = span.split_before(tag);
        let taken = span.split_before(tag + 1);
        if span.count == 0 {
            self.spans.remove(&end);
        }
        if before.count > 0 {
            self.insert(before);
        }
        Some(taken)
    }

    /// Removes the oldest span, if all its tags are below `end`.
    pub fn take_oldest(&mut self, end: u64) -> Option<Deliveries> {
        Some(self.spans.first_entry().filter(|oldest| *oldest.key() <= end)?.remove())
    }
}
