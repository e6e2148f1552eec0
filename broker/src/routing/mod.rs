//! Which queues a message goes to.
//!
//! Every kind of exchange keeps its bindings in a trie and differs only in how a binding becomes
//! a path and how a message walks it. Bindings that do not match are never visited.

mod headers;
mod topic;
mod trie;

use foldhash::HashSet;
use lebre_codec::Table;
use lebre_store::QueueKey;
use lebre_store::catalog::{BindingRecord, Destination, ExchangeKind, Name};

use self::trie::Trie;
use crate::catalog::{Exchange, Vhost};
use crate::fault::Fault;

/// The bindings that have one exchange as their source.
#[derive(Clone)]
pub(crate) struct Bindings {
    kind: ExchangeKind,
    trie: Trie,
}

impl Bindings {
    pub fn new(kind: ExchangeKind) -> Self {
        Self { kind, trie: Trie::default() }
    }

    pub fn validate(&self, binding: &BindingRecord) -> Result<(), Fault> {
        self.paths(binding).map(drop)
    }

    pub fn insert(&mut self, binding: &BindingRecord) {
        for path in self.paths(binding).unwrap_or_default() {
            self.trie.insert(&path, &binding.destination);
        }
    }

    pub fn remove(&mut self, binding: &BindingRecord) {
        for path in self.paths(binding).unwrap_or_default() {
            self.trie.remove(&path, &binding.destination);
        }
    }

    /// The binding matches a message that reaches the end of any of these.
    fn paths(&self, binding: &BindingRecord) -> Result<Vec<trie::Path>, Fault> {
        let key = &binding.routing_key[..];
        Ok(match self.kind {
            ExchangeKind::Direct => vec![vec![key.into()]],
            ExchangeKind::Fanout => vec![vec![]],
            ExchangeKind::Topic => vec![topic::pattern(key)],
            ExchangeKind::Headers => headers::paths(Table::trusted(&binding.arguments))?,
        })
    }

    /// Calls `found` for each destination that matches, possibly more than once.
    fn find<'a>(&'a self, key: &[u8], headers: Table<'_>, found: &mut impl FnMut(&'a Destination)) {
        let mut at_end = |node: &'a Trie| node.for_each_destination(found);
        match self.kind {
            ExchangeKind::Direct => self.trie.child(key).into_iter().for_each(at_end),
            ExchangeKind::Fanout => at_end(&self.trie),
            ExchangeKind::Topic => topic::walk(&self.trie, key, at_end),
            ExchangeKind::Headers => headers::walk(&self.trie, headers, at_end),
        }
    }
}

/// The result of routing one message. It is reused for the next, to keep its allocation.
#[derive(Debug, Default)]
pub(crate) struct Route {
    /// Each queue once.
    pub queues: Vec<QueueKey>,
    /// Whether a message with the same exchange and key could go elsewhere.
    pub depends_on_headers: bool,
}

impl Route {
    /// Routes through the default exchange, whose keys are queue names.
    pub fn find_by_name(&mut self, vhost: &Vhost, key: &[u8]) {
        self.queues.clear();
        self.depends_on_headers = false;
        let queue = str::from_utf8(key).ok().and_then(|name| vhost.queue(name));
        self.queues.extend(queue.map(|queue| queue.record.key));
    }

    pub fn find(&mut self, vhost: &Vhost, exchange: &Exchange, key: &[u8], headers: Table<'_>) {
        self.queues.clear();
        self.depends_on_headers = false;
        let mut seen = HashSet::<&Name>::default();
        let mut pending = Vec::new();
        let mut next = Some(exchange);
        while let Some(current) = next {
            self.depends_on_headers |= current.record.kind == ExchangeKind::Headers;
            current.bindings.find(key, headers, &mut |destination| match destination {
                Destination::Queue(queue) => self.queues.push(*queue),
                Destination::Exchange(name) => {
                    if *name != exchange.record.name && seen.insert(name) {
                        pending.extend(vhost.exchange(name));
                    }
                }
            });
            next = pending.pop();
        }
        self.queues.sort_unstable();
        self.queues.dedup();
    }
}

#[cfg(test)]
mod tests;
