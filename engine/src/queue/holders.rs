//! Which channel holds which of a queue's unacked messages.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeMap;

use crate::data::{QueueKey, Seq};
use crate::ids::SessionId;
use crate::rpc::Settlement;
use crate::turn::{Holder, Sessions};

/// Each open channel that has used the queue, and the messages that it holds. A range has the
/// serial of the consumer that got it, or `None` if it came from a get or a claim.
#[derive(Debug, Default)]
pub struct Holders(BTreeMap<Holder, RangeMap<Seq, Option<u64>>>);

impl Holders {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn register(&mut self, holder: Holder) {
        self.0.entry(holder).or_default();
    }

    pub fn insert(&mut self, holder: Holder, range: Range<Seq>, consumer: Option<u64>) {
        debug_assert!(
            self.0.get(&holder).is_none_or(|held| !held.overlaps(&range)),
            "a channel is not given a message that it already holds"
        );
        self.0.entry(holder).or_default().insert(range, consumer);
    }

    pub fn remove(&mut self, holder: Holder, range: Range<Seq>) {
        if let Some(held) = self.0.get_mut(&holder) {
            held.remove(range);
        }
    }

    /// Removes the messages that a settlement covers, and returns them. Only those that the
    /// settling consumer holds count, so that a stale settlement is harmless.
    pub fn take_settled(
        &mut self,
        session: SessionId,
        settlement: &Settlement,
    ) -> Option<Vec<Range<Seq>>> {
        let Settlement { channel, consumer, messages, .. } = settlement;
        let held = self.0.get_mut(&(session, *channel)).filter(|_| !messages.is_empty())?;
        let clip =
            |range: &Range<Seq>| range.start.max(messages.start)..range.end.min(messages.end);
        let own = held
            .overlapping(messages)
            .filter(|(_, serial)| **serial == consumer.map(|id| id.serial));
        let ranges: Vec<_> = own.map(|(range, _)| clip(range)).collect();
        for range in &ranges {
            held.remove(range.clone());
        }
        Some(ranges)
    }

    /// Forgets a channel, and returns the messages that it held.
    pub fn release(&mut self, holder: Holder) -> impl Iterator<Item = Range<Seq>> + use<> {
        self.0.remove(&holder).into_iter().flatten().map(|(range, _)| range)
    }

    /// Takes a queue that is being removed out of its holders' sessions.
    pub fn discard(self, queue: QueueKey, sessions: &mut Sessions) {
        for ((session, channel), held) in self.0 {
            sessions.settled(session, held.iter().map(|(range, _)| range.end - range.start).sum());
            sessions.unregister(session, channel, queue);
        }
    }
}
