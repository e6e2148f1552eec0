//! The consuming side of a channel: its consumers, its gets, and the messages that they hold.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use bytes::Bytes;
use lebre_codec::{Table, Value};

use super::call::{ConsumeRequest, Reply, Step, Then, Wait};
use super::event::Event;
use super::holders::Holders;
use super::open_vhost::View;
use super::prefetch::GlobalPrefetch;
use super::shard_buffers::ShardBuffers;
use super::shared::Shared;
use super::unacked::{AckDeadline, Deliveries, Unacked};
use super::{queues, stream_options};
use crate::bindings::REPLY_TO;
use crate::catalog::{Catalog, Change, QueueDeclaration, QueueEntry, Right, known};
use crate::data::records::{Name, QueueKind};
use crate::data::{Millis, QueueKey};
use crate::error::{Error, Resource};
use crate::ids::{ChannelId, ConsumerId};
use crate::limits::Limits;
use crate::rpc::{
    Answer, ConsumerEvent, ConsumerOptions, Outcome, QueueRequest, Request, Run, Settlement,
};
use crate::status::{ConsumerStatus, Counter, Counters, UnackedStatus};

/// The API shows all that a channel keeps of a consumer.
pub type Consumer = ConsumerStatus;

/// A consumer that has been asked for, and has no queue yet.
#[derive(Debug)]
pub struct NewConsumer {
    tag: Name,
    options: ConsumerOptions,
    arguments: Bytes,
    timeout_ms: Option<Millis>,
}

#[derive(Debug)]
pub struct Consumers {
    channel: ChannelId,
    by_serial: BTreeMap<u64, Consumer>,
    last_serial: u64,
    /// The serial of the direct reply-to consumer, and that consumer's address.
    reply_consumer: Option<(u64, Name)>,
    /// The prefetch of the consumers that start from now on.
    prefetch: u16,
    global_prefetch: GlobalPrefetch,
    pub unacked: Unacked,
    holders: Holders,
    /// The shards from which the channel has consumed or got.
    shards: BTreeSet<u16>,
}

fn ack_timeout(arguments: Table<'_>, queue: &QueueEntry, limits: &Limits) -> Option<Millis> {
    let own = arguments.get("x-consumer-timeout").and_then(Value::as_integer);
    let own = own.and_then(|millis| millis.try_into().ok()).filter(|millis| *millis > 0);
    own.or(queue.settings.consumer_timeout).or(limits.consumer_timeout_ms)
}

/// A client hears only the replies to its own requests, so it needs no more than access to the vhost.
fn check_may_hear_replies(view: &View<'_>) -> Result<(), Error> {
    if view.access().may_enter() {
        return Ok(());
    }
    view.access().check(Right::Read, view.vhost.queue_resource(REPLY_TO))
}

impl Consumers {
    pub fn new(channel: ChannelId) -> Self {
        Self {
            channel,
            by_serial: BTreeMap::new(),
            last_serial: 0,
            reply_consumer: None,
            prefetch: 0,
            global_prefetch: GlobalPrefetch::default(),
            unacked: Unacked::default(),
            holders: Holders::default(),
            shards: BTreeSet::new(),
        }
    }

    pub fn reply_address(&self) -> Option<&Name> {
        self.reply_consumer.as_ref().map(|(_, address)| address)
    }

    /// All but the consumer of direct reply-to.
    fn ordinary(&self) -> impl Iterator<Item = &Consumer> {
        let replies = self.reply_consumer.as_ref().map(|(serial, _)| *serial);
        self.by_serial.values().filter(move |consumer| Some(consumer.id.serial) != replies)
    }

    pub fn consume(
        &mut self,
        request: ConsumeRequest<'_>,
        shared: &Shared,
        view: &View<'_>,
    ) -> Result<Step, Error> {
        let ConsumeRequest { queue, tag, no_ack, exclusive, arguments } = request;
        let cap = shared.context.options.caps.consumers_per_channel;
        if let Some(max) = cap.filter(|max| self.by_serial.len() as u64 >= *max) {
            let detail = format_args!("reached maximum ({max}) of consumers per channel");
            return Err(Error::not_allowed(detail));
        }
        let options = ConsumerOptions {
            no_ack,
            exclusive,
            prefetch: self.prefetch,
            // Replies must get through however many requests the channel holds.
            metered: self.global_prefetch.limit() > 0 && queue != REPLY_TO,
            priority: arguments.get("x-priority").and_then(Value::as_integer).unwrap_or(0),
            stream: None,
        };
        let copy = Bytes::copy_from_slice(arguments.as_bytes());
        let mut consumer = NewConsumer { tag, options, arguments: copy, timeout_ms: None };
        if queue == REPLY_TO {
            return self.consume_replies(consumer, view);
        }
        let queue = queues::readable(queue, shared.session, view)?;
        let resource = view.vhost.queue_resource(&queue.record.name);
        known::CONSUMER.validate(resource, arguments, Some(queue.record.kind))?;
        if queue.record.kind == QueueKind::Stream {
            let stream = stream_options::parse(resource, &consumer.options, arguments)?;
            if stream.cursor.is_some() {
                // Cursors are stored, few, and shared by all readers.
                view.access().check(Right::Write, resource)?;
            }
            consumer.options.stream = Some(stream.into());
        }
        consumer.timeout_ms = ack_timeout(arguments, queue, &shared.limits);
        Ok(self.start(queue.record.key, queue.record.name.clone(), consumer))
    }

    fn consume_replies(&self, consumer: NewConsumer, view: &View<'_>) -> Result<Step, Error> {
        if self.reply_consumer.is_some() {
            return Err(Error::precondition("reply consumer already set"));
        }
        if !consumer.options.no_ack {
            return Err(Error::precondition("reply consumer cannot acknowledge"));
        }
        check_may_hear_replies(view)?;
        let queue = queues::random_name(&format!("{REPLY_TO}.lebre."));
        let declaration = QueueDeclaration {
            name: queue.clone(),
            server_named: true,
            exclusive: true,
            auto_delete: true,
            ..QueueDeclaration::default()
        };
        let wait = Wait::Commit(Change::DeclareQueue(declaration));
        Ok(Step::Wait(wait, Then::ConsumeReplies { queue, consumer }))
    }

    /// Asks the queue's shard to start the consumer.
    pub fn start(&mut self, key: QueueKey, queue: Name, new: NewConsumer) -> Step {
        let NewConsumer { tag, options, arguments, timeout_ms } = new;
        let ConsumerOptions { no_ack, exclusive, prefetch, .. } = options;
        self.last_serial += 1;
        self.shards.insert(key.shard);
        let id = ConsumerId { channel: self.channel, serial: self.last_serial };
        let consumer =
            Consumer { id, tag, queue: key, no_ack, exclusive, prefetch, timeout_ms, arguments };
        let then = Then::Consume { queue, is_stream: options.stream.is_some(), consumer };
        Step::Wait(Wait::Ask(key, QueueRequest::Consume(id, options)), then)
    }

    pub fn started(
        &mut self,
        consumer: Consumer,
        queue: Resource<'_>,
        is_stream: bool,
        answer: &Answer,
    ) -> Result<Step, Error> {
        match answer {
            Answer::Done | Answer::Reading(_) => {}
            Answer::InUse if is_stream => {
                let detail = format_args!("this x-stream-cursor of {queue} is in use");
                return Err(Error::refused(detail));
            }
            Answer::InUse => return Err(Error::refused(format_args!("{queue} in exclusive use"))),
            Answer::TooManyCursors(max) => {
                let detail = format_args!("no new x-stream-cursor: {queue} has {max}");
                return Err(Error::precondition(detail));
            }
            _ => return Err(Error::not_found(queue)),
        }
        let serial = consumer.id.serial;
        if queues::is_reply_queue(queue.name()) {
            self.reply_consumer = Some((serial, queue.name().into()));
        }
        self.by_serial.insert(serial, consumer);
        Ok(Step::Done(Reply::Consuming(serial)))
    }

    /// The consumer stays until the shard answers, since deliveries may be on their way to it.
    pub fn cancel(&self, serial: u64) -> Step {
        self.by_serial.get(&serial).map_or(Step::Done(Reply::Done), |consumer| {
            let wait = Wait::Ask(consumer.queue, QueueRequest::Cancel(consumer.id));
            Step::Wait(wait, Then::Cancel(serial))
        })
    }

    pub fn remove(&mut self, serial: u64, shards: &mut ShardBuffers) {
        self.by_serial.remove(&serial);
        self.reply_consumer.take_if(|(owner, _)| *owner == serial);
        self.global_prefetch.forget(serial, shards);
    }

    pub fn get(
        &mut self,
        queue: &str,
        no_ack: bool,
        shared: &Shared,
        view: &View<'_>,
    ) -> Result<Step, Error> {
        let queue = queues::readable(queue, shared.session, view)?;
        queues::check_not_stream(&queue.record, "basic.get", view)?;
        let key = queue.record.key;
        self.shards.insert(key.shard);
        let timeout_ms = ack_timeout(Table::default(), queue, &shared.limits);
        let wait = Wait::Ask(key, QueueRequest::Get { channel: self.channel, no_ack });
        Ok(Step::Wait(
            wait,
            Then::Get { queue: queue.record.name.clone(), key, no_ack, timeout_ms },
        ))
    }

    /// Gives delivery tags to a run, and returns the first.
    #[inline]
    pub fn issue_tags(&mut self, run: &Run) -> u64 {
        self.unacked.issue_tags(run.messages.count().into())
    }

    /// Records a run as unacked. `holder` is its queue, and its consumer unless it was got.
    #[inline]
    pub fn await_acks(
        &mut self,
        first_tag: u64,
        run: &Run,
        (queue, consumer): (QueueKey, Option<u64>),
        timeout_ms: Option<Millis>,
        shared: &mut Shared,
        now: Instant,
    ) {
        let deadline = timeout_ms.and_then(|timeout_ms| {
            let at = now.checked_add(Duration::from_millis(timeout_ms))?;
            shared.check_acks_by(at);
            Some(AckDeadline { at, timeout_ms })
        });
        let count = run.messages.count().into();
        let first_seq = run.first;
        self.unacked.insert(Deliveries { first_tag, count, queue, first_seq, consumer, deadline });
    }

    /// Takes in what a shard says of a consumer, and returns what the protocol must hear of it.
    #[inline]
    pub fn handle(
        &mut self,
        id: ConsumerId,
        event: ConsumerEvent,
        counters: &mut Counters,
        shared: &mut Shared,
        now: Instant,
    ) -> Option<Event> {
        let Consumer { queue, no_ack, timeout_ms, .. } = *self.by_serial.get(&id.serial)?;
        match event {
            ConsumerEvent::Deliver(run) => {
                let count = run.messages.count().into();
                let first_tag = self.issue_tags(&run);
                counters.deliver(count, false, no_ack, run.redelivered);
                if !no_ack {
                    let holder = (queue, Some(id.serial));
                    self.await_acks(first_tag, &run, holder, timeout_ms, shared, now);
                    self.global_prefetch.hold(count);
                }
                self.global_prefetch.spend(id.serial, count, &mut shared.shards);
                return Some(Event::Deliver { consumer: id, first_tag, run });
            }
            ConsumerEvent::Cancelled => {
                self.remove(id.serial, &mut shared.shards);
                return Some(Event::Cancelled(id));
            }
            ConsumerEvent::Active(_) => {}
            ConsumerEvent::Wants => self.global_prefetch.want(id, queue, &mut shared.shards),
            ConsumerEvent::Unused(count) => {
                self.global_prefetch.spend(id.serial, count.into(), &mut shared.shards);
            }
        }
        None
    }

    /// Tells the queue what has become of deliveries that have been taken out of `unacked`.
    #[inline]
    pub fn settle(
        &mut self,
        deliveries: Deliveries,
        outcome: Outcome,
        counters: &mut Counters,
        shards: &mut ShardBuffers,
    ) {
        let Deliveries { queue, first_seq, count, consumer, .. } = deliveries;
        counters[Counter::Ack] += if outcome == Outcome::Ack { count } else { 0 };
        let channel = self.channel;
        let consumer = consumer.map(|serial| ConsumerId { channel, serial });
        let messages = first_seq..first_seq + count;
        shards.settle(queue, Settlement { channel, consumer, messages, outcome });
        if consumer.is_some() {
            self.global_prefetch.free(count, shards);
        }
    }

    pub fn set_prefetch(&mut self, count: u16, is_global: bool, shards: &mut ShardBuffers) -> Step {
        // As in RabbitMQ, setting a per-consumer prefetch lifts the global one.
        let limit = if is_global { count } else { 0 };
        if !is_global {
            self.prefetch = count;
        }
        if !self.global_prefetch.begin_change(limit) {
            return self.prefetch_set(shards);
        }
        for consumer in self.ordinary() {
            shards.tell(consumer.queue, QueueRequest::Meter(consumer.id, limit > 0));
        }
        Step::Wait(Wait::Barrier { sync: false }, Then::SetPrefetch)
    }

    pub fn prefetch_set(&mut self, shards: &mut ShardBuffers) -> Step {
        self.global_prefetch.finish_change(shards);
        Step::Done(Reply::Done)
    }

    /// Fails if a consumer has lost its permission, and follows changes of policy.
    pub fn recheck(
        &mut self,
        catalog: &Catalog,
        limits: &Limits,
        view: &View<'_>,
    ) -> Result<(), Error> {
        for consumer in self.by_serial.values_mut() {
            let Some(queue) = catalog.queue(consumer.queue) else { continue };
            if queue.is_hidden() {
                check_may_hear_replies(view)?;
            } else {
                view.access().check(Right::Read, view.vhost.queue_resource(&queue.record.name))?;
                let arguments = Table::trusted(&consumer.arguments);
                consumer.timeout_ms = ack_timeout(arguments, queue, limits);
            }
        }
        Ok(())
    }

    /// Ends the consumers, and has the shards requeue all that the channel holds.
    pub fn release(&mut self, shards: &mut ShardBuffers) {
        for shard in std::mem::take(&mut self.shards) {
            shards.request(shard, Request::Release(self.channel));
        }
        self.by_serial.clear();
        self.unacked = Unacked::default();
    }

    /// The prefetch of each consumer, and that of all together.
    pub fn prefetches(&self) -> (u16, u16) {
        (self.prefetch, self.global_prefetch.limit())
    }

    pub fn statuses(&self) -> Vec<ConsumerStatus> {
        self.ordinary().cloned().collect()
    }

    pub fn unacked_by_holder(&mut self, now: Instant) -> Vec<UnackedStatus> {
        self.holders.update(&self.unacked, now);
        let holdings = self.holders.iter().map(|((queue, consumer), held)| UnackedStatus {
            queue,
            consumer,
            count: held.count,
            idle_seconds: (now - held.idle_since).as_secs(),
        });
        holdings.collect()
    }
}
