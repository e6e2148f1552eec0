//! What the catalog writes must be exactly its durable part.

use std::collections::{BTreeMap, BTreeSet};

use lebre_store::catalog::{
    CatalogWrite, ExchangeKind, ExchangeRecord, QueueRecord, Record, VhostId,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::naive::{self, Binding, Field, Message, Target};
use super::strategies::{self, EXCHANGES, QUEUES, seeded};
use super::{messages, route};
use crate::catalog::{Catalog, Command, Effects, Outcome, QueueDeclaration};
use crate::handoff::SessionId;

const VHOSTS: [&str; 2] = ["/", "other"];

/// A command, but for the ids that only the catalog of the moment knows.
#[derive(Clone, Debug)]
enum Plan {
    DeclareVhost,
    DeleteVhost,
    DeclareExchange { index: usize, kind: ExchangeKind, durable: bool, auto_delete: bool },
    DeleteExchange { index: usize, if_unused: bool },
    DeclareQueue { index: usize, durable: bool, owner: Option<u64> },
    DeleteQueue(usize),
    Bind(Binding),
    UnbindEarlier(Index),
    DeleteExclusiveQueue(u64),
}

fn plan() -> impl Strategy<Value = Plan> {
    let (exchange, queue, odds) = (0..EXCHANGES.len(), 0..QUEUES.len(), proptest::bool::weighted);
    let owner = proptest::option::weighted(0.2, 0..2_u64);
    let binding =
        (strategies::binding(EXCHANGES.len()), odds(0.05)).prop_map(|(mut it, is_bad)| {
            it.arguments.extend(is_bad.then_some(("x-match", Field::Void)));
            it
        });
    prop_oneof![
        3 => Just(Plan::DeclareVhost),
        1 => Just(Plan::DeleteVhost),
        20 => (exchange.clone(), strategies::kind(), odds(0.7), odds(0.4)).prop_map(
            |(index, kind, durable, auto_delete)| {
                Plan::DeclareExchange { index, kind, durable, auto_delete }
            }
        ),
        3 => (exchange, odds(0.5))
            .prop_map(|(index, if_unused)| Plan::DeleteExchange { index, if_unused }),
        20 => (queue.clone(), odds(0.7), owner)
            .prop_map(|(index, durable, owner)| Plan::DeclareQueue { index, durable, owner }),
        3 => queue.prop_map(Plan::DeleteQueue),
        50 => binding.prop_map(Plan::Bind),
        15 => any::<Index>().prop_map(Plan::UnbindEarlier),
        2 => (0..2_u64).prop_map(Plan::DeleteExclusiveQueue),
    ]
}

impl Plan {
    fn command(self, name: &str, catalog: &Catalog, bound: &mut Vec<Binding>) -> Option<Command> {
        let found = catalog.vhost_named(name);
        let vhost = found.map_or(VhostId(u64::MAX), |vhost| vhost.record.id);
        Some(match self {
            Self::DeclareVhost => Command::DeclareVhost(name.into()),
            Self::DeleteVhost => Command::DeleteVhost(name.into()),
            Self::DeclareExchange { index, kind, durable, auto_delete } => {
                let plain = strategies::exchange(vhost, index, kind);
                let record = ExchangeRecord { durable, auto_delete, ..plain };
                Command::DeclareExchange { record, delays: false }
            }
            Self::DeleteExchange { index, if_unused } => {
                Command::DeleteExchange { vhost, name: EXCHANGES[index].into(), if_unused }
            }
            Self::DeclareQueue { index, durable, owner } => {
                let (exclusive, session) = (owner.is_some(), SessionId(owner.unwrap_or(0)));
                let plain = strategies::queue(vhost, index);
                Command::DeclareQueue(QueueDeclaration { session, durable, exclusive, ..plain })
            }
            Self::DeleteQueue(index) => {
                Command::DeleteQueue(found?.queue(QUEUES[index])?.record.key)
            }
            Self::Bind(binding) => {
                bound.push(binding);
                Command::Bind(bound.last()?.request(vhost))
            }
            Self::UnbindEarlier(index) => {
                Command::Unbind(bound.get(index.index(bound.len().max(1)))?.request(vhost))
            }
            Self::DeleteExclusiveQueue(session) => {
                Command::DeleteQueue(catalog.exclusive_queues(SessionId(session)).min()?)
            }
        })
    }
}

/// Records under keys that sort as the store's do.
#[derive(Default)]
struct Disk(BTreeMap<(u8, u64, String), Record>);

impl Disk {
    fn write(&mut self, writes: Vec<CatalogWrite>) {
        let key = |record: &Record| match record {
            Record::NextId(_) => (0, 0, String::new()),
            Record::User(user) => (1, 0, user.name.to_string()),
            Record::Vhost(vhost) => (2, vhost.id.0, String::new()),
            Record::Exchange(exchange) => (3, exchange.vhost.0, exchange.name.to_string()),
            Record::Queue(queue) => (4, queue.key.id, String::new()),
            Record::Binding { id, .. } => (5, *id, String::new()),
        };
        for write in writes {
            match write {
                CatalogWrite::Put(record) => drop(self.0.insert(key(&record), record)),
                CatalogWrite::Delete(record) => {
                    assert_eq!(self.0.remove(&key(&record)), Some(record));
                }
            }
        }
    }
}

/// All that one vhost holds of what plans can name.
#[derive(Debug, PartialEq)]
struct Contents {
    id: VhostId,
    exchanges: BTreeMap<usize, ExchangeRecord>,
    queues: BTreeMap<usize, (QueueRecord, Option<SessionId>)>,
    bindings: BTreeSet<Binding>,
}

impl Contents {
    fn of(catalog: &Catalog, name: &str, bound: &[Binding]) -> Option<Self> {
        let vhost = catalog.vhost_named(name)?;
        let id = vhost.record.id;
        let exchange =
            |index: usize| Some((index, (*vhost.exchange(EXCHANGES[index])?.record).clone()));
        let queue = |index: usize| {
            vhost.queue(QUEUES[index]).map(|it| (index, (it.record.clone(), it.owner)))
        };
        let exists = |binding: &&Binding| {
            let unbind = Command::Unbind(binding.request(id));
            catalog.clone().apply(unbind, &mut Effects::default()) != Ok(Outcome::Unchanged)
        };
        Some(Self {
            id,
            exchanges: (0..EXCHANGES.len()).filter_map(exchange).collect(),
            queues: (0..QUEUES.len()).filter_map(queue).collect(),
            bindings: bound.iter().filter(exists).cloned().collect(),
        })
    }

    fn durable_part(mut self) -> Self {
        self.exchanges.retain(|_, exchange| exchange.durable);
        self.queues.retain(|_, (queue, owner)| queue.durable && owner.is_none());
        self.bindings.retain(|binding| {
            self.exchanges.contains_key(&binding.source)
                && match binding.target {
                    Target::Queue(index) => self.queues.contains_key(&index),
                    Target::Exchange(index) => self.exchanges.contains_key(&index),
                }
        });
        self
    }

    fn assert_routes(&self, catalog: &Catalog, messages: &[Message]) {
        let kind = |index| self.exchanges.get(&index).map_or(ExchangeKind::Direct, |it| it.kind);
        let kinds: Vec<_> = (0..EXCHANGES.len()).map(kind).collect();
        for message in messages {
            let expected = naive::route(&kinds, &self.bindings, message);
            assert_eq!(route(catalog, self.id, message), expected);
        }
    }
}

/// Returns the writes, and checks that a command that is refused changes nothing.
fn apply(
    live: &mut Catalog,
    command: Command,
    vhost: &str,
    bound: &[Binding],
) -> Vec<CatalogWrite> {
    let (before, mut effects) = (live.clone(), Effects::default());
    if live.apply(command, &mut effects).is_err() {
        assert_eq!(live.index(), before.index());
        assert_eq!(Contents::of(live, vhost, bound), Contents::of(&before, vhost, bound));
        assert_eq!(format!("{effects:?}"), format!("{:?}", Effects::default()));
    }
    effects.writes
}

fn check(plans: Vec<(bool, Plan)>, messages: &[Message]) {
    let ((mut live, effects), mut disk) = (Catalog::initial(), Disk::default());
    disk.write(effects.writes);
    let mut bound = Vec::new();
    for (is_other, plan) in plans {
        let vhost = VHOSTS[usize::from(is_other)];
        if let Some(command) = plan.command(vhost, &live, &mut bound) {
            disk.write(apply(&mut live, command, vhost, &bound));
        }
    }
    let restored = Catalog::restore(disk.0.values().cloned()).unwrap();
    let mut durable_bindings = 0;
    for name in VHOSTS {
        let all = Contents::of(&live, name, &bound).inspect(|it| it.assert_routes(&live, messages));
        let durable = all.map(Contents::durable_part);
        assert_eq!(Contents::of(&restored, name, &bound), durable);
        if let Some(durable) = durable {
            durable.assert_routes(&restored, messages);
            durable_bindings += durable.bindings.len();
        }
    }
    let stored_bindings = disk.0.values().filter(|it| matches!(it, Record::Binding { .. }));
    assert_eq!(stored_bindings.count(), durable_bindings);
    let Some(&Record::NextId(next_id)) = disk.0.values().next() else { panic!("no next id") };
    assert!(disk.0.keys().all(|(_, id, _)| *id < next_id), "a stored id could be used again");
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn the_stored_records_restore_the_durable_part(
        plans in vec((proptest::bool::weighted(0.1), plan()), 0..120),
        messages in messages(EXCHANGES.len()),
    ) {
        check(plans, &messages);
    }
}
