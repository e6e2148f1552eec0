//! The bindings of one exchange, and which of them a message matches.
//!
//! The four standard kinds of exchange keep their bindings in a trie, and differ only in how a
//! binding becomes a path and how a message walks it. Bindings that do not match are never visited.

mod headers;
mod topic;
mod trie;
mod weighted;

use std::sync::Arc;

use foldhash::HashSet;
use lebre_codec::{Properties, Table};

use self::trie::Trie;
use self::weighted::{HashOn, Weighted};
use crate::data::records::{BindingRecord, Destination, ExchangeKind, ExchangeRecord};
use crate::error::Error;

/// The pseudo-queue of direct reply-to. Each consumer of it has an address below this name.
pub(crate) const REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// How many bindings a weighted exchange takes to one destination. Only the first counts, and each
/// makes it costlier to delete the destination.
const MAX_WEIGHTS_PER_DESTINATION: usize = 64;

/// The parts of a message that decide where it goes.
pub(crate) struct Envelope<'a> {
    pub key: &'a [u8],
    /// The keys from `CC` and `BCC`, each with whether it is blind.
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
    pub fn new(exchange: &ExchangeRecord) -> Result<Self, Error> {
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

    pub fn validate(&self, binding: &BindingRecord) -> Result<(), Error> {
        self.paths(binding).and(self.weight(binding)).map(drop)
    }

    pub fn check_room_for(&self, binding: &BindingRecord) -> Result<(), Error> {
        match self {
            Self::Hashed(all, _) | Self::Random(all)
                if all.count(&binding.destination) >= MAX_WEIGHTS_PER_DESTINATION =>
            {
                Err(Error::precondition(format_args!(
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

    pub fn remove(&mut self, binding: &BindingRecord) {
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

    /// Empties a weighted list at once, since removing its bindings one by one rebuilds it each time.
    pub fn prepare_deletion(&mut self) {
        if let Self::Hashed(all, _) | Self::Random(all) = self {
            *all = Weighted::default();
        }
    }

    /// The binding matches a message that reaches the end of any of these.
    fn paths(&self, binding: &BindingRecord) -> Result<Vec<trie::Path>, Error> {
        let key = &binding.routing_key[..];
        Ok(match self {
            Self::Direct(_) => vec![vec![key.into()]],
            Self::Fanout(_) => vec![vec![]],
            Self::Topic(_) => vec![topic::pattern(key)],
            Self::Headers(_) => headers::paths(Table::trusted(&binding.arguments))?,
            Self::Hashed(..) | Self::Random(_) => Vec::new(),
        })
    }

    fn weight(&self, binding: &BindingRecord) -> Result<u32, Error> {
        match self {
            Self::Hashed(..) => weighted::hash_weight(binding),
            Self::Random(_) => weighted::random_weight(binding),
            _ => Ok(1),
        }
    }

    pub fn depends_only_on_keys(&self) -> bool {
        matches!(
            self,
            Self::Direct(_)
                | Self::Fanout(_)
                | Self::Topic(_)
                | Self::Hashed(_, HashOn::RoutingKey)
        )
    }

    /// Calls `found` for each destination that matches, possibly more than once. `random_seed`, if
    /// given, fixes the choice of a random exchange.
    pub fn find<'a>(
        &'a self,
        envelope: &Envelope<'_>,
        random_seed: Option<u64>,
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
                all.choose(random_seed.unwrap_or_else(rand::random)).into_iter().for_each(found);
            }
        }
    }
}

/// Whether the name has the form of a direct reply-to address.
pub(crate) fn is_reply_address(name: &str) -> bool {
    name.strip_prefix(REPLY_TO)
        .and_then(|rest| rest.strip_prefix('.'))
        .is_some_and(|rest| rest.contains('.'))
}
