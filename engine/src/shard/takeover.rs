//! How a shard's new leader learns who consumes and which messages they hold, before it serves.
//!
//! The journal has the messages but not the consumers, so each session sends the new leader a
//! [`Resume`]. The leader is in [`Phase::Gathering`] until every reachable node has resumed its
//! sessions and their messages are held again. Meanwhile nothing is delivered, dropped or
//! confirmed. It waits for a node for one second at most. A node that resumes later makes the leader
//! gather once more, and what its consumers held may have gone to others meanwhile. Until the last node has
//! resumed or its lease has ended, no queue is deleted for having no consumers and no standby
//! consumer is made active.
//!
//! Held messages that are on disk are only reserved while the leader gathers, and are read
//! afterwards. A request batch that acts on them waits for that read, and holds up no other
//! session.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::idempotence::IdempotenceState;
use super::queues::Queues;
use super::services::{Moment, Services};
use crate::data::{Millis, QueueKey};
use crate::ids::{LeaseId, SessionId};
use crate::rpc::{
    ConsumerEvent, QueueRequest, Request, RequestBatch, Resume, ShardEvent, Subscription,
};
use crate::seams::ShardInput;
use crate::turn::{Needed, Phase, Sessions};

/// How long a node that seems reachable may keep the others waiting.
const GATHER_TIMEOUT_MS: Millis = 1000;

/// A request whose answer was lost with the previous leader.
pub type Question = (SessionId, QueueKey, QueueRequest);

#[derive(Debug, Default)]
pub struct Takeover {
    /// The leases whose sessions have yet to resume.
    absent: BTreeSet<LeaseId>,
    /// The absent leases for which the leader still gathers.
    awaited: BTreeSet<LeaseId>,
    deadline: Option<Millis>,
    /// The queues that are reading messages in order to hold them again.
    reclaiming: BTreeSet<QueueKey>,
    /// The queues that may have reserved messages.
    reading: BTreeSet<QueueKey>,
    /// The request batches that wait for reserved messages to be read.
    unread: BTreeMap<SessionId, VecDeque<RequestBatch>>,

    questions: Vec<Question>,
    /// The inputs that arrived while the leader was gathering.
    deferred: Vec<ShardInput>,
}

impl Takeover {
    /// Starts to gather for every lease in the catalog.
    pub fn begin(moment: Moment<'_>) -> Self {
        let absent: BTreeSet<_> = moment.catalog.leases().map(|(lease_id, _)| lease_id).collect();
        let awaited = absent.clone();
        Self { absent, awaited, deadline: Some(moment.now + GATHER_TIMEOUT_MS), ..Self::default() }
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.deadline
    }

    fn phase(&self) -> Phase {
        debug_assert!(self.awaited.is_subset(&self.absent), "only absent leases are awaited");
        if !self.awaited.is_empty() || !self.reclaiming.is_empty() {
            Phase::Gathering
        } else if self.absent.is_empty() {
            Phase::Complete
        } else {
            Phase::Incomplete
        }
    }

    /// Takes over one session: its consumers, the messages that it holds, and its open question.
    pub fn resume(
        &mut self,
        resume: Resume,
        idempotence: Option<&IdempotenceState>,
        queues: &mut Queues,
        services: &mut Services,
        moment: Moment<'_>,
    ) {
        let Resume { session, done, subscriptions, mut holdings, question, .. } = resume;
        services.sessions.resume(session, done);
        for subscription in subscriptions {
            let Subscription { id, is_leaving, .. } = subscription;
            let turn = &mut services.turn(moment);
            let hosted = queues.open(subscription.queue, moment.catalog, moment.now);
            if !hosted.is_some_and(|hosted| hosted.machine.resume(session, subscription, turn))
                && !is_leaving
            {
                turn.sessions.notify(session, ShardEvent::Consumer(id, ConsumerEvent::Cancelled));
            }
        }
        // A queue reclaims the last holding first, and so reads the messages in the order in which
        // they lie on disk.
        holdings.sort_by_key(|holding| std::cmp::Reverse(holding.messages.start));
        for holding in holdings {
            if !holding
                .until
                .is_some_and(|seq| idempotence.is_some_and(|state| state.has_acted(session, seq)))
                && let Some(hosted) = queues.touch(holding.queue)
            {
                self.reclaiming.insert(holding.queue);
                self.reading.insert(holding.queue);
                services.phase = Phase::Gathering;
                hosted.machine.reclaim(session, holding, &mut services.turn(moment));
            }
        }
        // The question must be asked again before the request batches that follow are acted on.
        if let Some((key, question)) = question {
            self.questions.push((session, key, question));
            services.phase = Phase::Gathering;
        }
    }

    pub fn stop_awaiting(&mut self, lease_id: LeaseId) {
        self.awaited.remove(&lease_id);
    }

    /// Records that all of the lease's open sessions have resumed.
    pub fn mark_resumed(&mut self, lease_id: LeaseId) {
        self.stop_awaiting(lease_id);
        self.absent.remove(&lease_id);
    }

    /// Lets the queues reclaim what they can, and moves the shard on to the phase that is due.
    pub fn advance(&mut self, queues: &mut Queues, services: &mut Services, moment: Moment<'_>) {
        if self.deadline.take_if(|time| *time <= moment.now || self.awaited.is_empty()).is_some() {
            self.awaited.clear();
        }
        self.reclaiming.retain(|&key| {
            queues.touch(key).is_some_and(|hosted| {
                hosted.machine.dispatch(&mut services.turn(moment));
                hosted.machine.is_reclaiming()
            })
        });
        if std::mem::replace(&mut services.phase, self.phase()) != services.phase {
            queues.touch_all();
        }
    }

    pub fn defer(&mut self, input: ShardInput) {
        self.deferred.push(input);
    }

    pub fn take_deferred(&mut self) -> Vec<ShardInput> {
        std::mem::take(&mut self.deferred)
    }

    pub fn keep_question(&mut self, question: Question) {
        self.questions.push(question);
    }

    pub fn take_questions(&mut self) -> Vec<Question> {
        std::mem::take(&mut self.questions)
    }

    /// Returns the request batch, unless it or an earlier one of its session must wait for a read.
    #[inline]
    pub fn pass_or_park(
        &mut self,
        request_batch: RequestBatch,
        queues: &mut Queues,
        sessions: &Sessions,
    ) -> Option<RequestBatch> {
        if self.unread.contains_key(&request_batch.session)
            || self.must_read_for(&request_batch, queues, sessions)
        {
            self.unread.entry(request_batch.session).or_default().push_back(request_batch);
            return None;
        }
        Some(request_batch)
    }

    pub fn parked_sessions(&self) -> Vec<SessionId> {
        self.unread.keys().copied().collect()
    }

    /// The session's next parked request batch, if the messages that it acts on have been read.
    pub fn unpark(
        &mut self,
        session: SessionId,
        queues: &mut Queues,
        sessions: &Sessions,
    ) -> Option<RequestBatch> {
        if self.must_read_for(self.unread.get(&session)?.front()?, queues, sessions) {
            return None;
        }
        let parked = self.unread.get_mut(&session)?;
        let request_batch = parked.pop_front();
        if parked.is_empty() {
            self.unread.remove(&session);
        }
        request_batch
    }

    pub fn forget_parked(&mut self, session: SessionId) {
        self.unread.remove(&session);
    }

    /// Forgets the queues that have read all their reserved messages.
    pub fn forget_read_queues(&mut self, queues: &mut Queues) {
        self.reading.retain(|&key| {
            queues.get(key).is_some_and(|hosted| hosted.machine.must_read(&Needed::All))
        });
    }

    /// Whether the request batch acts on reserved messages. If so, they are read next.
    fn must_read_for(
        &self,
        request_batch: &RequestBatch,
        queues: &mut Queues,
        sessions: &Sessions,
    ) -> bool {
        let mut must_read = |key, needed| {
            self.reading.contains(&key)
                && queues.touch(key).is_some_and(|hosted| hosted.machine.must_read(&needed))
        };
        !self.reading.is_empty()
            && request_batch.requests.iter().any(|request| match request {
                Request::Queue(key, QueueRequest::Settle(settlement)) => {
                    must_read(*key, Needed::Messages(settlement.messages.clone()))
                }
                Request::Queue(key, QueueRequest::Purge | QueueRequest::Delete { .. }) => {
                    must_read(*key, Needed::All)
                }
                Request::Release(channel) => sessions
                    .queues_of(request_batch.session, *channel)
                    .any(|key| must_read(key, Needed::HeldBy((request_batch.session, *channel)))),
                _ => false,
            })
    }
}
