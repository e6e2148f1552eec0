//! Consumers, gets, and the frames that deliver.

use lebre_codec::content::{Address, DeliverWriter};
use lebre_codec::method::{
    BasicCancel, BasicCancelOk, BasicConsume, BasicConsumeOk, BasicGet, BasicGetEmpty, BasicGetOk,
};
use lebre_codec::{Method, ReplyCode};
use lebre_store::QueueKey;

use super::unacked::Span;
use super::{Channel, Step, Then, View, Wait, name, random_name, wire_count};
use crate::catalog::arguments;
use crate::connection::Shared;
use crate::fault::Fault;
use crate::handoff::{Answer, ConsumerId, ConsumerOptions, News, QueueRequest, Run};

#[derive(Debug)]
pub struct Consumer {
    serial: u64,
    tag: Box<[u8]>,
    writer: DeliverWriter,
    no_ack: bool,
    pub queue: QueueKey,
    /// Global prefetch that it has been granted and has neither used nor returned.
    pub granted: u64,
}

impl Channel {
    pub(super) fn consume(
        &mut self,
        consume: &BasicConsume<'_>,
        shared: &Shared,
        view: View<'_>,
    ) -> Result<Step, Fault> {
        let tag = name(consume.consumer_tag)?;
        if self.serials_by_tag.contains_key(tag.as_bytes()) {
            let detail = format_args!("attempt to reuse consumer tag '{tag}'");
            return Err(Fault::new(ReplyCode::NotAllowed, detail));
        }
        let record = &self.named_queue(consume.queue, shared, view)?.record;
        arguments::CONSUMER.validate(view.vhost.queue_resource(&record.name), consume.arguments)?;
        let tag: Box<[u8]> = match consume.consumer_tag {
            b"" => random_name("amq.ctag").into_bytes().into(),
            tag => tag.into(),
        };
        self.consumers_started += 1;
        self.shards.insert(record.key.shard);
        let (serial, no_ack) = (self.consumers_started, consume.no_ack);
        let options = ConsumerOptions {
            no_ack,
            exclusive: consume.exclusive,
            prefetch: self.prefetch,
            metered: self.global_prefetch.limit > 0,
        };
        let writer = DeliverWriter::new(self.id.number, &tag);
        let consumer = Consumer { serial, tag, writer, no_ack, queue: record.key, granted: 0 };
        let request = QueueRequest::Consume(ConsumerId { channel: self.id, serial }, options);
        let then = Then::Consume { queue: record.name.clone(), consumer, no_wait: consume.no_wait };
        Ok(Step::wait(Wait::Ask(record.key, request), then))
    }

    pub(super) fn started(
        &mut self,
        queue: &str,
        consumer: Consumer,
        no_wait: bool,
        answer: &Answer,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<Step, Fault> {
        let resource = view.vhost.queue_resource(queue);
        match answer {
            Answer::Done => {}
            Answer::InUse => {
                return Err(Fault::refused(format_args!("{resource} in exclusive use")));
            }
            _ => return Err(Fault::not_found(resource)),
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
            self.global_prefetch.waiting.retain(|waiting| *waiting != serial);
            self.free_prefetch(consumer.granted, shared);
        }
    }

    pub fn consumer_news(&mut self, id: ConsumerId, news: News, shared: &mut Shared) {
        let Some(consumer) = self.consumers.get_mut(&id.serial) else { return };
        match news {
            News::Deliver(run) => {
                let count = u64::from(run.messages.count());
                let first_tag = self.unacked.issue_tags(count);
                for (tag, message) in (first_tag..).zip(run.messages.messages()) {
                    let address = Address(message.address);
                    consumer.writer.write(shared.output.frames(), tag, run.redelivered, address);
                    let chunk = Some(&run.messages);
                    shared.output.content(id.channel.number, &message, chunk, shared.frame_max);
                }
                let used_grant = consumer.granted.min(count);
                consumer.granted -= used_grant;
                if !consumer.no_ack {
                    self.unacked.insert(span(first_tag, consumer.queue, &run, Some(id.serial)));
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
            shared.output.content(self.id.number, &message, Some(&run.messages), shared.frame_max);
        }
        if !no_ack {
            self.unacked.insert(span(delivery_tag, key, &run, None));
        }
        Ok(Step::Done)
    }
}

fn span(first_tag: u64, queue: QueueKey, run: &Run, consumer: Option<u64>) -> Span {
    Span { first_tag, count: run.messages.count().into(), queue, first_seq: run.first, consumer }
}
