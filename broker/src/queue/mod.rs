//! One queue: a state machine with no sockets, files or clock.

mod backlog;
mod consumers;
mod horizon;
mod slot;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use lebre_store::catalog::QueueKind;
use lebre_store::{Chunk, QueueKey, Seq, Write};
use rangemap::RangeSet;

pub(crate) use self::backlog::{Backlog, Writes};
use self::consumers::{Consumers, MIN_LOOKAHEAD};
use crate::catalog::QueueEntry;
use crate::handoff::{
    Answer, ChannelId, ConsumerId, ConsumerOptions, News, Notice, Run, SessionId, Settlement,
};
use crate::shard::Sessions;

/// Counts a shard's journal batches from 1.
pub(crate) type Position = u64;

/// How long publishers may be held back for a consumer. After that it counts as slow.
const PACING: Duration = Duration::from_millis(100);

type Holder = (SessionId, ChannelId);

/// Which messages outlive a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Keeps {
    Nothing,
    Persistent,
    Everything,
}

#[derive(Debug)]
pub(crate) struct Queue {
    key: QueueKey,
    keeps: Keeps,
    auto_delete: bool,
    /// Its removal from the catalog is under way. It delivers nothing and takes nothing.
    pub closed: bool,
    pub backlog: Backlog,
    pub consumers: Consumers,
    /// Gets whose message awaits a read or a sync, and whether each is no-ack.
    getters: VecDeque<(Holder, bool)>,
    /// Each open channel that has used the queue, and the unacked messages that it holds.
    holders: BTreeMap<Holder, RangeSet<Seq>>,
    paced_until: Option<Instant>,
}

impl Queue {
    pub fn new(entry: &QueueEntry, backlog: Backlog) -> Self {
        Self {
            key: entry.record.key,
            keeps: match entry.record.kind {
                _ if !entry.is_stored() => Keeps::Nothing,
                QueueKind::Classic => Keeps::Persistent,
                QueueKind::Quorum => Keeps::Everything,
            },
            auto_delete: entry.record.auto_delete,
            closed: false,
            backlog,
            consumers: Consumers::default(),
            getters: VecDeque::new(),
            holders: BTreeMap::new(),
            paced_until: None,
        }
    }

    /// Until when publishers should wait, if a consumer is behind and may yet catch up. Without
    /// this they would outrun even a fast consumer, and everything would go through the disk.
    pub fn pace(&mut self, memory_limit: usize, now: Instant) -> Option<Instant> {
        if self.backlog.is_paged() {
            return None;
        }
        if self.consumers.is_empty() || self.backlog.fresh_memory() <= memory_limit {
            self.paced_until = None;
            return None;
        }
        Some(*self.paced_until.get_or_insert(now + PACING)).filter(|&until| now < until)
    }

    /// Returns whether the append depends on the batch at `position`.
    pub fn append(
        &mut self,
        chunk: Chunk,
        persistent: bool,
        memory_limit: usize,
        position: Position,
        now: Instant,
    ) -> bool {
        let durable =
            self.keeps == Keeps::Everything || (self.keeps == Keeps::Persistent && persistent);
        let page =
            self.backlog.fresh_memory() > memory_limit && self.pace(memory_limit, now).is_none();
        self.backlog.append(chunk, durable, page, position)
    }

    fn enrol(&mut self, holder @ (session, channel): Holder, sessions: &mut Sessions) {
        self.holders.entry(holder).or_default();
        sessions.enrol(session, channel, self.key);
    }

    pub fn consume(
        &mut self,
        session: SessionId,
        id: ConsumerId,
        options: ConsumerOptions,
        sessions: &mut Sessions,
    ) -> Answer {
        if !self.consumers.add((session, id), options) {
            return Answer::InUse;
        }
        self.enrol((session, id.channel), sessions);
        Answer::Done
    }

    pub fn cancel(&mut self, session: SessionId, id: ConsumerId) {
        self.remove_consumers(session, id, id);
    }

    fn remove_consumers(&mut self, session: SessionId, first: ConsumerId, last: ConsumerId) {
        if self.consumers.remove((session, first), (session, last)) {
            self.closed |= self.auto_delete && self.consumers.is_empty();
        }
    }

    /// The answer comes from `dispatch`.
    pub fn get(&mut self, holder: Holder, no_ack: bool, sessions: &mut Sessions) {
        self.enrol(holder, sessions);
        self.getters.push_back((holder, no_ack));
    }

    pub fn settle(&mut self, session: SessionId, settlement: &Settlement, sessions: &mut Sessions) {
        let Settlement { channel, consumer, messages, requeue } = settlement;
        let Some(held) = self.holders.get_mut(&(session, *channel)) else { return };
        if messages.is_empty() {
            return;
        }
        // Only what the channel holds counts, so that a stale settlement is harmless.
        let mut count = 0;
        for overlap in held.overlapping(messages) {
            let range = overlap.start.max(messages.start)..overlap.end.min(messages.end);
            count += range.end - range.start;
            if *requeue { self.backlog.requeue(range) } else { self.backlog.settle(range) }
        }
        held.remove(messages.clone());
        sessions.settled(session, count);
        if let Some(id) = *consumer {
            self.consumers.settled((session, id), u32::try_from(count).unwrap_or(u32::MAX));
        }
    }

    /// Forgets a channel, and requeues what it held.
    pub fn release(&mut self, holder @ (session, channel): Holder, sessions: &mut Sessions) {
        let [first, last] = [0, u64::MAX].map(|serial| ConsumerId { channel, serial });
        self.remove_consumers(session, first, last);
        self.getters.retain(|(getter, _)| *getter != holder);
        for range in self.holders.remove(&holder).into_iter().flatten() {
            sessions.settled(session, range.end - range.start);
            self.backlog.requeue(range);
        }
    }

    /// Delivers all that can be delivered now.
    pub fn dispatch(&mut self, committed: Position, sessions: &mut Sessions) {
        if self.closed {
            return;
        }
        while let Some(&(holder @ (session, _), no_ack)) = self.getters.front() {
            let answer = if self.backlog.ready_count() == 0 {
                Answer::Empty
            } else if !no_ack && !sessions.may_hold_more(session) {
                Answer::TooManyUnacked
            } else {
                let Some(run) = self.backlog.take(1, usize::MAX, committed) else { return };
                self.hand_over(holder, &run, no_ack, sessions);
                Answer::Got { run, remaining: self.backlog.ready_count() }
            };
            sessions.notify(session, Notice::Answer(answer));
            self.getters.pop_front();
        }
        while self.backlog.ready_count() > 0 {
            let Some(turn) = self.consumers.next_turn(self.key, sessions) else { return };
            let Some(run) = self.backlog.take(turn.max_count, turn.max_bytes, committed) else {
                return;
            };
            let (session, id) = turn.consumer;
            self.consumers.took(&turn, run.messages.count());
            self.hand_over((session, id.channel), &run, turn.no_ack, sessions);
            sessions.notify(session, Notice::Consumer(id, News::Deliver(run)));
        }
        self.consumers.return_grants(sessions);
    }

    fn hand_over(&mut self, holder: Holder, run: &Run, no_ack: bool, sessions: &mut Sessions) {
        sessions.charge(holder.0, run, no_ack);
        if no_ack {
            self.backlog.settle(run.range());
        } else {
            self.holders.entry(holder).or_default().insert(run.range());
        }
    }

    /// Whether someone would take a message now.
    pub fn has_taker(&self) -> bool {
        !self.closed && (!self.getters.is_empty() || self.consumers.any_may_have_room())
    }

    /// This queue's part of the batch at `position`.
    pub fn take_writes(&mut self, position: Position) -> Writes {
        let lookahead = match (self.holders.is_empty(), self.consumers.is_empty()) {
            (true, _) => 0,
            (false, true) => MIN_LOOKAHEAD,
            (false, false) => self.consumers.lookahead(),
        };
        self.backlog.move_horizon(lookahead, position);
        self.backlog.take_writes()
    }

    /// Tells those who were using the queue, and returns the writes that remove it from disk.
    pub fn remove(self, sessions: &mut Sessions) -> Vec<Write> {
        for (session, id) in self.consumers.keys() {
            sessions.notify(session, Notice::Consumer(id, News::Cancelled));
        }
        for ((session, _), _) in self.getters {
            sessions.notify(session, Notice::Answer(Answer::Gone));
        }
        for ((session, channel), held) in self.holders {
            sessions.settled(session, held.iter().map(|range| range.end - range.start).sum());
            sessions.withdraw(session, channel, self.key);
        }
        self.backlog.discard()
    }
}
