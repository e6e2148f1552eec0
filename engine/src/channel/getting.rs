//! `basic.get`.

use lebre_codec::content::Address;
use lebre_codec::method::{BasicGet, BasicGetEmpty, BasicGetOk};
use lebre_codec::{Method, Table};

use super::consuming::{ack_timeout, span};
use super::{Channel, Step, Then, View, Wait, queues, wire_count};
use crate::connection::Shared;
use crate::data::QueueKey;
use crate::error::Error;
use crate::rpc::{Answer, QueueRequest};
use crate::status::Counter;

impl Channel {
    pub(super) fn get(
        &mut self,
        get: &BasicGet<'_>,
        shared: &Shared,
        view: View<'_>,
    ) -> Result<Step, Error> {
        let record = &self.readable_queue(get.queue, shared, view)?.record;
        queues::check_not_stream(record, "basic.get", view)?;
        let key = record.key;
        let no_ack = get.no_ack;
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
    ) -> Result<Step, Error> {
        let (run, remaining) = match answer {
            Answer::Got { run, remaining } => (run, remaining),
            Answer::Empty => {
                self.meter.counters[Counter::GetEmpty] += 1;
                return Ok(self.reply(Method::BasicGetEmpty(BasicGetEmpty {}), false, shared));
            }
            Answer::TooManyUnacked => {
                let limit = shared.limits.unacked_messages;
                let detail = format_args!("this connection holds {limit} unacked messages");
                return Err(Error::precondition(detail));
            }
            _ => return Err(Error::not_found(view.vhost.queue_resource(queue))),
        };
        self.meter.counters.deliver(1, true, no_ack, run.redelivered);
        let delivery_tag = self.unacked.issue_tags(1);
        for message in run.messages.messages() {
            let (exchange, routing_key) = Address(message.address).split();
            let redelivered = run.redelivered;
            let message_count = wire_count(remaining);
            BasicGetOk { delivery_tag, redelivered, exchange, routing_key, message_count }
                .write(shared.output.frames(), self.id.number);
            shared.output.delivery(self.id.number, &message, &run, 0, shared.frame_max);
        }
        if !no_ack {
            let timeout_ms = view
                .vhost
                .queue(queue)
                .and_then(|queue| ack_timeout(Table::default(), queue, shared));
            self.await_acks(span(delivery_tag, key, &run, None), timeout_ms, view.now, shared);
        }
        Ok(Step::Done)
    }
}
