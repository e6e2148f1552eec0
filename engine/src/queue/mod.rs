//! One queue: a state machine with no sockets, files or clock.

mod claims;
mod consumers;
mod delivery;
mod departure;
mod dormant;
mod expiry;
mod intake;
mod lanes;
mod machine;
mod outbox;
mod reclaims;
mod schedule;
mod state_machine;
mod ttls;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeMap;

use self::claims::Claim;
use self::consumers::Consumers;
use self::departure::Fate;
pub(crate) use self::dormant::Dormant;
use self::lanes::Lanes;
pub use self::outbox::LANE as OUTBOX_LANE;
use self::outbox::Outbox;
use self::reclaims::{Owner, Reclaim};
use self::schedule::Schedule;
use self::ttls::Ttls;
use crate::backlog::Backlog;
use crate::catalog::QueueEntry;
use crate::data::{IdHash, Lane, Millis, Seq, State, Tally};
use crate::dedup::Dedup;
use crate::ids::{ConsumerId, SessionId};
use crate::status::{Counters, DropReason};
use crate::turn::{AllowanceWait, Discards, Holder, Phase, Reservation, Turn, Work};

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(crate) struct Queue {
    entry: Arc<QueueEntry>,
    is_closed: bool,
    /// Its last known consumer has gone, and it is to be deleted unless another turns up.
    is_deserted: bool,
    lanes: Lanes,
    consumers: Consumers,
    /// Gets whose message awaits a read or a sync, and whether each is no-ack.
    getters: VecDeque<(Holder, bool)>,
    claims: Vec<Claim>,
    /// The next is last.
    reclaims: Vec<Reclaim>,
    /// Messages that `holders` has, and that have not been read since a failover.
    reserved_for: RangeMap<Seq, Owner>,
    /// Each open channel that has used the queue, and the unacked messages that it holds, with the
    /// serial of the consumer that has each.
    holders: BTreeMap<Holder, RangeMap<Seq, Option<u64>>>,
    /// Messages that the queue itself holds until it has their bodies.
    leaving: VecDeque<(Range<Seq>, Fate)>,
    /// For the copies of messages that leave, and of those whose delay is over.
    leaving_reservation: Reservation,
    waking_reservation: Reservation,
    schedule: Schedule,
    outbox: Option<Box<Outbox>>,
    dedup: Dedup,
    /// The ids of held messages, and whether each is durable.
    held_ids: BTreeMap<Seq, (IdHash, bool)>,
    /// A consumer has room, and waits only for the broker.
    is_awaited: bool,
    allowance_wait: AllowanceWait,
    is_pacing: bool,
    paced_until: Option<Millis>,
    last_used: Millis,
    ttls: Ttls,
    counters: Counters,
    discards: Discards,
}

impl Queue {
    pub fn open(entry: Arc<QueueEntry>, states: Vec<State>, now: Millis) -> Self {
        let mut queue = Self {
            consumers: Consumers::new(entry.settings.single_active),
            ttls: Ttls::declared(&entry),
            counters: Counters::default(),
            discards: Discards::default(),
            claims: Vec::new(),
            entry,
            is_closed: false,
            is_deserted: false,
            reclaims: Vec::new(),
            reserved_for: RangeMap::new(),
            lanes: Lanes::default(),
            getters: VecDeque::new(),
            holders: BTreeMap::new(),
            leaving: VecDeque::new(),
            leaving_reservation: Reservation::default(),
            waking_reservation: Reservation::default(),
            schedule: Schedule::default(),
            outbox: None,
            dedup: Dedup::default(),
            held_ids: BTreeMap::new(),
            is_awaited: false,
            allowance_wait: AllowanceWait::default(),
            is_pacing: false,
            paced_until: None,
            last_used: now,
        };
        for state in states {
            match state {
                State::Lane(state) if Lane::of(state.tail) == outbox::LANE => {
                    queue.outbox = Some(Outbox::new(Backlog::restored(state)).into());
                }
                State::Lane(state) => {
                    queue.lanes.get_or_insert(Lane::of(state.tail), || Backlog::restored(state));
                }
                State::Schedule { next_serial } => {
                    queue.schedule = Schedule::restored(next_serial, None);
                }
                State::CountedSchedule { next_serial, count, body_bytes } => {
                    let stored = Tally { count, body_bytes };
                    queue.schedule = Schedule::restored(next_serial, Some(stored));
                }
                State::Ttls { current, earlier } => queue.ttls = Ttls::restored(current, earlier),
                _ => {}
            }
        }
        queue.ttls.set(queue.entry.settings.message_ttl, now);
        queue
    }

    fn open_outbox(outbox: &mut Option<Box<Outbox>>) -> &mut Outbox {
        outbox.get_or_insert_with(|| Outbox::new(Backlog::new(outbox::LANE)).into())
    }

    fn all_lanes(&mut self) -> impl Iterator<Item = &mut Backlog> {
        self.lanes.iter_mut().chain(self.outbox.as_mut().map(|outbox| &mut outbox.lane))
    }

    /// The outbox, if the message with this number is in it.
    fn outbox_of(&mut self, seq: Seq) -> Option<&mut Outbox> {
        (Lane::of(seq) == outbox::LANE).then(|| Self::open_outbox(&mut self.outbox))
    }

    /// The lane that has the message with this number, which may be the outbox's.
    fn backlog_of(&mut self, seq: Seq) -> &mut Backlog {
        if Lane::of(seq) == outbox::LANE {
            return &mut Self::open_outbox(&mut self.outbox).lane;
        }
        self.lanes.of(seq)
    }

    fn find_backlog(&self, seq: Seq) -> Option<&Backlog> {
        if Lane::of(seq) == outbox::LANE {
            return self.outbox.as_ref().map(|outbox| &outbox.lane);
        }
        self.lanes.find(seq)
    }

    fn enrol(&mut self, holder @ (session, channel): Holder, turn: &mut Turn<'_>) {
        self.holders.entry(holder).or_default();
        turn.sessions.enrol(session, channel, self.entry.record.key);
        self.last_used = turn.now;
    }

    fn remove_consumers(
        &mut self,
        session: SessionId,
        first: ConsumerId,
        last: ConsumerId,
        turn: &Turn<'_>,
    ) {
        if self.consumers.remove((session, first), (session, last)) {
            self.is_deserted |= self.entry.record.auto_delete
                && self.consumers.have_all_gone()
                && !(self.entry.is_stored() && turn.sessions.is_shutting_down(session));
            self.follow(turn.phase);
            self.last_used = turn.now;
        }
    }

    /// Decides what waited for all consumers to be known.
    fn follow(&mut self, phase: Phase) {
        self.consumers.suspend_elections(phase != Phase::Complete);
        if phase == Phase::Complete {
            self.is_closed |=
                std::mem::take(&mut self.is_deserted) && self.consumers.have_all_gone();
        }
    }

    fn is_mirrored(&self, turn: &Turn<'_>) -> bool {
        turn.catalog.is_clustered() && self.entry.is_stored()
    }

    fn has_takers(&self) -> bool {
        !self.consumers.is_empty() && !self.entry.record.is_paused
    }

    fn purge(&mut self, turn: &mut Turn<'_>) {
        self.forget_reserved(|_| true, turn);
        let purged = self.lanes.ready() + self.schedule.waiting();
        self.discards.dropped[DropReason::Purged] += purged.count;
        self.lanes.iter_mut().for_each(Backlog::purge);
        self.schedule.purge();
        // The outbox of a delayed exchange has its own messages, and a queue's has dead letters.
        if self.entry.settings.holds_delayed {
            self.purge_outbox(turn);
        }
        if self.entry.settings.dedup.is_some_and(|dedup| dedup.ttl.is_none()) {
            self.dedup.clear(turn.position);
            for &(id, durable) in self.held_ids.values() {
                self.dedup.remember(id, durable, None, turn);
            }
        }
    }

    /// Returns how many messages that dropped.
    fn purge_outbox(&mut self, turn: &Turn<'_>) -> u64 {
        let count = self.outbox.as_mut().map_or(0, |outbox| outbox.purge(turn));
        self.discards.dropped[DropReason::Purged] += count;
        count
    }

    fn move_horizons(&mut self, turn: &Turn<'_>) {
        let discipline = self.entry.settings.discipline;
        let lookahead = self.consumers.lookahead();
        for lane in self.lanes.iter_mut() {
            if !self.holders.is_empty() {
                lane.advance_horizon(discipline, lookahead, turn.position);
            } else if self.leaving.is_empty() {
                lane.retract_horizon();
            }
        }
    }

    /// Closes the queue if `x-expires` says so.
    fn check_use(&mut self, now: Millis, work: &mut Work) {
        if let Some(expires) = self.entry.settings.expires
            && self.consumers.is_empty()
            && self.getters.is_empty()
        {
            let due = self.last_used.saturating_add(expires + 1);
            if due <= now { self.is_closed = true } else { work.wake_by(due) }
        }
    }
}

pub use self::state_machine::Machine;
