//! Giving consumers back the messages that they held under the shard's previous leader.
//!
//! Paged messages are [reserved](crate::backlog::Backlog::reserve) for them at once, and read
//! later. The others are held again before the shard serves.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};

use super::consumers::Consumers;
use super::contents::Contents;
use super::holders::Holders;
use super::outbox;
use crate::data::{Lane, Seq};
use crate::ids::{ConsumerId, SessionId};
use crate::rpc::Holding;
use crate::turn::{Holder, Needed, Turn};

/// A channel, and its consumer unless the messages came from a get.
type Owner = (Holder, Option<ConsumerId>);

#[derive(Debug)]
struct Reclaim {
    holder: Holder,
    consumer: Option<ConsumerId>,
    messages: Range<Seq>,
}

#[derive(Debug, Default)]
pub struct Reclaims {
    /// The messages that have yet to be held again. The next is last.
    pending: Vec<Reclaim>,
    /// The messages that already count as held, and have not been read since the failover.
    reserved_for: RangeMap<Seq, Owner>,
}

impl Reclaims {
    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }
}

/// The parts of a queue that reclaiming changes, borrowed for one step.
pub struct Reclaimer<'a> {
    pub reclaims: &'a mut Reclaims,
    pub contents: &'a mut Contents,
    pub holders: &'a mut Holders,
    pub consumers: &'a mut Consumers,
}

impl Reclaimer<'_> {
    pub fn begin(&mut self, session: SessionId, holding: Holding, turn: &mut Turn<'_>) {
        let Holding { channel, consumer, messages, until, .. } = holding;
        if messages.is_empty() {
            return;
        }
        let holder = (session, channel);
        let mut reserved = RangeSet::new();
        // Messages that are being settled may be gone already, and reserving them would make the
        // counts too low. The outbox must know at once what a move has claimed. So neither kind is
        // reserved.
        if until.is_none() && Lane::of(messages.start) != outbox::LANE {
            reserved.extend(self.contents.lanes.of(messages.start).reserve(&messages));
        }
        for range in reserved.iter() {
            self.reclaims.reserved_for.insert(range.clone(), (holder, consumer));
            self.count_as_held((holder, consumer), range.clone(), turn);
        }
        let rest = reserved.gaps(&messages).map(|messages| Reclaim { holder, consumer, messages });
        self.reclaims.pending.extend(rest);
    }

    /// Holds the pending messages again, until a read is needed. A message that has been settled
    /// since, or that another channel holds, is left out, and a late ack for it is harmless.
    pub fn serve(&mut self, turn: &mut Turn<'_>) {
        while let Some(mut reclaim) = self.reclaims.pending.pop() {
            if self.take_again(&mut reclaim, turn).is_none() {
                return self.reclaims.pending.push(reclaim);
            }
        }
    }

    /// `None` if a read must come first.
    fn take_again(&mut self, reclaim: &mut Reclaim, turn: &mut Turn<'_>) -> Option<()> {
        let Reclaim { holder, consumer, ref mut messages } = *reclaim;
        while !messages.is_empty() {
            let ready = self.contents.backlog_of(messages.start).first_ready_in(messages)?;
            if ready.is_empty() {
                break;
            }
            let held = self.hold_start_of(ready)?;
            messages.start = held.end;
            self.count_as_held((holder, consumer), held, turn);
        }
        Some(())
    }

    /// Holds the first messages of `ready`. `None` if their body is not in memory.
    fn hold_start_of(&mut self, ready: Range<Seq>) -> Option<Range<Seq>> {
        let piece = self.contents.backlog_of(ready.start).peek(ready, usize::MAX)?;
        self.contents.hold(&piece);
        Some(piece.range())
    }

    fn count_as_held(&mut self, (holder, consumer): Owner, range: Range<Seq>, turn: &mut Turn<'_>) {
        let count = range.end - range.start;
        turn.sessions.hold(holder.0, count);
        if let Some(id) = consumer {
            self.consumers.add_unacked((holder.0, id), u32::try_from(count).unwrap_or(u32::MAX));
        }
        self.holders.insert(holder, range, consumer.map(|id| id.serial));
    }

    fn count_as_gone(&mut self, (holder, consumer): Owner, range: Range<Seq>, turn: &mut Turn<'_>) {
        let count = range.end - range.start;
        turn.sessions.settled(holder.0, count);
        if let Some(id) = consumer {
            self.consumers.settled((holder.0, id), u32::try_from(count).unwrap_or(u32::MAX));
        }
        self.holders.remove(holder, range);
    }

    /// Holds the reserved messages that a read of `span` has brought, before any consumer can take
    /// them. Those that the read has not brought were settled by another channel.
    pub fn hold_reserved(&mut self, lane: Lane, mut span: Range<Seq>, turn: &mut Turn<'_>) {
        if self.reclaims.reserved_for.is_empty() {
            return;
        }
        if self.contents.lanes.find(lane.start()).is_some_and(|lane| !lane.has_paged()) {
            span = lane.start()..Lane(lane.0 + 1).start();
        }
        let within = |(range, owner): (&Range<Seq>, &Owner)| {
            (range.start.max(span.start)..range.end.min(span.end), *owner)
        };
        for (range, owner) in
            self.reclaims.reserved_for.overlapping(&span).map(within).collect::<Vec<_>>()
        {
            self.reclaims.reserved_for.remove(range.clone());
            let mut held = RangeSet::new();
            for mut ready in self.contents.lanes.of(range.start).unreserve(&range) {
                while let Some(part) = self.hold_start_of(ready.clone()) {
                    ready.start = part.end;
                    held.insert(part);
                }
            }
            held.gaps(&range).for_each(|gone| self.count_as_gone(owner, gone, turn));
        }
    }

    /// Makes the messages that are reserved for these holders ready again. Like those of a lost
    /// node's clients, they come back flagged `redelivered` and with their delivery counts
    /// unchanged.
    pub fn forget_reserved(&mut self, of: impl Fn(Holder) -> bool, turn: &mut Turn<'_>) {
        let own = self.reclaims.reserved_for.iter().filter(|(_, (holder, _))| of(*holder));
        for (range, owner) in own.map(|(range, owner)| (range.clone(), *owner)).collect::<Vec<_>>()
        {
            self.reclaims.reserved_for.remove(range.clone());
            self.contents.lanes.of(range.start).unreserve(&range);
            self.count_as_gone(owner, range, turn);
        }
    }

    /// Whether any of the needed messages is still reserved. If so, its chunk is read next.
    pub fn read_reserved(&mut self, needed: &Needed) -> bool {
        let mut all = self.reclaims.reserved_for.iter();
        let first = match needed {
            Needed::All => return !self.reclaims.reserved_for.is_empty(),
            Needed::HeldBy(holder) => {
                all.find(|(_, (own, _))| own == holder).map(|(range, _)| range.start)
            }
            Needed::Messages(messages) => {
                let first = self.reclaims.reserved_for.overlapping(messages).next();
                first.map(|(range, _)| range.start.max(messages.start))
            }
        };
        first.inspect(|seq| self.contents.lanes.of(*seq).read_first(*seq)).is_some()
    }

    /// Gives up on the messages of a channel that has closed.
    pub fn release(&mut self, holder: Holder, turn: &mut Turn<'_>) {
        self.reclaims.pending.retain(|reclaim| reclaim.holder != holder);
        self.forget_reserved(|own| own == holder, turn);
    }
}
