//! Routing against naive matchers, and the catalog against its own stored records.

mod naive;
mod restoring;
mod strategies;

use std::collections::BTreeSet;

use bytes::Bytes;
use lebre_codec::{Properties, Table};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use self::naive::{Binding, Message, Target};
use self::strategies::{EXCHANGES, QUEUES, seeded};
use super::Route;
use crate::bindings::{Bindings, Envelope};
use crate::catalog::{self, Catalog, CommandOutcome, Effects};
use crate::data::records::{ExchangeKind, VhostId};
use crate::options::Options;

/// A catalog with every exchange and queue that bindings can name.
struct Topology {
    catalog: Catalog,
    vhost: VhostId,
}

impl Topology {
    fn new(kinds: &[ExchangeKind]) -> Self {
        let (catalog, _) = Options::default().initial_catalog().unwrap();
        let vhost = catalog.vhost_named("/").unwrap().record.id;
        let mut topology = Self { catalog, vhost };
        for (index, kind) in kinds.iter().enumerate() {
            topology.apply(catalog::Change::DeclareExchange(strategies::exchange(index, *kind)));
        }
        for index in 0..QUEUES.len() {
            topology.apply(catalog::Change::DeclareQueue(strategies::queue(index)));
        }
        topology
    }

    fn apply(&mut self, change: catalog::Change) -> CommandOutcome {
        let command = strategies::command(self.vhost, 0, change);
        self.catalog.apply(command, &mut Effects::default()).unwrap()
    }

    fn bind(&mut self, binding: &Binding) -> bool {
        self.apply(catalog::Change::Bind(binding.request())) == CommandOutcome::Created
    }

    fn unbind(&mut self, binding: &Binding) -> bool {
        self.apply(catalog::Change::Unbind(binding.request())) == CommandOutcome::Changed
    }

    fn route(&self, message: &Message) -> BTreeSet<usize> {
        route(&self.catalog, self.vhost, message)
    }
}

/// The queues that a message reaches, as indexes into [`QUEUES`].
fn route(catalog: &Catalog, vhost: VhostId, message: &Message) -> BTreeSet<usize> {
    let mut route = Route::default();
    if let Some(vhost) = catalog.vhost(vhost)
        && let Some(exchange) = vhost.exchange(EXCHANGES[message.exchange])
    {
        let headers: Bytes = naive::table(&message.headers);
        let properties =
            &Properties { headers: Some(Table::trusted(&headers)), ..Properties::default() };
        let envelope = Envelope { key: message.key.as_bytes(), further_keys: &[], properties };
        route.find(vhost, exchange, &envelope);
        let explained = super::explain(
            catalog,
            vhost,
            &exchange.record.name,
            envelope.key,
            Table::trusted(&headers),
        );
        let names = route.queues.iter().map(|key| catalog.queue(*key).unwrap().record.name.clone());
        assert_eq!(explained.unwrap().queues, names.collect(), "the explanation differs");
    }
    let index =
        |key| QUEUES.iter().position(|name| **name == *catalog.queue(key).unwrap().record.name);
    let queues: BTreeSet<_> = route.queues.iter().map(|key| index(*key).unwrap()).collect();
    assert_eq!(queues.len(), route.queues.len(), "a queue is named twice");
    queues
}

#[derive(Clone, Debug)]
enum Change {
    Bind(Binding),
    /// Most likely one that does not exist.
    Unbind(Binding),
    UnbindExisting(Index),
    /// The same path through the trie as an existing binding, but not the same binding.
    BindTwin(Index),
}

fn changes(exchanges: usize) -> impl Strategy<Value = Vec<Change>> {
    let change = prop_oneof![
        6 => strategies::binding(exchanges).prop_map(Change::Bind),
        1 => strategies::binding(exchanges).prop_map(Change::Unbind),
        3 => any::<Index>().prop_map(Change::UnbindExisting),
        1 => any::<Index>().prop_map(Change::BindTwin),
    ];
    vec(change, 0..12 * exchanges)
}

fn messages(exchanges: usize) -> impl Strategy<Value = Vec<Message>> {
    vec(strategies::message(exchanges), 12)
}

fn check(kinds: &[ExchangeKind], changes: Vec<Change>, messages: &[Message]) {
    let mut topology = Topology::new(kinds);
    let mut bindings = BTreeSet::<Binding>::new();
    for change in changes {
        let pick = |index: Index| bindings.iter().nth(index.index(bindings.len().max(1))).cloned();
        match change {
            Change::Bind(it) => assert_eq!(topology.bind(&it), bindings.insert(it)),
            Change::Unbind(it) => assert_eq!(topology.unbind(&it), bindings.remove(&it)),
            Change::UnbindExisting(index) => {
                let Some(it) = pick(index) else { continue };
                assert!(topology.unbind(&it) && bindings.remove(&it));
            }
            Change::BindTwin(index) => {
                let Some(mut it) = pick(index) else { continue };
                it.arguments.insert("x-twin", naive::Field::Void);
                assert_eq!(topology.bind(&it), bindings.insert(it));
            }
        }
        for message in messages {
            assert_eq!(topology.route(message), naive::route(kinds, &bindings, message));
        }
    }
    for binding in &bindings {
        assert!(topology.unbind(binding));
    }
    let vhost = topology.catalog.vhost(topology.vhost).unwrap();
    for name in &EXCHANGES[..kinds.len()] {
        use Bindings::{Direct, Fanout, Headers, Topic};
        let (Direct(trie) | Fanout(trie) | Topic(trie) | Headers(trie)) =
            &vhost.exchange(name).unwrap().bindings
        else {
            panic!("{name} has no trie");
        };
        assert!(trie.is_empty(), "{name} keeps nodes");
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn topics_route_as_a_naive_matcher_does(changes in changes(1), messages in messages(1)) {
        check(&[ExchangeKind::Topic], changes, &messages);
    }

    #[test]
    fn headers_route_as_a_naive_matcher_does(changes in changes(1), messages in messages(1)) {
        check(&[ExchangeKind::Headers], changes, &messages);
    }

    #[test]
    fn graphs_of_exchanges_route_as_a_naive_search_does(
        kinds in vec(strategies::kind(), EXCHANGES.len()),
        changes in changes(EXCHANGES.len()),
        messages in messages(EXCHANGES.len()),
    ) {
        check(&kinds, changes, &messages);
    }
}

/// A backtracking matcher would try more ways than there is time for.
#[test]
fn a_pathological_pattern_completes() {
    let mut topology = Topology::new(&[ExchangeKind::Topic]);
    for (queue, last_word) in ["a", "b"].into_iter().enumerate() {
        let key = "#.a.".repeat(62) + "#." + last_word;
        let target = Target::Queue(queue);
        topology.bind(&Binding { source: 0, target, key, arguments: [].into() });
    }
    let message = Message { exchange: 0, key: ["a"; 128].join("."), headers: [].into() };
    assert_eq!(topology.route(&message), [0].into());
}
