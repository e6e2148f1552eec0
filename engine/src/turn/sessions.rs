//! What a shard knows of each connection: its request batches in progress, how many more deliveries
//! it can take, and the events that it has yet to be sent.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use foldhash::HashMap;

use super::allowance::{self, Allowance, AllowanceState};
use crate::data::{Millis, QueueKey};
use crate::ids::{ChannelId, ConsumerId, LeaderEpoch, LeaseId, SessionId};
use crate::limits::Limits;
use crate::rpc::{Answer, EventBatch, Run, ShardEvent, WindowUpdate};
use crate::status::DropReason;
use crate::turn::Position;

/// A connection that waits for nothing is not woken until this many of its request batches are
/// done, or enough of its credit has come back.
const QUIET_REQUEST_BATCHES: u64 = 64;

/// A request batch that has been acted on. It is done once the journal has reached `position` and
/// the queues in `removals` are gone.
#[derive(Debug, Default)]
pub struct Pending {
    pub awaited: bool,
    pub position: Position,
    /// The closed queues that the request batch touched, which the catalog has yet to remove.
    pub removals: Vec<QueueKey>,
    /// The publishing credit that the request batch took, by queue.
    pub credit: Vec<(QueueKey, usize)>,
    pub answer: Option<Answer>,
    /// Sent only once the request batch is done, since another leader might decide otherwise.
    pub refusals: Vec<(ChannelId, Range<u64>)>,
    pub declined: Vec<(QueueKey, DropReason)>,
}

#[derive(Debug, Default)]
struct Session {
    received: u64,
    /// The latest request batch that was resent before it was done.
    repeated: u64,
    done: u64,
    pending: VecDeque<Pending>,
    window_used: usize,
    allowance: Allowance,
    unacked: u64,
    stalled: VecDeque<(QueueKey, ConsumerId)>,
    queues_by_channel: BTreeMap<ChannelId, BTreeSet<QueueKey>>,
    events: Vec<ShardEvent>,
    credit: usize,
    reported: u64,
    must_report: bool,
    is_listed: bool,
    is_shutting_down: bool,
}

#[derive(Debug)]
pub struct Sessions {
    limits: Limits,
    all: HashMap<SessionId, Session>,
    /// The sessions that may have events to be sent, now or once a pending request batch is done.
    listed: Vec<SessionId>,
    /// The sessions that have been asked for an allowance, by when they must answer.
    asked: BTreeSet<(Millis, SessionId)>,
    /// The queues whose wait for an allowance is over.
    answered: Vec<QueueKey>,
}

impl Session {
    fn allowed_bytes(&self, limits: &Limits) -> usize {
        self.allowance.bytes.unwrap_or(limits.free_window_bytes).saturating_sub(self.window_used)
    }
}

impl Sessions {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            all: HashMap::default(),
            listed: Vec::new(),
            asked: BTreeSet::new(),
            answered: Vec::new(),
        }
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.asked.first().map(|(until, _)| *until)
    }

    /// What is left of the session's allowance.
    #[inline]
    pub(super) fn allowed_bytes(&self, id: SessionId) -> usize {
        self.all.get(&id).map_or(0, |session| session.allowed_bytes(&self.limits))
    }

    /// Whether a message of this size may go to the session now. If not, the session is asked for a
    /// larger allowance, and its answer wakes `queue`.
    #[inline]
    pub(super) fn admit(
        &mut self,
        id: SessionId,
        queue: QueueKey,
        bytes: usize,
        now: Millis,
    ) -> bool {
        let Some(session) = self.all.get_mut(&id) else { return false };
        if bytes <= session.allowed_bytes(&self.limits) {
            return true;
        }
        session.allowance.waiting.insert(queue);
        if session.allowance.state == AllowanceState::Open {
            let until = now + allowance::ANSWER_TIMEOUT_MS;
            session.allowance.state = AllowanceState::Asked { until };
            self.asked.insert((until, id));
            self.notify(id, ShardEvent::NeedsAllowance(bytes));
        }
        false
    }

    /// Whether the session takes no deliveries for now. If so, `queue` is woken when that changes.
    pub fn is_full(&mut self, id: SessionId, queue: QueueKey) -> bool {
        let full =
            self.all.get_mut(&id).filter(|session| session.allowance.state == AllowanceState::Full);
        full.map(|session| session.allowance.waiting.insert(queue)).is_some()
    }

    fn set_allowance_state(&mut self, id: SessionId, state: AllowanceState) {
        let Some(Session { allowance, .. }) = self.all.get_mut(&id) else { return };
        if let AllowanceState::Asked { until } = std::mem::replace(&mut allowance.state, state) {
            self.asked.remove(&(until, id));
        }
        self.answered.extend(std::mem::take(&mut allowance.waiting));
    }

    /// The queues whose sessions have answered, or have taken too long.
    pub fn take_answered(&mut self, now: Millis) -> Vec<QueueKey> {
        while self.deadline().is_some_and(|until| until <= now)
            && let Some((_, id)) = self.asked.pop_first()
        {
            self.set_allowance_state(id, AllowanceState::Full);
        }
        std::mem::take(&mut self.answered)
    }

    fn list(&mut self, id: SessionId) -> Option<&mut Session> {
        let session = self.all.get_mut(&id)?;
        if !std::mem::replace(&mut session.is_listed, true) {
            self.listed.push(id);
        }
        Some(session)
    }

    /// Whether this is the session's next request batch. A repeat is only reported as done again,
    /// and a batch that comes after a gap is left for the transport to resend.
    pub fn accept(&mut self, id: SessionId, seq: u64) -> bool {
        self.all.entry(id).or_default();
        let Some(session) = self.list(id) else { return false };
        if seq <= session.done {
            session.must_report = true;
        } else if seq <= session.received {
            session.repeated = session.repeated.max(seq);
        }
        let is_next = seq == session.received + 1;
        session.received += u64::from(is_next);
        is_next
    }

    /// Takes over a session from the previous leader. Its request batches up to `done` are done.
    pub fn resume(&mut self, id: SessionId, done: u64) {
        self.all.insert(id, Session { received: done, done, reported: done, ..Session::default() });
    }

    pub fn contains(&self, id: SessionId) -> bool {
        self.all.contains_key(&id)
    }

    pub fn of(&self, lease_id: LeaseId) -> BTreeSet<SessionId> {
        self.all.keys().copied().filter(|id| id.lease_id() == lease_id).collect()
    }

    pub fn push(&mut self, id: SessionId, pending: Pending) {
        if let Some(session) = self.list(id) {
            session.pending.push_back(pending);
            debug_assert!(
                session.done + session.pending.len() as u64 <= session.received,
                "a request batch is accepted before it is acted on, and is acted on once"
            );
        }
    }

    /// Forgets a session's channels, and returns the queues that each was using.
    pub fn close_channels(&mut self, id: SessionId) -> BTreeMap<ChannelId, BTreeSet<QueueKey>> {
        self.all
            .get_mut(&id)
            .map(|session| std::mem::take(&mut session.queues_by_channel))
            .unwrap_or_default()
    }

    pub fn remove(&mut self, id: SessionId) {
        self.set_allowance_state(id, AllowanceState::Full);
        self.all.remove(&id);
    }

    pub fn notify(&mut self, id: SessionId, event: ShardEvent) {
        if let Some(session) = self.list(id) {
            session.events.push(event);
        }
    }

    /// Records that a channel uses a queue, so that closing the channel reaches that queue.
    pub fn register(&mut self, id: SessionId, channel: ChannelId, queue: QueueKey) {
        if let Some(session) = self.all.get_mut(&id) {
            session.queues_by_channel.entry(channel).or_default().insert(queue);
        }
    }

    pub fn unregister(&mut self, id: SessionId, channel: ChannelId, queue: QueueKey) {
        if let Some(session) = self.all.get_mut(&id)
            && let Some(queues) = session.queues_by_channel.get_mut(&channel)
        {
            queues.remove(&queue);
            session.stalled.retain(|(stalled, _)| *stalled != queue);
        }
    }

    pub fn queues_of(&self, id: SessionId, channel: ChannelId) -> impl Iterator<Item = QueueKey> {
        let queues = self.all.get(&id).and_then(|session| session.queues_by_channel.get(&channel));
        queues.into_iter().flatten().copied()
    }

    /// Forgets a channel, and returns the queues that it was using.
    pub fn close_channel(&mut self, id: SessionId, channel: ChannelId) -> BTreeSet<QueueKey> {
        let Some(session) = self.all.get_mut(&id) else { return BTreeSet::new() };
        session.stalled.retain(|(_, consumer)| consumer.channel != channel);
        session.queues_by_channel.remove(&channel).unwrap_or_default()
    }

    pub fn note_shutdown(&mut self, id: SessionId) {
        if let Some(session) = self.all.get_mut(&id) {
            session.is_shutting_down = true;
        }
    }

    pub fn is_shutting_down(&self, id: SessionId) -> bool {
        self.all.get(&id).is_some_and(|session| session.is_shutting_down)
    }

    pub fn may_hold_more(&self, id: SessionId) -> bool {
        self.all.get(&id).is_some_and(|session| session.unacked < self.limits.unacked_messages)
    }

    /// How many messages and bytes the session can take now. `None` if it can take none.
    pub fn room(&self, id: SessionId, no_ack: bool) -> Option<(u32, usize)> {
        let session =
            self.all.get(&id).filter(|own| own.allowance.state != AllowanceState::Full)?;
        let bytes = self.limits.delivery_window_bytes.saturating_sub(session.window_used);
        let mut count = bytes.div_ceil(Run::MESSAGE_OVERHEAD_BYTES) as u64;
        if !no_ack {
            count = count.min(self.limits.unacked_messages.saturating_sub(session.unacked));
        }
        // With no allowance left, one message shows how much to ask for.
        let bytes = bytes.min(session.allowed_bytes(&self.limits).max(1));
        (count > 0).then(|| (u32::try_from(count).unwrap_or(u32::MAX), bytes))
    }

    pub fn charge(&mut self, id: SessionId, run: &Run, no_ack: bool) {
        if let Some(session) = self.all.get_mut(&id) {
            session.window_used += run.cost();
            session.unacked += if no_ack { 0 } else { u64::from(run.messages.count()) };
        }
    }

    pub fn hold(&mut self, id: SessionId, count: u64) {
        if let Some(session) = self.all.get_mut(&id) {
            session.unacked += count;
        }
    }

    pub fn settled(&mut self, id: SessionId, count: u64) {
        if let Some(session) = self.list(id) {
            debug_assert!(
                count <= session.unacked,
                "a session settles only messages that it holds"
            );
            session.unacked -= count;
        }
    }

    pub fn update_window(&mut self, id: SessionId, update: WindowUpdate) {
        if let Some(session) = self.all.get_mut(&id) {
            session.window_used = session.window_used.saturating_sub(update.sent);
            session.allowance.bytes = Some(update.allowance);
        }
        self.set_allowance_state(
            id,
            if update.is_full { AllowanceState::Full } else { AllowanceState::Open },
        );
    }

    pub fn stall(&mut self, id: SessionId, queue: QueueKey, consumer: ConsumerId) {
        if let Some(session) = self.all.get_mut(&id) {
            session.stalled.push_back((queue, consumer));
        }
    }

    pub fn forget_stalled(&mut self, id: SessionId, consumer: ConsumerId) {
        if let Some(session) = self.all.get_mut(&id) {
            session.stalled.retain(|(_, stalled)| *stalled != consumer);
        }
    }

    /// Takes the stalled consumers of sessions that may have room again.
    pub fn take_resumable(&mut self) -> Vec<(SessionId, VecDeque<(QueueKey, ConsumerId)>)> {
        let mut resumable = Vec::new();
        for id in &self.listed {
            if let Some(session) = self.all.get_mut(id)
                && !session.stalled.is_empty()
                && session.allowance.state != AllowanceState::Full
                && session.window_used < self.limits.delivery_window_bytes
            {
                resumable.push((*id, std::mem::take(&mut session.stalled)));
            }
        }
        resumable
    }

    pub fn return_credit(&mut self, id: SessionId, bytes: usize) {
        if let Some(session) = self.list(id) {
            session.credit += bytes;
        }
    }

    /// Completes request batches in order, and returns the credit that they took.
    pub fn finish_request_batches(
        &mut self,
        is_done: impl Fn(&Pending) -> bool,
    ) -> Vec<(SessionId, QueueKey, usize)> {
        let mut credit = Vec::new();
        for id in &self.listed {
            let Some(session) = self.all.get_mut(id) else { continue };
            while session.pending.front().is_some_and(&is_done)
                && let Some(pending) = session.pending.pop_front()
            {
                session.done += 1;
                session.must_report |= pending.awaited || session.done == session.repeated;
                let refusals = pending.refusals.into_iter();
                session
                    .events
                    .extend(refusals.map(|(id, publishes)| ShardEvent::Refused(id, publishes)));
                let declined = pending.declined.into_iter();
                session
                    .events
                    .extend(declined.map(|(queue, why)| ShardEvent::Declined(queue, why)));
                session.events.extend(pending.answer.map(ShardEvent::Answer));
                credit.extend(pending.credit.into_iter().map(|(queue, bytes)| (*id, queue, bytes)));
            }
        }
        credit
    }

    /// Collects an event batch for each session that has something to be told.
    pub fn collect_event_batches(
        &mut self,
        shard: u16,
        leader_epoch: LeaderEpoch,
        event_batches: &mut Vec<(SessionId, EventBatch)>,
    ) {
        let quiet_credit = self.limits.unreported_credit_bytes();
        self.listed.retain(|&id| {
            let Some(session) = self.all.get_mut(&id) else { return false };
            if std::mem::take(&mut session.must_report)
                || !session.events.is_empty()
                || session.credit > quiet_credit
                || session.done - session.reported >= QUIET_REQUEST_BATCHES
            {
                session.reported = session.done;
                let credit = std::mem::take(&mut session.credit);
                let events = std::mem::take(&mut session.events);
                event_batches.push((
                    id,
                    EventBatch { shard, leader_epoch, done: session.done, credit, events },
                ));
            }
            session.is_listed = !session.pending.is_empty();
            session.is_listed
        });
    }
}
