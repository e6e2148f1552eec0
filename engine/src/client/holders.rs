//! Who on a channel holds unacked messages, and since when they have settled none.
//!
//! This is worked out from one reading of the channel's status to the next, so deliveries and acks pay
//! nothing for it.

use std::collections::BTreeMap;
use std::time::Instant;

use super::unacked::Unacked;
use crate::data::QueueKey;

/// A queue, and the serial of a consumer unless the messages were got.
type Holder = (QueueKey, Option<u64>);

#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub count: u64,
    pub idle_since: Instant,
}

#[derive(Debug, Default)]
pub struct Holders {
    all: BTreeMap<Holder, Held>,
    /// Above every tag that was held at the last reading.
    end_tag: u64,
}

impl Holders {
    pub fn update(&mut self, unacked: &Unacked, now: Instant) {
        // What each holder has, and how much of that it had at the last reading.
        let mut counts = BTreeMap::<Holder, (u64, u64)>::new();
        let mut end_tag = self.end_tag;
        for span in unacked.spans() {
            let (all, old) = counts.entry((span.queue, span.consumer)).or_default();
            *all += span.count;
            *old += self.end_tag.saturating_sub(span.first_tag).min(span.count);
            end_tag = end_tag.max(span.first_tag + span.count);
        }
        let held = |(holder, (count, old))| {
            let unsettled = self.all.get(&holder).filter(|earlier| earlier.count == old);
            (holder, Held { count, idle_since: unsettled.map_or(now, |held| held.idle_since) })
        };
        *self = Self { all: counts.into_iter().map(held).collect(), end_tag };
    }

    pub fn iter(&self) -> impl Iterator<Item = (Holder, Held)> {
        self.all.iter().map(|(holder, held)| (*holder, *held))
    }
}
