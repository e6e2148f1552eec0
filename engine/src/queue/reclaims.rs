//! Giving consumers back what they held under the shard's previous leader.
//!
//! What is on disk is [reserved](crate::backlog::Backlog::reserve) for them at once, and read later.
//! The rest is held again before the shard serves.

use std::ops::Range;

use rangemap::RangeSet;

use super::{Queue, outbox};
use crate::data::{Lane, Seq};
use crate::ids::{ConsumerId, SessionId};
use crate::rpc::Holding;
use crate::turn::{Holder, Needed, Turn};

/// A channel, and its consumer unless the messages came from a get.
pub type Owner = (Holder, Option<ConsumerId>);

#[derive(Debug)]
pub struct Reclaim {
    pub holder: Holder,
    pub consumer: Option<ConsumerId>,
    pub messages: Range<Seq>,
}

impl Queue {
    pub(super) fn begin_reclaim(
        &mut self,
        session: SessionId,
        holding: Holding,
        turn: &mut Turn<'_>,
    ) {
        let Holding { channel, consumer, messages, until, .. } = holding;
        if messages.is_empty() {
            return;
        }
        let holder = (session, channel);
        let mut reserved = RangeSet::new();
        // What is being settled may have gone already, and would make the counts too low. The outbox
        // must know at once what a move has claimed of it.
        if until.is_none() && Lane::of(messages.start) != outbox::LANE {
            reserved.extend(self.lanes.of(messages.start).reserve(&messages));
        }
        for range in reserved.iter() {
            self.reserved_for.insert(range.clone(), (holder, consumer));
            self.count_as_held((holder, consumer), range.clone(), turn);
        }
        let rest = reserved.gaps(&messages).map(|messages| Reclaim { holder, consumer, messages });
        self.reclaims.extend(rest);
    }

    /// What has been settled since, or is held by someone else, is left out. The late ack for it is
    /// harmless.
    pub(super) fn serve_reclaims(&mut self, turn: &mut Turn<'_>) {
        while let Some(mut reclaim) = self.reclaims.pop() {
            if self.take_again(&mut reclaim, turn).is_none() {
                return self.reclaims.push(reclaim);
            }
        }
    }

    /// `None` if a read must come first.
    fn take_again(&mut self, reclaim: &mut Reclaim, turn: &mut Turn<'_>) -> Option<()> {
        let Reclaim { holder, consumer, ref mut messages } = *reclaim;
        while !messages.is_empty() {
            let ready = self.backlog_of(messages.start).first_ready_in(messages)?;
            if ready.is_empty() {
                break;
            }
            let held = self.hold_start_of(ready)?;
            messages.start = held.end;
            self.count_as_held((holder, consumer), held, turn);
        }
        Some(())
    }

    /// `None` if the body is not in memory.
    fn hold_start_of(&mut self, ready: Range<Seq>) -> Option<Range<Seq>> {
        let piece = self.backlog_of(ready.start).peek(ready, usize::MAX)?;
        self.hold(&piece);
        Some(piece.range())
    }

    fn count_as_held(&mut self, (holder, consumer): Owner, range: Range<Seq>, turn: &mut Turn<'_>) {
        let count = range.end - range.start;
        turn.sessions.hold(holder.0, count);
        if let Some(id) = consumer {
            self.consumers.holds((holder.0, id), u32::try_from(count).unwrap_or(u32::MAX));
        }
        self.holders.entry(holder).or_default().insert(range, consumer.map(|id| id.serial));
    }

    fn count_as_gone(&mut self, (holder, consumer): Owner, range: Range<Seq>, turn: &mut Turn<'_>) {
        let count = range.end - range.start;
        turn.sessions.settled(holder.0, count);
        if let Some(id) = consumer {
            self.consumers.settled((holder.0, id), u32::try_from(count).unwrap_or(u32::MAX));
        }
        if let Some(held) = self.holders.get_mut(&holder) {
            held.remove(range);
        }
    }

    /// Holds the reserved messages that a read of `span` has brought, before anyone can take them.
    /// Those that it has not brought were settled by someone else.
    pub(super) fn hold_reserved(&mut self, lane: Lane, mut span: Range<Seq>, turn: &mut Turn<'_>) {
        if self.reserved_for.is_empty() {
            return;
        }
        if self.lanes.find(lane.start()).is_some_and(|lane| !lane.has_paged()) {
            span = lane.start()..Lane(lane.0 + 1).start();
        }
        let within = |(range, owner): (&Range<Seq>, &Owner)| {
            (range.start.max(span.start)..range.end.min(span.end), *owner)
        };
        for (range, owner) in self.reserved_for.overlapping(&span).map(within).collect::<Vec<_>>() {
            self.reserved_for.remove(range.clone());
            let mut held = RangeSet::new();
            for mut ready in self.lanes.of(range.start).unreserve(&range) {
                while let Some(part) = self.hold_start_of(ready.clone()) {
                    ready.start = part.end;
                    held.insert(part);
                }
            }
            held.gaps(&range).for_each(|gone| self.count_as_gone(owner, gone, turn));
        }
    }

    /// Makes the messages that are reserved for these holders ready again. Like those of a lost
    /// node's clients, they come back flagged and with their delivery counts unchanged.
    pub(super) fn forget_reserved(&mut self, of: impl Fn(Holder) -> bool, turn: &mut Turn<'_>) {
        let own = self.reserved_for.iter().filter(|(_, (holder, _))| of(*holder));
        for (range, owner) in own.map(|(range, owner)| (range.clone(), *owner)).collect::<Vec<_>>()
        {
            self.reserved_for.remove(range.clone());
            self.lanes.of(range.start).unreserve(&range);
            self.count_as_gone(owner, range, turn);
        }
    }

    /// Whether any of the needed messages is still reserved. If so, it is read next.
    pub(super) fn read_reserved(&mut self, needed: &Needed) -> bool {
        let mut all = self.reserved_for.iter();
        let first = match needed {
            Needed::All => return !self.reserved_for.is_empty(),
            Needed::HeldBy(holder) => {
                all.find(|(_, (own, _))| own == holder).map(|(range, _)| range.start)
            }
            Needed::Messages(messages) => {
                let first = self.reserved_for.overlapping(messages).next();
                first.map(|(range, _)| range.start.max(messages.start))
            }
        };
        first.inspect(|seq| self.lanes.of(*seq).read_first(*seq)).is_some()
    }
}
