//! What a client must tell a shard's next leader after a failover. It is worked out from all the
//! requests and events that pass between the two, so the rest of the client never learns of a failover.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rangemap::RangeSet;

use crate::data::{QueueKey, Seq};
use crate::ids::{ChannelId, ConsumerId, LeaderEpoch, SessionId};
use crate::rpc::{
    Answer, Append, ConsumerEvent, EventBatch, Holding, Outcome, QueueRequest, Request,
    RequestBatch, Resume, Run, Settlement, ShardEvent, StreamStart, Subscription,
};
use crate::seams::{Location, Transport};

/// No leader has this epoch, so what a lost shard had sent counts as stale.
const LOST: LeaderEpoch = LeaderEpoch(u64::MAX);

type HoldingKey = (ChannelId, Option<ConsumerId>, QueueKey);

/// A state for each shard that can move to another node, or be lost with its own.
#[derive(Debug, Default)]
pub struct ResumeStates {
    by_shard: BTreeMap<u16, ResumeState>,
    has_lost_shard: bool,
}

impl ResumeStates {
    #[inline]
    pub fn send(&mut self, transport: &dyn Transport, shard: u16, mut batch: RequestBatch) {
        let location = transport.location(shard);
        let leader_epoch = match location {
            Location::Here => return transport.send(shard, batch),
            Location::Led(leader_epoch) => leader_epoch,
            Location::Lost => LeaderEpoch::default(),
        };
        let new = || ResumeState::new(batch.session, shard, leader_epoch);
        self.by_shard.entry(shard).or_insert_with(new).send(&mut batch);
        if location == Location::Lost {
            self.has_lost_shard = true;
        } else {
            transport.send(shard, batch);
        }
    }

    /// Whether a request has found its shard lost since the last call. `follow` then answers it.
    pub(crate) fn take_lost_shard(&mut self) -> bool {
        std::mem::take(&mut self.has_lost_shard)
    }

    /// Notes what a batch says, and leaves in it what the client should hear.
    #[inline]
    pub fn observe(&mut self, batch: &mut EventBatch) {
        if let Some(state) = self.by_shard.get_mut(&batch.shard) {
            state.observe(batch);
        }
    }

    /// Turns to the new leaders of shards that have moved, and gives up those that are lost. Returns
    /// what the client must hear of them.
    pub fn follow(&mut self, transport: &dyn Transport) -> Vec<EventBatch> {
        let follow = |(&shard, state): (&u16, &mut ResumeState)| match transport.location(shard) {
            Location::Led(leader_epoch) if leader_epoch != state.leader_epoch => {
                Some(state.resume(leader_epoch, transport))
            }
            Location::Lost => Some(state.lose()),
            _ => None,
        };
        self.by_shard.iter_mut().filter_map(follow).collect()
    }
}

#[derive(Debug)]
struct ResumeState {
    session: SessionId,
    shard: u16,
    leader_epoch: LeaderEpoch,
    catalog_index: u64,
    done: u64,
    /// The batches that the shard has yet to do. Publishing credit bounds them.
    undone: VecDeque<RequestBatch>,
    /// The publishing credit that the shard has yet to give back.
    credit: usize,
    /// The request that awaits its answer, and the number of its batch.
    question: Option<(u64, Request)>,
    subscriptions: BTreeMap<ConsumerId, Subscription>,
    /// Global prefetch that consumers have neither used nor returned, as their channels count it.
    grants: BTreeMap<ConsumerId, u32>,
    held: BTreeMap<HoldingKey, RangeSet<Seq>>,
}

impl ResumeState {
    fn new(session: SessionId, shard: u16, leader_epoch: LeaderEpoch) -> Self {
        Self {
            session,
            shard,
            leader_epoch,
            catalog_index: 0,
            done: 0,
            undone: VecDeque::new(),
            credit: 0,
            question: None,
            subscriptions: BTreeMap::new(),
            grants: BTreeMap::new(),
            held: BTreeMap::new(),
        }
    }

    /// Addresses a request batch, and keeps it until it is done.
    fn send(&mut self, batch: &mut RequestBatch) {
        batch.leader_epoch = self.leader_epoch;
        batch.known_done = self.done;
        self.catalog_index = batch.catalog_index;
        for request in &batch.requests {
            match request {
                Request::Queue(_, QueueRequest::Append(it)) => self.credit += it.chunk.cost(),
                Request::Queue(queue, QueueRequest::Settle(it)) => self.settled(*queue, it),
                Request::Queue(_, QueueRequest::Meter(id, metered)) => {
                    self.change(*id, |subscription| subscription.options.metered = *metered);
                }
                Request::Queue(_, QueueRequest::Grant(id, count))
                    if self.subscriptions.contains_key(id) =>
                {
                    *self.grants.entry(*id).or_default() += count;
                }
                Request::Queue(_, QueueRequest::Cancel(id)) => {
                    self.change(*id, |subscription| subscription.is_leaving = true);
                }
                Request::Release(channel) => {
                    let own = self
                        .subscriptions
                        .values_mut()
                        .filter(|subscription| subscription.id.channel == *channel);
                    own.for_each(|subscription| subscription.is_leaving = true);
                }
                _ => {}
            }
            if request.is_question() {
                self.question = Some((batch.seq, request.clone()));
            }
        }
        self.undone.push_back(batch.clone());
    }

    fn change(&mut self, id: ConsumerId, change: impl FnOnce(&mut Subscription)) {
        self.subscriptions.get_mut(&id).map(change);
    }

    fn spend_grant(&mut self, id: ConsumerId, count: u32) {
        if let Some(grant) = self.grants.get_mut(&id) {
            *grant = grant.saturating_sub(count);
        }
    }

    fn forget(&mut self, id: ConsumerId) {
        self.subscriptions.remove(&id);
        self.grants.remove(&id);
    }

    fn settled(&mut self, queue: QueueKey, settlement: &Settlement) {
        let Settlement { channel, consumer, ref messages, outcome } = *settlement;
        if let Some(held) = self.held.get_mut(&(channel, consumer, queue))
            && !messages.is_empty()
        {
            held.remove(messages.clone());
            if held.is_empty() {
                self.held.remove(&(channel, consumer, queue));
            }
        }
        if let (Some(id), Outcome::Return { .. }) = (consumer, outcome) {
            self.change(id, |subscription| {
                subscription.first_returned =
                    subscription.first_returned.into_iter().chain([messages.start]).min();
            });
        }
    }

    fn hold(&mut self, holder: HoldingKey, messages: Range<Seq>) {
        self.held.entry(holder).or_default().insert(messages);
    }

    fn observe(&mut self, batch: &mut EventBatch) {
        if batch.leader_epoch != self.leader_epoch {
            // An earlier leader's events are stale, apart from deliveries that need no ack: no leader will
            // repeat those.
            batch.events.retain(|event| {
                matches!(event, ShardEvent::Consumer(id, ConsumerEvent::Deliver(_))
                    if self.subscriptions.get(id).is_some_and(|subscription| subscription.options.no_ack))
            });
            batch.done = self.done;
            batch.credit = 0;
        }
        for event in &batch.events {
            match event {
                ShardEvent::Consumer(id, ConsumerEvent::Deliver(run)) => self.delivered(*id, run),
                ShardEvent::Consumer(id, ConsumerEvent::Unused(count)) => {
                    self.spend_grant(*id, *count);
                }
                ShardEvent::Consumer(id, ConsumerEvent::Active(is_active)) => {
                    self.change(*id, |subscription| subscription.is_active = *is_active);
                }
                ShardEvent::Consumer(id, ConsumerEvent::Cancelled) => self.forget(*id),
                ShardEvent::Answer(answer) => self.answered(answer),
                _ => {}
            }
        }
        self.credit = self.credit.saturating_sub(batch.credit);
        self.done = batch.done;
        let done = self.undone.partition_point(|sent| sent.seq <= batch.done);
        for request in self.undone.drain(..done).flat_map(|batch| batch.requests) {
            if let Request::Release(channel) = request {
                self.subscriptions.retain(|id, _| id.channel != channel);
                self.grants.retain(|id, _| id.channel != channel);
                self.held.retain(|(own, ..), _| *own != channel);
                self.question.take_if(|(_, question)| {
                    matches!(question, Request::Queue(_, QueueRequest::Get { channel: own, .. })
                        if *own == channel)
                });
            }
        }
    }

    fn delivered(&mut self, id: ConsumerId, run: &Run) {
        self.spend_grant(id, run.messages.count());
        let messages = run.range();
        let Some(subscription) = self.subscriptions.get_mut(&id) else { return };
        if let Some(stream) = &mut subscription.options.stream {
            stream.start = StreamStart::Offset(messages.end);
        }
        if !subscription.options.no_ack {
            let queue = subscription.queue;
            self.hold((id.channel, Some(id), queue), messages);
        }
    }

    fn answered(&mut self, answer: &Answer) {
        let Some((seq, question)) = self.question.take() else { return };
        if let Some(batch) = self.undone.iter_mut().rfind(|batch| batch.seq == seq) {
            batch.requests.retain(|request| !request.is_question());
        }
        let Request::Queue(queue, question) = question else { return };
        match (question, answer) {
            (QueueRequest::Consume(id, mut options), Answer::Done | Answer::Reading(_)) => {
                if let (Some(stream), Answer::Reading(start)) = (&mut options.stream, answer) {
                    stream.start = *start;
                }
                let mut later = self.undone.iter().flat_map(|batch| &batch.requests);
                let subscription = Subscription {
                    id,
                    queue,
                    options,
                    is_active: false,
                    has_unacked: false,
                    is_leaving: later.any(|request| *request == Request::Release(id.channel)),
                    first_returned: None,
                };
                self.subscriptions.insert(id, subscription);
            }
            (QueueRequest::Cancel(id), _) => self.forget(id),
            (QueueRequest::Get { channel, no_ack: false }, Answer::Got { run, .. }) => {
                self.hold((channel, None, queue), run.range());
            }
            (QueueRequest::Claim { channel, .. }, Answer::Page(page)) => {
                for run in &page.runs {
                    self.hold((channel, None, queue), run.range());
                }
            }
            _ => {}
        }
    }

    /// Turns to a new leader, and returns what the old one still owed the client.
    fn resume(&mut self, leader_epoch: LeaderEpoch, transport: &dyn Transport) -> EventBatch {
        self.leader_epoch = leader_epoch;
        for batch in &mut self.undone {
            batch.leader_epoch = leader_epoch;
            batch.known_done = self.done;
            // Windows and grants start afresh.
            batch.requests.retain(|request| {
                use QueueRequest::{Grant, Meter};
                !matches!(request, Request::Window(_) | Request::Queue(_, Grant(..) | Meter(..)))
            });
        }
        let resent = self.appends().map(|append| append.chunk.cost()).sum();
        let credit = std::mem::replace(&mut self.credit, resent).saturating_sub(resent);
        // Exactly what was granted comes back, since the channel may grant again between two of these events.
        let unused = |(id, count)| ShardEvent::Consumer(id, ConsumerEvent::Unused(count));
        let grants = std::mem::take(&mut self.grants);
        transport.resume(self.shard, self.to_resume());
        for batch in &self.undone {
            transport.send(self.shard, batch.clone());
        }
        self.event_batch(credit, grants.into_iter().map(unused).collect())
    }

    fn to_resume(&self) -> Resume {
        let subscription = |subscription: &Subscription| Subscription {
            has_unacked: self.held.contains_key(&(
                subscription.id.channel,
                Some(subscription.id),
                subscription.queue,
            )),
            ..subscription.clone()
        };
        let question = match &self.question {
            Some((seq, Request::Queue(queue, question))) if *seq <= self.done => {
                Some((*queue, question.clone()))
            }
            _ => None,
        };
        Resume {
            session: self.session,
            leader_epoch: self.leader_epoch,
            catalog_index: self.catalog_index,
            done: self.done,
            subscriptions: self.subscriptions.values().map(subscription).collect(),
            holdings: self.holdings(),
            question,
        }
    }

    fn holdings(&self) -> Vec<Holding> {
        let mut holdings = Vec::new();
        let mut releases = BTreeMap::new();
        for batch in &self.undone {
            for request in &batch.requests {
                match request {
                    Request::Release(channel) => drop(releases.insert(*channel, batch.seq)),
                    Request::Queue(queue, QueueRequest::Settle(it)) => holdings.push(Holding {
                        queue: *queue,
                        channel: it.channel,
                        consumer: it.consumer,
                        messages: it.messages.clone(),
                        until: Some(batch.seq),
                    }),
                    _ => {}
                }
            }
        }
        for (&(channel, consumer, queue), held) in &self.held {
            let until = releases.get(&channel).copied();
            let holding = |messages| Holding { queue, channel, consumer, messages, until };
            holdings.extend(held.iter().cloned().map(holding));
        }
        holdings
    }

    /// Ends all that waited for the shard, which has gone with its node.
    fn lose(&mut self) -> EventBatch {
        let publishes = self.appends().flat_map(|append| &append.publishes);
        let mut events: Vec<_> = publishes
            .map(|span| {
                let count = u64::from(span.messages.end - span.messages.start);
                ShardEvent::Refused(span.channel, span.first_publish..span.first_publish + count)
            })
            .collect();
        let consumers = std::mem::take(&mut self.subscriptions).into_keys();
        events.extend(consumers.map(|id| ShardEvent::Consumer(id, ConsumerEvent::Cancelled)));
        events.extend(self.question.take().map(|_| ShardEvent::Answer(Answer::Gone)));
        self.done = self.undone.drain(..).next_back().map_or(self.done, |last| last.seq);
        self.held.clear();
        self.grants.clear();
        self.leader_epoch = LOST;
        let credit = std::mem::take(&mut self.credit);
        self.event_batch(credit, events)
    }

    fn appends(&self) -> impl Iterator<Item = &Append> {
        self.undone.iter().flat_map(|batch| &batch.requests).filter_map(|request| match request {
            Request::Queue(_, QueueRequest::Append(append)) => Some(append),
            _ => None,
        })
    }

    fn event_batch(&self, credit: usize, events: Vec<ShardEvent>) -> EventBatch {
        EventBatch {
            shard: self.shard,
            leader_epoch: self.leader_epoch,
            done: self.done,
            credit,
            events,
        }
    }
}
