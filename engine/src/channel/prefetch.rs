//! `basic.qos`. A global prefetch spans queues on any shard, so it is credit that the channel
//! grants to the consumers that ask for it.

use std::collections::VecDeque;

use lebre_codec::Method;
use lebre_codec::method::{BasicQos, BasicQosOk};

use super::{Channel, Step, Then, Wait, wire_count};
use crate::connection::Shared;
use crate::error::Error;
use crate::ids::ConsumerId;
use crate::rpc::QueueRequest;

#[derive(Debug, Default)]
pub struct GlobalPrefetch {
    /// Zero for none.
    pub limit: u16,
    /// Consumers' unacked messages, and grants that are neither used nor returned.
    pub in_use: u64,
    /// The serials of consumers that want a grant, in turn.
    pub waiting: VecDeque<u64>,
    /// Deliveries made under the old limit may be on their way, so `in_use` may be too low.
    is_changing: bool,
}

impl Channel {
    pub(super) fn qos(&mut self, qos: BasicQos, shared: &mut Shared) -> Result<Step, Error> {
        if qos.prefetch_size != 0 {
            let size = qos.prefetch_size;
            return Err(Error::not_implemented(format_args!("prefetch_size!=0 ({size})")));
        }
        // As in RabbitMQ, setting a per-consumer prefetch lifts the global one.
        let limit = if qos.global { qos.prefetch_count } else { 0 };
        if !qos.global {
            self.prefetch = qos.prefetch_count;
        }
        if std::mem::replace(&mut self.global_prefetch.limit, limit) == limit {
            return Ok(self.prefetch_set(shared));
        }
        self.global_prefetch.waiting.clear();
        self.global_prefetch.is_changing = true;
        let replies = self.reply_address.as_ref().map(|(serial, _)| serial);
        for (&serial, consumer) in self.consumers.iter().filter(|(it, _)| Some(*it) != replies) {
            let id = ConsumerId { channel: self.id, serial };
            shared.links.tell(consumer.queue, QueueRequest::Meter(id, limit > 0));
        }
        Ok(Step::wait(Wait::Barrier { sync: false }, Then::Qos))
    }

    pub(super) fn prefetch_set(&mut self, shared: &mut Shared) -> Step {
        self.global_prefetch.is_changing = false;
        self.grant(shared);
        self.reply(Method::BasicQosOk(BasicQosOk {}), false, shared)
    }

    pub(super) fn want_grant(&mut self, serial: u64, shared: &mut Shared) {
        if self.global_prefetch.limit > 0 {
            self.global_prefetch.waiting.push_back(serial);
            self.grant(shared);
            // Its queue keeps messages for it until it hears that the channel is full.
            if let Some(consumer) = self.consumers.get(&serial)
                && !self.global_prefetch.waiting.is_empty()
            {
                let id = ConsumerId { channel: self.id, serial };
                shared.links.tell(consumer.queue, QueueRequest::Grant(id, 0));
            }
        }
    }

    #[inline]
    pub(super) fn free_prefetch(&mut self, count: u64, shared: &mut Shared) {
        self.global_prefetch.in_use -= count;
        if !self.global_prefetch.waiting.is_empty() {
            self.grant(shared);
        }
    }

    fn grant(&mut self, shared: &mut Shared) {
        let GlobalPrefetch { limit, in_use, waiting, is_changing } = &mut self.global_prefetch;
        while !*is_changing
            && *in_use < u64::from(*limit)
            && let Some(serial) = waiting.pop_front()
        {
            let Some(consumer) = self.consumers.get_mut(&serial) else { continue };
            let share = (u64::from(*limit) - *in_use).div_ceil(waiting.len() as u64 + 1);
            *in_use += share;
            consumer.granted += share;
            let id = ConsumerId { channel: self.id, serial };
            shared.links.tell(consumer.queue, QueueRequest::Grant(id, wire_count(share)));
        }
    }
}
