//! How a shard's new leader learns who consumes and what they hold, before it serves.
//!
//! It *gathers* until every node that can be reached has attached its sessions and their messages
//! are held again. Meanwhile nothing is delivered, dropped or confirmed. A node that comes later
//! makes it gather once more. Until the last node has come or its lease has ended, no queue is
//! deleted for want of consumers and no standby consumer is made active.
//!
//! Held messages that are on disk are only reserved while it gathers, and are read afterwards. A
//! request batch that acts on them waits for that, and holds up no other session.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::lookups::Errand;
use super::mirror::Mirror;
use super::{Moment, Shard};
use crate::data::{Millis, QueueKey, State};
use crate::ids::{LeaderEpoch, LeaseId, SessionId};
use crate::limits::Limits;
use crate::rpc::{
    Answer, ConsumerEvent, QueueRequest, Request, RequestBatch, Resume, ShardEvent, Subscription,
};
use crate::seams::ShardInput;
use crate::turn::{Needed, Pending, Phase};

/// How long a node that seems reachable may keep the others waiting.
const PATIENCE_MS: Millis = 1000;

#[derive(Debug, Default)]
pub struct Takeover {
    /// The leases that have yet to attach, and those of them that are worth gathering for.
    absent: BTreeSet<LeaseId>,
    awaited: BTreeSet<LeaseId>,
    pub deadline: Option<Millis>,
    reclaiming: BTreeSet<QueueKey>,
    /// The queues that may have reserved messages, and the request batches that wait for their reads.
    reading: BTreeSet<QueueKey>,
    pub unread: BTreeMap<SessionId, VecDeque<RequestBatch>>,
    questions: Vec<(SessionId, QueueKey, QueueRequest)>,
    pub deferred: Vec<ShardInput>,
}

impl Takeover {
    fn phase(&self) -> Phase {
        if !self.awaited.is_empty() || !self.reclaiming.is_empty() {
            Phase::Gathering
        } else if self.absent.is_empty() {
            Phase::Complete
        } else {
            Phase::Incomplete
        }
    }
}

impl Shard {
    /// Opens a mirrored shard. `moment` must have reached its [`Watermark`](super::Footing).
    pub fn lead(
        number: u16,
        leader_epoch: LeaderEpoch,
        limits: Limits,
        states: Vec<(QueueKey, State)>,
        moment: Moment<'_>,
    ) -> Self {
        let mirror = Mirror::restored(number, &states);
        let mut shard = Self::open(number, limits, states, moment);
        let absent: BTreeSet<_> = moment.catalog.leases().map(|(lease_id, _)| lease_id).collect();
        let awaited = absent.clone();
        let deadline = Some(moment.now + PATIENCE_MS);
        shard.takeover = Takeover { absent, awaited, deadline, ..Takeover::default() };
        shard.leader_epoch = leader_epoch;
        shard.mirror = Some(mirror);
        shard.services.phase = Phase::Gathering;
        shard.forget_progress(|lease_id| !moment.catalog.is_live(lease_id));
        shard
    }

    /// Of those leases' sessions that have not attached.
    fn forget_progress(&mut self, is_over: impl Fn(LeaseId) -> bool) {
        let Some(mirror) = &mut self.mirror else { return };
        let over = mirror.sessions().filter(|(lease_id, _)| is_over(*lease_id));
        for (_, session) in over.collect::<Vec<_>>() {
            if !self.services.sessions.contains(session) {
                mirror.forget(session);
            }
        }
    }

    pub(super) fn attach(&mut self, resume: Resume, moment: Moment<'_>) {
        let Resume { session, done, subscriptions, mut holdings, question, .. } = resume;
        self.services.sessions.attach(session, done);
        for subscription in subscriptions {
            let Subscription { id, is_leaving, .. } = subscription;
            let turn = &mut self.services.turn(moment);
            let tenant = self.queues.open(subscription.queue, moment.catalog, moment.now);
            if !tenant.is_some_and(|it| it.machine.attach(session, subscription, turn))
                && !is_leaving
            {
                turn.sessions.notify(session, ShardEvent::Consumer(id, ConsumerEvent::Cancelled));
            }
        }
        // Last first, so that a queue takes them in the order in which they lie on disk.
        holdings.sort_by_key(|it| std::cmp::Reverse(it.messages.start));
        for holding in holdings {
            if !holding.until.is_some_and(|seq| self.has_acted(session, seq))
                && let Some(tenant) = self.queues.touch(holding.queue)
            {
                self.takeover.reclaiming.insert(holding.queue);
                self.takeover.reading.insert(holding.queue);
                self.services.phase = Phase::Gathering;
                tenant.machine.reclaim(session, holding, &mut self.services.turn(moment));
            }
        }
        // It must be asked before the request batches that follow are acted on.
        if let Some((key, question)) = question {
            self.takeover.questions.push((session, key, question));
            self.services.phase = Phase::Gathering;
        }
    }

    fn has_acted(&self, session: SessionId, seq: u64) -> bool {
        self.mirror.as_ref().is_some_and(|mirror| mirror.has_acted(session, seq))
    }

    pub(super) fn stop_awaiting(&mut self, lease_id: LeaseId) {
        self.takeover.awaited.remove(&lease_id);
    }

    /// All of the lease's sessions that are still open have attached.
    pub(super) fn account_for(&mut self, lease_id: LeaseId) {
        self.stop_awaiting(lease_id);
        self.takeover.absent.remove(&lease_id);
        self.forget_progress(|own| own == lease_id);
    }

    pub(super) fn end_lease(&mut self, lease_id: LeaseId, moment: Moment<'_>) {
        for session in self.services.sessions.of(lease_id) {
            self.services.sessions.note_shutdown(session);
            self.detach(session, moment);
        }
        self.account_for(lease_id);
    }

    /// Moves on to the phase that is due, and catches up with what waited for it.
    pub(super) fn take_over(&mut self, moment: Moment<'_>) {
        let Self { takeover, queues, services, .. } = self;
        if takeover
            .deadline
            .take_if(|it| *it <= moment.now || takeover.awaited.is_empty())
            .is_some()
        {
            takeover.awaited.clear();
        }
        takeover.reclaiming.retain(|&key| {
            queues.touch(key).is_some_and(|tenant| {
                tenant.machine.dispatch(&mut services.turn(moment));
                tenant.machine.is_reclaiming()
            })
        });
        if std::mem::replace(&mut services.phase, takeover.phase()) != services.phase {
            queues.touch_all();
        }
        if services.phase == Phase::Gathering {
            return;
        }
        for (session, key, question) in std::mem::take(&mut self.takeover.questions) {
            self.ask_again(session, key, question, moment);
        }
        for (session, mut waiting) in std::mem::take(&mut self.takeover.unread) {
            while waiting.front().is_some_and(|request_batch| !self.must_read_for(request_batch))
                && let Some(request_batch) = waiting.pop_front()
            {
                self.receive(Errand::RequestBatch(request_batch), moment);
            }
            self.takeover.unread.extend((!waiting.is_empty()).then_some((session, waiting)));
        }
        for event in std::mem::take(&mut self.takeover.deferred) {
            self.handle(event, moment);
        }
        self.takeover.reading.retain(|&key| {
            self.queues.get(key).is_some_and(|tenant| tenant.machine.must_read(&Needed::All))
        });
    }

    #[inline]
    pub(super) fn receive_once_read(&mut self, request_batch: RequestBatch, moment: Moment<'_>) {
        if self.takeover.unread.contains_key(&request_batch.session)
            || self.must_read_for(&request_batch)
        {
            self.takeover.unread.entry(request_batch.session).or_default().push_back(request_batch);
        } else {
            self.receive(Errand::RequestBatch(request_batch), moment);
        }
    }

    fn must_read_for(&mut self, request_batch: &RequestBatch) -> bool {
        let Self { takeover, queues, services, .. } = self;
        let mut must_read = |key, needed| {
            takeover.reading.contains(&key)
                && queues.touch(key).is_some_and(|tenant| tenant.machine.must_read(&needed))
        };
        !takeover.reading.is_empty()
            && request_batch.requests.iter().any(|request| match request {
                Request::Queue(key, QueueRequest::Settle(settlement)) => {
                    must_read(*key, Needed::Messages(settlement.messages.clone()))
                }
                Request::Queue(key, QueueRequest::Purge | QueueRequest::Delete { .. }) => {
                    must_read(*key, Needed::All)
                }
                Request::Release(channel) => services
                    .sessions
                    .queues_of(request_batch.session, *channel)
                    .any(|key| must_read(key, Needed::HeldBy((request_batch.session, *channel)))),
                _ => false,
            })
    }

    fn ask_again(
        &mut self,
        session: SessionId,
        key: QueueKey,
        question: QueueRequest,
        moment: Moment<'_>,
    ) {
        if !self.services.sessions.contains(session) {
            return;
        }
        let mut pending = Pending::default();
        self.ask(session, key, question.clone(), &mut pending, moment);
        match pending.answer {
            // Nobody hears that a queue is gone until the catalog has let go of it.
            Some(Answer::Gone) if self.queues.is_closed(key) => {
                self.takeover.questions.push((session, key, question));
            }
            Some(answer) => self.services.sessions.notify(session, ShardEvent::Answer(answer)),
            None => {}
        }
    }
}
