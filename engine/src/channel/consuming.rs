//! Consumers, and the frames that deliver to them.

use std::time::Instant;

use bytes::Bytes;
use lebre_codec::content::{Address, DeliverWriter};
use lebre_codec::method::{BasicCancel, BasicCancelOk, BasicConsume, BasicConsumeOk};
use lebre_codec::{Method, ReplyCode, Table, Value};

use super::unacked::Span;
use super::{Channel, Step, Then, View, Wait, name, random_name, reply_to, stream_options};
use crate::bindings::REPLY_TO;
use crate::catalog::{Catalog, QueueEntry, Right, Vhost, known};
use crate::connection::Shared;
use crate::data::records::{Name, QueueKind};
use crate::data::{Millis, QueueKey};
use crate::error::Error;
use crate::ids::ConsumerId;
use crate::rpc::{Answer, ConsumerEvent, ConsumerOptions, QueueRequest, Run};
use crate::status::ConsumerStatus;

#[derive(Debug)]
pub struct Consumer {
    serial: u64,
    tag: Box<[u8]>,
    writer: DeliverWriter,
    no_ack: bool,
    exclusive: bool,
    prefetch: u16,
    arguments: Bytes,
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
    arguments: Bytes,
    timeout_ms: Option<Millis>,
    no_wait: bool,
}

pub fn ack_timeout(arguments: Table<'_>, queue: &QueueEntry, shared: &Shared) -> Option<Millis> {
    let own = arguments.get("x-consumer-timeout").and_then(|it| it.as_integer()?.try_into().ok());
    own.filter(|it| *it > 0)
        .or(queue.settings.consumer_timeout)
        .or(shared.limits.consumer_timeout_ms)
}

impl Channel {
    pub(super) fn consume(
        &mut self,
        consume: &BasicConsume<'_>,
        shared: &Shared,
        view: View<'_>,
    ) -> Result<Step, Error> {
        let BasicConsume { no_ack, exclusive, no_wait, arguments, .. } = *consume;
        let tag = match name(consume.consumer_tag)? {
            "" => random_name("amq.ctag-"),
            tag if self.serials_by_tag.contains_key(tag.as_bytes()) => {
                let detail = format_args!("attempt to reuse consumer tag '{tag}'");
                return Err(Error::new(ReplyCode::NotAllowed, detail));
            }
            tag => tag.into(),
        };
        self.check_consumer_cap(shared)?;
        let prefetch = self.prefetch;
        let metered = self.global_prefetch.limit > 0;
        let priority = arguments.get("x-priority").and_then(Value::as_integer).unwrap_or(0);
        let options =
            ConsumerOptions { no_ack, exclusive, prefetch, metered, priority, stream: None };
        let tag = tag.into_bytes().into();
        let copy = Bytes::copy_from_slice(arguments.as_bytes());
        let mut subscription =
            Subscription { tag, options, arguments: copy, timeout_ms: None, no_wait };
        if consume.queue == REPLY_TO.as_bytes() {
            // Replies must get through however many requests the channel holds.
            subscription.options.metered = false;
            return self.consume_replies(consume, subscription, shared, view);
        }
        let queue = self.readable_queue(consume.queue, shared, view)?;
        let resource = view.vhost.queue_resource(&queue.record.name);
        known::CONSUMER.validate(resource, arguments, Some(queue.record.kind))?;
        if queue.record.kind == QueueKind::Stream {
            let stream = stream_options::parse(resource, &subscription.options, arguments)?;
            if stream.cursor.is_some() {
                // Cursors are stored, few, and shared by all readers.
                view.access(shared).check(Right::Write, resource)?;
            }
            subscription.options.stream = Some(stream.into());
        }
        subscription.timeout_ms = ack_timeout(arguments, queue, shared);
        Ok(self.subscribe(queue.record.key, queue.record.name.clone(), subscription))
    }

    fn check_consumer_cap(&self, shared: &Shared) -> Result<(), Error> {
        match shared.context.options.caps.consumers_per_channel {
            Some(max) if self.consumers.len() as u64 >= max => Err(Error::not_allowed(
                format_args!("reached maximum ({max}) of consumers per channel"),
            )),
            _ => Ok(()),
        }
    }

    /// Fails if a consumer has lost its permission, and follows changes of policy.
    pub fn review_consumers(
        &mut self,
        vhost: &Vhost,
        catalog: &Catalog,
        shared: &Shared,
    ) -> Result<(), Error> {
        for consumer in self.consumers.values_mut() {
            let Some(queue) = catalog.queue(consumer.queue) else { continue };
            if queue.is_hidden() {
                reply_to::check_may_hear_replies(vhost, shared)?;
            } else {
                let resource = vhost.queue_resource(&queue.record.name);
                vhost.access(&shared.principal).check(Right::Read, resource)?;
                consumer.timeout_ms =
                    ack_timeout(Table::trusted(&consumer.arguments), queue, shared);
            }
        }
        Ok(())
    }

    pub(super) fn consumer_statuses(&self) -> Vec<ConsumerStatus> {
        let replies = self.reply_address.as_ref().map(|(serial, _)| *serial);
        let status = |consumer: &Consumer| {
            let Consumer { serial, no_ack, exclusive, prefetch, timeout_ms, queue, .. } = *consumer;
            let id = ConsumerId { channel: self.id, serial };
            let arguments = consumer.arguments.clone();
            let tag = String::from_utf8_lossy(&consumer.tag).into();
            ConsumerStatus { id, tag, queue, no_ack, exclusive, prefetch, timeout_ms, arguments }
        };
        self.consumers.values().filter(|it| Some(it.serial) != replies).map(status).collect()
    }

    pub(super) fn subscribe(
        &mut self,
        key: QueueKey,
        queue: Name,
        subscription: Subscription,
    ) -> Step {
        let Subscription { tag, options, arguments, timeout_ms, no_wait } = subscription;
        let ConsumerOptions { no_ack, exclusive, prefetch, .. } = options;
        self.consumers_started += 1;
        self.shards.insert(key.shard);
        let serial = self.consumers_started;
        let writer = DeliverWriter::new(self.id.number, &tag);
        let consumer = Consumer {
            serial,
            tag,
            writer,
            no_ack,
            exclusive,
            prefetch,
            arguments,
            timeout_ms,
            queue: key,
            granted: 0,
        };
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
    ) -> Result<Step, Error> {
        let resource = view.vhost.queue_resource(&queue);
        match answer {
            Answer::Done | Answer::Reading(_) => {}
            Answer::InUse
                if view
                    .vhost
                    .queue(&queue)
                    .is_some_and(|it| it.record.kind == QueueKind::Stream) =>
            {
                return Err(Error::refused(format_args!(
                    "this x-stream-cursor of {resource} is in use"
                )));
            }
            Answer::InUse => {
                return Err(Error::refused(format_args!("{resource} in exclusive use")));
            }
            Answer::TooManyCursors(max) => {
                let detail = format_args!("no new x-stream-cursor: {resource} has {max}");
                return Err(Error::precondition(detail));
            }
            _ => return Err(Error::not_found(resource)),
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

    pub fn consumer_news(
        &mut self,
        id: ConsumerId,
        news: ConsumerEvent,
        shared: &mut Shared,
        now: Instant,
    ) {
        let Some(consumer) = self.consumers.get_mut(&id.serial) else { return };
        match news {
            ConsumerEvent::Deliver(run) => {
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
                self.meter.counters.deliver(count, false, consumer.no_ack, run.redelivered);
                let used_grant = consumer.granted.min(count);
                consumer.granted -= used_grant;
                if !consumer.no_ack {
                    let span = span(first_tag, consumer.queue, &run, Some(id.serial));
                    let timeout_ms = consumer.timeout_ms;
                    self.await_acks(span, timeout_ms, now, shared);
                    self.global_prefetch.in_use += count;
                }
                self.free_prefetch(used_grant, shared);
            }
            ConsumerEvent::Cancelled => {
                let tag = consumer.tag.clone();
                self.remove_consumer(&tag, shared);
                let cancel = BasicCancel { consumer_tag: &tag, no_wait: true };
                self.reply(Method::BasicCancel(cancel), !shared.understands_cancel, shared);
            }
            ConsumerEvent::Active(_) => {}
            ConsumerEvent::Wants => self.want_grant(id.serial, shared),
            ConsumerEvent::Unused(count) => {
                let count = consumer.granted.min(count.into());
                consumer.granted -= count;
                self.free_prefetch(count, shared);
            }
        }
    }
}

pub fn span(first_tag: u64, queue: QueueKey, run: &Run, consumer: Option<u64>) -> Span {
    Span {
        first_tag,
        count: run.messages.count().into(),
        queue,
        first_seq: run.first,
        consumer,
        deadline: None,
    }
}
