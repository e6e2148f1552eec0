//! Which queues a message goes to.

mod explain;
pub mod fan_out;

use foldhash::HashSet;

pub use self::explain::{Explanation, Hop, Via, explain};
use crate::bindings::{Envelope, is_reply_address};
use crate::catalog::{Exchange, Vhost};
use crate::data::QueueKey;
use crate::data::records::{Destination, Name};
use crate::error::Error;
use crate::message;

/// The most work that topic matching may take for one message. Each word of a key costs a step for
/// every pattern that matches up to that word.
const MAX_TOPIC_STEPS: usize = 1_000_000;

/// The result of routing one message. It is reused for the next, to keep its allocation.
#[derive(Debug, Default)]
pub(crate) struct Route {
    /// Sorted, and without duplicates.
    pub queues: Vec<QueueKey>,
    /// A mandatory message that is not routed is returned.
    pub is_routed: bool,
    /// Whether any message with the same exchange and keys goes the same way.
    pub is_repeatable: bool,
    /// Routing took too many steps, so the route has no queues.
    pub is_too_costly: bool,
    /// If set before routing, this fixes the choice of a random exchange.
    pub random_seed: Option<u64>,
}

impl Route {
    pub fn clear(&mut self) {
        self.queues.clear();
        self.is_routed = false;
        self.is_repeatable = true;
        self.is_too_costly = false;
    }

    /// Routes through the default exchange, whose keys are queue names.
    pub fn find_by_name(&mut self, vhost: &Vhost, envelope: &Envelope<'_>) {
        self.clear();
        for name in envelope.keys().filter_map(|key| str::from_utf8(key).ok()) {
            self.queues.extend(vhost.queue(name).map(|queue| queue.record.key));
            // RabbitMQ does not return a reply whose requester has gone.
            self.is_routed |= is_reply_address(name);
        }
        self.finish();
    }

    pub fn find(&mut self, vhost: &Vhost, exchange: &Exchange, envelope: &Envelope<'_>) {
        self.clear();
        let mut seen = HashSet::<&Name>::default();
        let mut pending = Vec::new();
        let mut steps_left = MAX_TOPIC_STEPS;
        let mut next = Some(exchange);
        while let Some(current) = next {
            let delay_queue = current.record.delay_queue;
            self.is_repeatable &= current.bindings.depends_only_on_keys() && delay_queue.is_none();
            let mut follow = |name| {
                if name != &exchange.record.name && seen.insert(name) {
                    pending.extend(vhost.exchange(name));
                }
            };
            if let Some(queue) =
                delay_queue.filter(|_| message::delay(envelope.properties).is_some())
            {
                self.queues.push(queue);
            } else {
                let mut has_matched = false;
                current.bindings.find(
                    envelope,
                    self.random_seed,
                    &mut steps_left,
                    &mut |destination| {
                        has_matched = true;
                        match destination {
                            Destination::Queue(queue) => self.queues.push(*queue),
                            Destination::Exchange(name) => follow(name),
                        }
                    },
                );
                current.alternate.iter().filter(|_| !has_matched).for_each(follow);
            }
            if steps_left == 0 {
                self.clear();
                self.is_too_costly = true;
                return;
            }
            next = pending.pop();
        }
        self.finish();
    }

    fn finish(&mut self) {
        self.queues.sort_unstable();
        self.queues.dedup();
        self.is_routed |= !self.queues.is_empty();
    }
}

pub(crate) fn too_costly() -> Error {
    Error::precondition(format_args!(
        "matching its keys against the topic bindings takes over {MAX_TOPIC_STEPS} steps"
    ))
}

#[cfg(test)]
mod tests;
