//! One queue: a state machine with no sockets, files or clock.
//!
//! A message comes in through `intake` and joins the queue's `contents`, in one of its `lanes`.
//! `delivery` hands it to one of the `consumers`, and `holders` records which channel has it. An
//! ack removes it. A message that is rejected, or that `expiry` finds too old or surplus, is
//! dropped or dead-lettered through the `outbox`. One that must wait for a time is in the
//! `schedule`.
//!
//! - `pacing` holds publishers back for a consumer, and `ttls` remembers earlier message TTLs.
//! - `claims` hands messages to an operator who moves them.
//! - `reclaims` gives consumers their unacked messages back after a failover.

mod claims;
mod consumers;
mod contents;
mod delivery;
mod expiry;
mod holders;
mod intake;
mod lanes;
mod outbox;
mod pacing;
mod reclaims;
mod schedule;
mod ttls;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use self::claims::Claims;
use self::consumers::Consumers;
use self::contents::Contents;
use self::holders::Holders;
use self::outbox::ForwardPolicy;
pub use self::outbox::LANE as OUTBOX_LANE;
use self::pacing::Pacing;
use self::reclaims::{Reclaimer, Reclaims};
use self::ttls::Ttls;
use crate::backlog::{Backlog, IdleLane};
use crate::catalog::QueueEntry;
use crate::catalog::settings::{Discipline, Overflow};
use crate::data::{Loaded, Millis, Query, QueueKey, Seq, State, StoredChunk, Tally, Write};
use crate::ids::{ConsumerId, SessionId};
use crate::limits::Limits;
use crate::rpc::delayed::DelayedRequest;
use crate::rpc::{
    Answer, ConsumerEvent, Holding, Outcome, Page, QueueRequest, ShardEvent, Span, Subscription,
};
use crate::status::{Counters, QueueStatus};
use crate::turn::{
    AllowanceWait, ConsumerKey, Counts, Holder, Needed, Phase, Purpose, ReadAhead, Sessions, Turn,
    Work,
};

/// The methods that a shard calls are described on its `Machine`.
#[derive(Debug)]
pub(crate) struct Queue {
    contents: Contents,
    consumers: Consumers,
    holders: Holders,
    /// The gets whose message waits for a read, a sync or an allowance, and whether each is no-ack.
    getters: VecDeque<(Holder, bool)>,
    claims: Claims,
    reclaims: Reclaims,
    pacing: Pacing,
    allowance_wait: AllowanceWait,
    /// A consumer has room, and waits only for the broker's reads, syncs or allowances.
    is_awaited: bool,
    /// The queue is auto-delete and its last known consumer has gone. It is closed once all
    /// consumers are known, unless another has turned up.
    is_auto_delete_due: bool,
    is_closed: bool,
    last_used: Millis,
    counters: Counters,
}

/// All that is kept of a queue while it has no message and no client.
#[derive(Debug)]
pub(crate) struct IdleState {
    pub counters: Counters,
    lanes: Box<[IdleLane]>,
    ttls: Ttls,
    last_used: Millis,
}

impl Queue {
    pub fn open(entry: Arc<QueueEntry>, states: Vec<State>, now: Millis) -> Self {
        Self {
            consumers: Consumers::new(entry.settings.single_active),
            contents: Contents::open(entry, states, now),
            holders: Holders::default(),
            getters: VecDeque::new(),
            claims: Claims::default(),
            reclaims: Reclaims::default(),
            pacing: Pacing::default(),
            allowance_wait: AllowanceWait::default(),
            is_awaited: false,
            is_auto_delete_due: false,
            is_closed: false,
            last_used: now,
            counters: Counters::default(),
        }
    }

    pub fn from_idle(entry: Arc<QueueEntry>, state: IdleState) -> Self {
        let IdleState { counters, lanes, ttls, last_used } = state;
        let mut queue = Self { counters, ..Self::open(entry, Vec::new(), last_used) };
        queue.contents.ttls = ttls;
        for backlog in lanes.into_iter().map(Backlog::from_idle) {
            queue.contents.lanes.get_or_insert(backlog.lane(), || backlog);
        }
        queue
    }

    pub fn idle_state(&self) -> Option<IdleState> {
        let Contents { lanes, schedule, outbox, ttls, dedup, .. } = &self.contents;
        // Channels that consume, get or claim are all holders.
        let is_unused = self.holders.is_empty()
            && self.consumers.have_all_gone()
            && !self.contents.has_leaving()
            && !(self.is_closed || self.is_auto_delete_due)
            && outbox.is_none()
            && schedule.is_unused()
            && dedup.is_blank();
        is_unused.then_some(())?;
        debug_assert!(
            self.getters.is_empty() && !self.reclaims.has_pending(),
            "every channel that waits for a queue is one of its holders"
        );
        let lanes = lanes.iter().map(Backlog::to_idle).collect::<Option<_>>()?;
        Some(IdleState {
            counters: self.counters,
            lanes,
            ttls: ttls.clone(),
            last_used: self.last_used,
        })
    }

    pub fn request(
        &mut self,
        session: SessionId,
        request: QueueRequest,
        turn: &mut Turn<'_>,
    ) -> Option<Answer> {
        match request {
            QueueRequest::Settle(settlement) => self.settle(session, &settlement, turn),
            QueueRequest::Consume(id, options) => {
                let is_added = self.consumers.add((session, id), &options);
                if is_added {
                    self.register((session, id.channel), turn);
                }
                // The answer must precede the first delivery, so it does not wait for the request
                // batch to be done.
                let answer = if is_added { Answer::Done } else { Answer::InUse };
                turn.sessions.notify(session, ShardEvent::Answer(answer));
            }
            QueueRequest::Cancel(id) => {
                self.remove_consumers(session, id, id, turn);
                return Some(Answer::Done);
            }
            QueueRequest::Get { channel, no_ack } => {
                self.register((session, channel), turn);
                self.getters.push_back(((session, channel), no_ack));
            }
            QueueRequest::Inspect => {
                self.last_used = turn.now;
                let counts = Counts { consumers: self.consumers.declared_len(), ..self.counts() };
                return Some(counts.into());
            }
            QueueRequest::Purge => {
                let counts = self.counts();
                self.reclaimer().forget_reserved(|_| true, turn);
                self.contents.purge(turn);
                return Some(counts.into());
            }
            QueueRequest::Meter(id, metered) => {
                self.consumers.meter((session, id), metered, turn.sessions);
            }
            QueueRequest::Grant(id, count) => self.consumers.grant((session, id), count),
            QueueRequest::Extent => {
                let outbox = self.contents.outbox.as_ref().map(|outbox| &outbox.lane);
                let lanes = self.contents.lanes.iter().chain(outbox);
                return Some(Answer::Extent(
                    lanes.map(Backlog::extent).collect(),
                    turn.timeline.clone().into(),
                ));
            }
            QueueRequest::Claim { channel, range, max_count } => {
                self.register((session, channel), turn);
                self.claims.add((session, channel), range, max_count);
            }
            QueueRequest::PurgeDeadLetters => {
                let messages = self.contents.purge_outbox(turn);
                return Some(Counts { messages, ..self.counts() }.into());
            }
            QueueRequest::Delayed(request) => {
                if let DelayedRequest::Claim(channel, _) = request {
                    self.register((session, channel), turn);
                }
                return self.contents.schedule.request(session, request);
            }
            QueueRequest::Append(_) | QueueRequest::Delete { .. } | QueueRequest::Browse(_) => {}
        }
        None
    }

    pub fn release(&mut self, holder @ (session, channel): Holder, turn: &mut Turn<'_>) {
        let [first, last] = [0, u64::MAX].map(|serial| ConsumerId { channel, serial });
        self.remove_consumers(session, first, last, turn);
        self.getters.retain(|(getter, _)| *getter != holder);
        self.claims.release(holder);
        self.reclaimer().release(holder, turn);
        self.contents.schedule.release(holder);
        for range in self.holders.release(holder) {
            turn.sessions.settled(session, range.end - range.start);
            self.contents.settle(range, Outcome::Return { failed: true }, turn);
        }
    }

    pub fn resume(
        &mut self,
        session: SessionId,
        subscription: &Subscription,
        turn: &mut Turn<'_>,
    ) -> bool {
        self.apply_phase(turn.phase);
        self.register((session, subscription.id.channel), turn);
        self.consumers.resume(session, subscription)
    }

    pub fn reclaim(&mut self, session: SessionId, holding: Holding, turn: &mut Turn<'_>) {
        self.register((session, holding.channel), turn);
        self.reclaimer().begin(session, holding, turn);
    }

    pub fn must_read(&mut self, needed: &Needed) -> bool {
        self.reclaimer().read_reserved(needed)
    }

    pub fn is_reclaiming(&self) -> bool {
        self.reclaims.has_pending()
    }

    pub fn unstall(&mut self, consumer: ConsumerKey) {
        self.consumers.unstall(consumer);
    }

    pub fn loaded(&mut self, purpose: Purpose, loaded: Loaded, turn: &mut Turn<'_>) {
        match (purpose, loaded) {
            (Purpose::Lane(lane), Loaded::Chunks { covered, chunks }) => {
                let end =
                    chunks.iter().map(|stored| stored.range().end).fold(covered.end, Seq::max);
                let span = covered.start..end;
                if let Some(lane) = self.contents.all_lanes().find(|backlog| backlog.lane() == lane)
                {
                    lane.finish_read(covered, chunks);
                }
                self.reclaimer().hold_reserved(lane, span, turn);
            }
            (_, Loaded::Due { mut messages, mut next }) => {
                if self.contents.schedule.is_reading_due() {
                    self.contents.admit_due(&mut messages, &mut next, turn);
                }
                let taken = self.contents.schedule.finish_read(messages, next, turn.sessions);
                for delayed in taken.due {
                    self.accept_due(delayed, turn);
                }
                for delayed in taken.moved {
                    self.contents.forget_ids_of(&delayed, turn);
                }
            }
            _ => {}
        }
    }

    pub fn forwarded(&mut self, target: QueueKey, next: Seq, catalog_index: u64) {
        if let Some(outbox) = &mut self.contents.outbox {
            outbox.forwarded(target, next, catalog_index);
        }
    }

    pub fn dispatch(&mut self, turn: &mut Turn<'_>) {
        self.apply_phase(turn.phase);
        if turn.phase == Phase::Gathering {
            // A dead letter must be written in the batch that removes its message from the lane.
            if let Some(outbox) = &mut self.contents.outbox {
                outbox.seal(turn);
            }
            return self.reclaimer().serve(turn);
        }
        if self.is_closed {
            self.contents.flush_leaving(self.is_closed, turn);
        } else {
            self.serve(turn);
        }
        let is_claim_waiting = !self.is_closed && self.claims.wants_outbox();
        if let Some(outbox) = &mut self.contents.outbox {
            outbox.is_claim_waiting = is_claim_waiting;
            let policy = match self.contents.entry.settings.is_at_least_once() {
                _ if self.is_closed || self.contents.entry.owner.is_some() => {
                    ForwardPolicy::NeverWait
                }
                true => ForwardPolicy::AtLeastOnce,
                false => ForwardPolicy::AtMostOnce,
            };
            outbox.forward(&self.contents.entry, policy, turn);
        }
    }

    pub fn collect(&mut self, mut read_ahead: ReadAhead, turn: &Turn<'_>, work: &mut Work) {
        if turn.phase == Phase::Complete {
            self.close_if_expired(turn.now, work);
        }
        self.update_pacing(turn);
        if let Some(time) = self.pacing.deadline() {
            work.wake_by(time);
        }
        self.move_watermarks(turn);
        if self.contents.entry.settings.discipline != Discipline::Fifo
            || !self.has_consumers_to_serve()
        {
            read_ahead.ahead_bytes = 0;
        }
        self.contents.collect(read_ahead, turn, work);
    }

    pub fn counts(&self) -> Counts {
        // Messages over the limit are about to be delivered or dropped.
        let settings = &self.contents.entry.settings;
        let limit = settings.max_length.filter(|_| settings.overflow == Overflow::DropHead);
        let messages = self.contents.lanes.ready().count.min(limit.unwrap_or(u64::MAX));
        Counts { messages, consumers: self.consumers.len() }
    }

    pub fn status(&mut self) -> QueueStatus {
        let outbox =
            self.contents.outbox.as_mut().map(|outbox| outbox.lane.ready() + outbox.lane.held());
        let durable = self.contents.all_lanes().map(|lane| lane.durable()).sum::<Tally>();
        QueueStatus {
            ready: Tally { count: self.counts().messages, ..self.contents.lanes.ready() },
            unacked: self.contents.lanes.iter_mut().map(Backlog::held).sum(),
            delayed: self.contents.schedule.waiting(),
            persistent: durable + self.contents.schedule.durable(),
            forwarding: outbox.unwrap_or_default(),
            consumers: self.consumers.len(),
            active_consumer: self.consumers.active(),
            counters: self.counters,
            ..QueueStatus::default()
        }
    }

    pub fn browse(&self, span: &Span) -> Result<Page, Query> {
        self.contents
            .find_backlog(span.range.start)
            .map_or(Ok(Page::default()), |lane| lane.browser().browse(span))
    }

    pub fn add_runs(&self, stored: StoredChunk, range: &Range<Seq>, page: &mut Page) {
        if let Some(lane) = self.contents.find_backlog(stored.first) {
            lane.browser().add_runs(stored, range, page);
        }
    }

    pub fn reconfigure(&mut self, entry: Arc<QueueEntry>, turn: &Turn<'_>) {
        if entry.settings.expires != self.contents.entry.settings.expires {
            self.last_used = turn.now;
        }
        self.contents.reconfigure(entry, turn);
    }

    pub fn holds_back_publishers(&self) -> bool {
        !self.is_closed && (self.pacing.is_on() || self.must_drop())
    }

    pub fn is_paging(&self, limits: &Limits) -> bool {
        self.contents.is_paging(limits)
    }

    pub fn is_forwarding(&self) -> bool {
        self.contents.is_forwarding()
    }

    pub fn has_waiting_messages(&self) -> bool {
        self.contents.has_waiting_messages()
    }

    pub fn memory(&self) -> usize {
        self.contents.memory()
    }

    pub fn evict(&mut self) {
        self.contents.all_lanes().for_each(Backlog::evict);
    }

    pub fn close(&mut self) {
        self.is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn remove(self, sessions: &mut Sessions, writes: &mut Vec<Write>) {
        for (session, id) in self.consumers.keys() {
            sessions.notify(session, ShardEvent::Consumer(id, ConsumerEvent::Cancelled));
        }
        let getters = self.getters.into_iter().map(|(holder, _)| holder);
        for (session, _) in getters.chain(self.claims.holders()) {
            sessions.notify(session, ShardEvent::Answer(Answer::Gone));
        }
        self.holders.discard(self.contents.entry.record.key, sessions);
        self.contents.discard(sessions, writes);
    }

    fn reclaimer(&mut self) -> Reclaimer<'_> {
        let Self { reclaims, contents, holders, consumers, .. } = self;
        Reclaimer { reclaims, contents, holders, consumers }
    }

    fn must_drop(&self) -> bool {
        self.contents.must_drop(self.is_awaited)
    }

    fn update_pacing(&mut self, turn: &Turn<'_>) {
        self.pacing.update(&self.contents, self.has_consumers_to_serve(), turn);
    }

    fn register(&mut self, holder @ (session, channel): Holder, turn: &mut Turn<'_>) {
        self.holders.register(holder);
        turn.sessions.register(session, channel, self.contents.entry.record.key);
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
            self.is_auto_delete_due |= self.contents.entry.record.auto_delete
                && self.consumers.have_all_gone()
                && !(self.contents.entry.is_stored() && turn.sessions.is_shutting_down(session));
            self.apply_phase(turn.phase);
            self.last_used = turn.now;
        }
    }

    /// Elects a single active consumer and decides on an auto-delete, both of which wait until all
    /// consumers are known.
    fn apply_phase(&mut self, phase: Phase) {
        self.consumers.suspend_elections(phase != Phase::Complete);
        if phase == Phase::Complete {
            self.is_closed |=
                std::mem::take(&mut self.is_auto_delete_due) && self.consumers.have_all_gone();
        }
    }

    fn has_consumers_to_serve(&self) -> bool {
        !self.consumers.is_empty() && !self.contents.entry.record.is_paused
    }

    fn move_watermarks(&mut self, turn: &Turn<'_>) {
        let discipline = self.contents.entry.settings.discipline;
        let lookahead = self.consumers.lookahead();
        let has_leaving = self.contents.has_leaving();
        for lane in self.contents.lanes.iter_mut() {
            if !self.holders.is_empty() {
                lane.advance_watermark(discipline, lookahead, turn.position);
            } else if !has_leaving {
                lane.retract_watermark();
            }
        }
    }

    /// Closes the queue if `x-expires` says so.
    fn close_if_expired(&mut self, now: Millis, work: &mut Work) {
        if let Some(expires) = self.contents.entry.settings.expires
            && self.consumers.is_empty()
            && self.getters.is_empty()
        {
            let due = self.last_used.saturating_add(expires + 1);
            if due <= now { self.is_closed = true } else { work.wake_by(due) }
        }
    }
}
