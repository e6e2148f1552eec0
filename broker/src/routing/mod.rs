//! Which queues a message goes to.
//!
//! The four standard kinds of exchange keep their bindings in a trie, and differ only in how a
//! binding becomes a path and how a message walks it. Bindings that do not match are never visited.

mod explain;
mod headers;
mod topic;
mod trie;
mod weighted;

use std::sync::Arc;

use foldhash::HashSet;
use lebre_codec::{Properties, Table};
use lebre_store::QueueKey;
use lebre_store::catalog::{BindingRecord, Destination, ExchangeKind, ExchangeRecord, Name};

pub use self::explain::{Explanation, Hop, Via};
use self::trie::Trie;
use self::weighted::{HashOn, Weighted};
use crate::catalog::{Exchange, Vhost};
use crate::fault::Fault;
use crate::message;

/// The pseudo-queue of direct reply-to. Each consumer of it has an address below this name.
pub(crate) const REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// For one message: its words, each times the topic patterns that match up to there.
const MAX_TOPIC_STEPS: usize = 1_000_000;
/// Only the first counts, and each makes it costlier to delete the destination.
const MAX_WEIGHTS_PER_DESTINATION: usize = 64;

/// What of a message decides where it goes.
pub(crate) struct Envelope<'a> {
    pub key: &'a [u8],
    /// From `CC` and `BCC`.
    pub further_keys: &'a [(&'a [u8], bool)],
    pub properties: &'a Properties<'a>,
}

impl Envelope<'_> {
    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        [self.key].into_iter().chain(self.further_keys.iter().map(|(key, _)| *key))
    }
}

/// The bindings that have one exchange as their source.
#[derive(Clone)]
pub(crate) enum Bindings {
    Direct(Trie),
    Fanout(Trie),
    Topic(Trie),
    Headers(Trie),
    Hashed(Weighted, HashOn),
    Random(Weighted),
}

impl Bindings {
    pub fn new(exchange: &ExchangeRecord) -> Result<Self, Fault> {
        Ok(match exchange.kind {
            ExchangeKind::Direct => Self::Direct(Trie::default()),
            ExchangeKind::Fanout => Self::Fanout(Trie::default()),
            ExchangeKind::Topic => Self::Topic(Trie::default()),
            ExchangeKind::Headers => Self::Headers(Trie::default()),
            ExchangeKind::LocalRandom => Self::Random(Weighted::default()),
            ExchangeKind::ConsistentHash => {
                Self::Hashed(Weighted::default(), HashOn::of(Table::trusted(&exchange.arguments))?)
            }
        })
    }

    pub fn validate(&self, binding: &BindingRecord) -> Result<(), Fault> {
        self.paths(binding).and(self.weight(binding)).map(drop)
    }

    pub fn check_room_for(&self, binding: &BindingRecord) -> Result<(), Fault> {
        match self {
            Self::Hashed(all, _) | Self::Random(all)
                if all.count(&binding.destination) >= MAX_WEIGHTS_PER_DESTINATION =>
            {
                Err(Fault::precondition(format_args!(
                    "this exchange takes {MAX_WEIGHTS_PER_DESTINATION} bindings to one destination, of which only the first counts"
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn insert(&mut self, binding: &Arc<BindingRecord>) {
        let paths = self.paths(binding).unwrap_or_default();
        let weight = self.weight(binding);
        match self {
            Self::Direct(trie) | Self::Fanout(trie) | Self::Topic(trie) | Self::Headers(trie) => {
                for path in paths {
                    trie.insert(&path, &binding.destination);
                }
            }
            Self::Hashed(all, _) | Self::Random(all) => all.insert(binding, weight.unwrap_or(1)),
        }
    }

    pub fn remove(&mut self, binding: &Arc<BindingRecord>) {
        let paths = self.paths(binding).unwrap_or_default();
        match self {
            Self::Direct(trie) | Self::Fanout(trie) | Self::Topic(trie) | Self::Headers(trie) => {
                for path in paths {
                    trie.remove(&path, &binding.destination);
                }
            }
            Self::Hashed(all, _) | Self::Random(all) => all.remove(binding),
        }
    }

    /// Spares removing the bindings one by one, which rebuilds a weighted list each time.
    pub fn prepare_deletion(&mut self) {
        if let Self::Hashed(all, _) | Self::Random(all) = self {
            *all = Weighted::default();
        }
    }

    /// The binding matches a message that reaches the end of any of these.
    fn paths(&self, binding: &BindingRecord) -> Result<Vec<trie::Path>, Fault> {
        let key = &binding.routing_key[..];
        Ok(match self {
            Self::Direct(_) => vec![vec![key.into()]],
            Self::Fanout(_) => vec![vec![]],
            Self::Topic(_) => vec![topic::pattern(key)],
            Self::Headers(_) => headers::paths(Table::trusted(&binding.arguments))?,
            Self::Hashed(..) | Self::Random(_) => Vec::new(),
        })
    }

    fn weight(&self, binding: &BindingRecord) -> Result<u32, Fault> {
        match self {
            Self::Hashed(..) => weighted::hash_weight(binding),
            Self::Random(_) => weighted::random_weight(binding),
            _ => Ok(1),
        }
    }

    fn depends_only_on_keys(&self) -> bool {
        matches!(
            self,
            Self::Direct(_)
                | Self::Fanout(_)
                | Self::Topic(_)
                | Self::Hashed(_, HashOn::RoutingKey)
        )
    }

    /// Calls `found` for each destination that matches, possibly more than once.
    fn find<'a>(
        &'a self,
        envelope: &Envelope<'_>,
        luck: Option<u64>,
        steps_left: &mut usize,
        found: &mut impl FnMut(&'a Destination),
    ) {
        // Many keys can end at one node, which must not multiply its destinations.
        let mut reached = HashSet::default();
        let mut at_end = |node: &'a Trie| {
            if envelope.further_keys.is_empty() || reached.insert(std::ptr::from_ref(node)) {
                node.for_each_destination(found);
            }
        };
        match self {
            Self::Direct(trie) => {
                envelope.keys().filter_map(|key| trie.child(key)).for_each(at_end);
            }
            Self::Fanout(trie) => at_end(trie),
            Self::Topic(trie) => {
                envelope.keys().for_each(|key| topic::walk(trie, key, steps_left, &mut at_end));
            }
            Self::Headers(trie) => {
                headers::walk(trie, envelope.properties.headers.unwrap_or_default(), at_end);
            }
            Self::Hashed(all, on) => all.choose(on.hash(envelope)).into_iter().for_each(found),
            Self::Random(all) => {
                all.choose(luck.unwrap_or_else(rand::random)).into_iter().for_each(found);
            }
        }
    }
}

/// The result of routing one message. It is reused for the next, to keep its allocation.
#[derive(Debug, Default)]
pub(crate) struct Route {
    /// Each queue once.
    pub queues: Vec<QueueKey>,
    /// If not, a mandatory message is returned.
    pub is_routed: bool,
    /// Whether any message with the same exchange and keys goes the same way.
    pub is_repeatable: bool,
    /// Finding the way took too many steps, so it has no queues.
    pub is_too_costly: bool,
    /// If set beforehand, it decides what a random exchange chooses.
    pub luck: Option<u64>,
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
                current.bindings.find(envelope, self.luck, &mut steps_left, &mut |destination| {
                    has_matched = true;
                    match destination {
                        Destination::Queue(queue) => self.queues.push(*queue),
                        Destination::Exchange(name) => follow(name),
                    }
                });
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

pub(crate) fn too_costly() -> Fault {
    Fault::precondition(format_args!(
        "matching its keys against the topic bindings takes over {MAX_TOPIC_STEPS} steps"
    ))
}

/// Whether the name has the form of a direct reply-to address.
pub(crate) fn is_reply_address(name: &str) -> bool {
    name.strip_prefix(REPLY_TO)
        .and_then(|rest| rest.strip_prefix('.'))
        .is_some_and(|it| it.contains('.'))
}

#[cfg(test)]
mod tests;
