//! Consumers, gets, and the frames that deliver.

use std::time::Instant;

use lebre_codec::content::{Address, DeliverWriter};
use lebre_codec::method::{
    BasicCancel, BasicCancelOk, BasicConsume, BasicConsumeOk, BasicGet, BasicGetEmpty, BasicGetOk,
};
use lebre_codec::{Method, ReplyCode, Value};
use lebre_store::catalog::{Name, QueueKind};
use lebre_store::{Millis, QueueKey};

use super::unacked::Span;
use super::{
    Channel, Step, Then, View, Wait, name, queues, random_name, reply_to, stream_options,
    wire_count,
};
use crate::catalog::{QueueEntry, known};
use crate::connection::Shared;
use crate::fault::Fault;
use crate::handoff::{Answer, ConsumerId, ConsumerOptions, News, QueueRequest, Run};
use crate::routing::REPLY_TO;

#[derive(Debug)]
pub struct Consumer {
    serial: u64,
    tag: Box<[u8]>,
    writer: DeliverWriter,
    no_ack: bool,
    timeout_ms: Option<Millis>,
    pub queue: QueueKey,
    /// Global prefetch that it has been granted and has neither used nor returned.
    pub granted: u64,
}

/// What a client asked for in `basic.consume`.
#[derive(Debug)]
pub struct Subscription {
    tag: Box<[u8]>,
    options: ConsumerOptions,
    timeout_ms: Option<Millis>,
    no_wait: bool,
}

fn ack_timeout(queue: &QueueEntry, shared: &Shared) -> Option<Millis> {
    queue.settings.consumer_timeout.or(shared.limits.consumer_timeout_ms)
}

impl Channel {
    pub(super) fn consume(
        &mut self,
        consume: &BasicConsume<'_>,
        shared: &Shared,
        view: View<'_>,
    ) -> Result<Step, Fault> {
        let BasicConsume { no_ack, exclusive, no_wait, arguments, .. } = *consume;
        let tag = match name(consume.consumer_tag)? {
            "" => random_name("amq.ctag-"),
            tag if self.serials_by_tag.contains_key(tag.as_bytes()) => {
                let detail = format_args!("attempt to reuse consumer tag '{tag}'");
                return Err(Fault::new(ReplyCode::NotAllowed, detail));
            }
            tag => tag.into(),
        };
        let integer = |name| arguments.get(name).and_then(Value::as_integer);
        let (prefetch, metered) = (self.prefetch, self.global_prefetch.limit > 0);
        let priority = integer("x-priority").unwrap_or(0);
        let options =
            ConsumerOptions { no_ack, exclusive, prefetch, metered, priority, stream: None };
        let tag = tag.into_bytes().into();
        let mut subscription = Subscription { tag, options, timeout_ms: None, no_wait };
        if consume.queue == REPLY_TO.as_bytes() {
            // Replies must get through however many requests the channel holds.
            subscription.options.metered = false;
            return self.consume_replies(consume, subscription, shared, view);
        }
        let queue = self.named_queue(consume.queue, shared, view)?;
        let resource = view.vhost.queue_resource(&queue.record.name);
        known::CONSUMER.validate(resource, arguments, Some(queue.record.kind))?;
        if queue.record.kind == QueueKind::Stream {
            let stream = stream_options::parse(resource, &subscription.options, arguments)?;
            subscription.options.stream = Some(stream.into());
        }
        let own_timeout = integer("x-consumer-timeout").and_then(|it| it.try_into().ok());
        subscription.timeout_ms = own_timeout.filter(|it| *it > 0).or(ack_timeout(queue, shared));
        Ok(self.subscribe(queue.record.key, queue.record.name.clone(), subscription))
    }

    pub(super) fn subscribe(
        &mut self,
        key: QueueKey,
        queue: Name,
        subscription: Subscription,
    ) -> Step {
        let Subscription { tag, options, timeout_ms, no_wait } = subscription;
        self.consumers_started += 1;
        self.shards.insert(key.shard);
        let (serial, no_ack) = (self.consumers_started, options.no_ack);
        let writer = DeliverWriter::new(self.id.number, &tag);
        let consumer = Consumer { serial, tag, writer, no_ack, timeout_ms, queue: key, granted: 0 };
        let request = QueueRequest::Consume(ConsumerId { channel: self.id, serial }, options);
        Step::wait(Wait::Ask(key, request), Then::Consume { queue, consumer, no_wait })
    }

    pub(super) fn started(
        &mut self,
        queue: Name,
        consumer: Consumer,
        no_wait: bool,
        answer: &Answer,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<Step, Fault> {
        let resource = view.vhost.queue_resource(&queue);
        match answer {
            Answer::Done => {}
            Answer::InUse
                if view
                    .vhost
                    .queue(&queue)
                    .is_some_and(|it| it.record.kind == QueueKind::Stream) =>
            {
                return Err(Fault::refused(format_args!(
                    "this x-stream-cursor of {resource} is in use"
                )));
            }
            Answer::InUse => {
                return Err(Fault::refused(format_args!("{resource} in exclusive use")));
            }
            Answer::TooManyCursors(max) => {
                let detail = format_args!("no new x-stream-cursor: {resource} has {max}");
                return Err(Fault::precondition(detail));
            }
            _ => return Err(Fault::not_found(resource)),
        }
        if reply_to::is_pseudo_queue(&queue) {
            self.reply_address = Some((consumer.serial, queue));
        }
        let reply = BasicConsumeOk { consumer_tag: &consumer.tag };
        self.reply(Method::BasicConsumeOk(reply), no_wait, shared);
        self.serials_by_tag.insert(consumer.tag.clone(), consumer.serial);
        self.consumers.insert(consumer.serial, consumer);
        Ok(Step::Done)
    }

    pub(super) fn cancel(&mut self, cancel: &BasicCancel<'_>, shared: &mut Shared) -> Step {
        let BasicCancel { consumer_tag: tag, no_wait } = *cancel;
        let Some(consumer) = self.serials_by_tag.get(tag).and_then(|it| self.consumers.get(it))
        else {
            return self.cancelled(tag, no_wait, shared);
        };
        // It stays until the shard answers, since deliveries may be on their way to it.
        let request =
            QueueRequest::Cancel(ConsumerId { channel: self.id, serial: consumer.serial });
        Step::wait(Wait::Ask(consumer.queue, request), Then::Cancel { tag: tag.into(), no_wait })
    }

    pub(super) fn cancelled(&mut self, tag: &[u8], no_wait: bool, shared: &mut Shared) -> Step {
        self.remove_consumer(tag, shared);
        self.reply(Method::BasicCancelOk(BasicCancelOk { consumer_tag: tag }), no_wait, shared)
    }

    fn remove_consumer(&mut self, tag: &[u8], shared: &mut Shared) {
        if let Some(serial) = self.serials_by_tag.remove(tag)
            && let Some(consumer) = self.consumers.remove(&serial)
        {
            self.reply_address.take_if(|(owner, _)| *owner == serial);
            self.global_prefetch.waiting.retain(|waiting| *waiting != serial);
            self.free_prefetch(consumer.granted, shared);
        }
    }

    pub fn consumer_news(&mut self, id: ConsumerId, news: News, shared: &mut Shared, now: Instant) {
        let Some(consumer) = self.consumers.get_mut(&id.serial) else { return };
        match news {
            News::Deliver(run) => {
                let count = u64::from(run.messages.count());
                let first_tag = self.unacked.issue_tags(count);
                for (tag, message) in (first_tag..).zip(run.messages.messages()) {
                    let address = Address(message.address);
                    consumer.writer.write(shared.output.frames(), tag, run.redelivered, address);
                    shared.output.delivery(
                        id.channel.number,
                        &message,
                        &run,
                        tag - first_tag,
                        shared.frame_max,
                    );
                }
                let used_grant = consumer.granted.min(count);
                consumer.granted -= used_grant;
                if !consumer.no_ack {
                    let (span, timeout_ms) = (
                        span(first_tag, consumer.queue, &run, Some(id.serial)),
                        consumer.timeout_ms,
                    );
                    self.await_acks(span, timeout_ms, now, shared);
                    self.global_prefetch.in_use += count;
                }
                self.free_prefetch(used_grant, shared);
            }
            News::Cancelled => {
                let tag = consumer.tag.clone();
                self.remove_consumer(&tag, shared);
                let cancel = BasicCancel { consumer_tag: &tag, no_wait: true };
                self.reply(Method::BasicCancel(cancel), !shared.understands_cancel, shared);
            }
            News::Wants => self.want_grant(id.serial, shared),
            News::Unused(count) => {
                let count = consumer.granted.min(count.into());
                consumer.granted -= count;
                self.free_prefetch(count, shared);
            }
        }
    }

    pub(super) fn get(
        &mut self,
        get: &BasicGet<'_>,
        shared: &Shared,
        view: View<'_>,
    ) -> Result<Step, Fault> {
        let record = &self.named_queue(get.queue, shared, view)?.record;
        queues::check_not_stream(record, "basic.get", view)?;
        let (key, no_ack) = (record.key, get.no_ack);
        self.shards.insert(key.shard);
        let request = QueueRequest::Get { channel: self.id, no_ack };
        Ok(Step::wait(
            Wait::Ask(key, request),
            Then::Get { queue: record.name.clone(), key, no_ack },
        ))
    }

    pub(super) fn got(
        &mut self,
        queue: &str,
        key: QueueKey,
        no_ack: bool,
        answer: Answer,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<Step, Fault> {
        let (run, remaining) = match answer {
            Answer::Got { run, remaining } => (run, remaining),
            Answer::Empty => {
                return Ok(self.reply(Method::BasicGetEmpty(BasicGetEmpty {}), false, shared));
            }
            Answer::TooManyUnacked => {
                let limit = shared.limits.unacked_messages;
                let detail = format_args!("this connection holds {limit} unacked messages");
                return Err(Fault::precondition(detail));
            }
            _ => return Err(Fault::not_found(view.vhost.queue_resource(queue))),
        };
        let delivery_tag = self.unacked.issue_tags(1);
        for message in run.messages.messages() {
            let (exchange, routing_key) = Address(message.address).split();
            let (redelivered, message_count) = (run.redelivered, wire_count(remaining));
            BasicGetOk { delivery_tag, redelivered, exchange, routing_key, message_count }
                .write(shared.output.frames(), self.id.number);
            shared.output.delivery(self.id.number, &message, &run, 0, shared.frame_max);
        }
        if !no_ack {
            let timeout_ms = view.vhost.queue(queue).and_then(|queue| ack_timeout(queue, shared));
            self.await_acks(span(delivery_tag, key, &run, None), timeout_ms, view.now, shared);
        }
        Ok(Step::Done)
    }
}

fn span(first_tag: u64, queue: QueueKey, run: &Run, consumer: Option<u64>) -> Span {
    Span {
        first_tag,
        count: run.messages.count().into(),
        queue,
        first_seq: run.first,
        consumer,
        deadline: None,
    }
}
