//! What the catalog writes must be exactly its durable part.

use std::collections::{BTreeMap, BTreeSet};

use lebre_codec::TableBuilder;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::naive::{self, Binding, Field, Message, Target};
use super::strategies::{self, EXCHANGES, QUEUES, seeded};
use super::{messages, route};
use crate::catalog::{
    AppliedPolicies, Catalog, Change, Command, CommandOutcome, Effects, ExchangeDeclaration,
    QueueDeclaration, VhostUpdate,
};
use crate::data::records::{
    ApplyTo, CatalogWrite, ExchangeKind, ExchangeRecord, Permission, Policy, PolicyKind,
    QueueRecord, Record, VhostId,
};
use crate::ids::SessionId;
use crate::options::Options;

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
    PutPolicy(Policy),
    DeletePolicy(Policy),
    Pause(usize, bool),
    PutUser,
    DeleteUser,
    Permit,
}

fn plan() -> impl Strategy<Value = Plan> {
    let exchange = 0..EXCHANGES.len();
    let queue = 0..QUEUES.len();
    let odds = proptest::bool::weighted;
    let owner = proptest::option::weighted(0.2, 0..2_u64);
    let binding =
        (strategies::binding(EXCHANGES.len()), odds(0.05)).prop_map(|(mut binding, is_bad)| {
            binding.arguments.extend(is_bad.then_some(("x-match", Field::Void)));
            binding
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
        10 => policy().prop_map(Plan::PutPolicy),
        4 => policy().prop_map(Plan::DeletePolicy),
        3 => (0..QUEUES.len(), odds(0.7)).prop_map(|(index, is_paused)| Plan::Pause(index, is_paused)),
        3 => Just(Plan::PutUser),
        1 => Just(Plan::DeleteUser),
        3 => Just(Plan::Permit),
    ]
}

fn policy() -> impl Strategy<Value = Policy> {
    let kind = select(&[PolicyKind::User, PolicyKind::Operator]);
    let apply_to = select(&[ApplyTo::All, ApplyTo::Queues, ApplyTo::Exchanges, ApplyTo::Streams]);
    let pattern = select(&["", "[01]", "^(?!q1)", "("]);
    (kind, select(&["a", "b", "c"]), pattern, apply_to, -1..2_i64, -1..9_i64).prop_map(
        |(kind, name, pattern, apply_to, priority, length)| {
            let definition =
                TableBuilder::default().integer("max-length", length).into_bytes().into();
            Policy {
                kind,
                name: name.into(),
                pattern: pattern.into(),
                apply_to,
                priority,
                definition,
            }
        },
    )
}

impl Plan {
    fn command(self, name: &str, catalog: &Catalog, bound: &mut Vec<Binding>) -> Option<Command> {
        let found = catalog.vhost_named(name);
        let vhost = found.map_or(VhostId(u64::MAX), |vhost| vhost.record.id);
        let within = |change| strategies::command(vhost, 0, change);
        Some(match self {
            Self::DeclareVhost => {
                Command::PutVhost(VhostUpdate { name: name.into(), ..VhostUpdate::default() })
            }
            Self::DeleteVhost => Command::DeleteVhost(name.into()),
            Self::DeclareExchange { index, kind, durable, auto_delete } => {
                let plain = strategies::exchange(index, kind);
                within(Change::DeclareExchange(ExchangeDeclaration {
                    durable,
                    auto_delete,
                    ..plain
                }))
            }
            Self::DeleteExchange { index, if_unused } => {
                within(Change::DeleteExchange { name: EXCHANGES[index].into(), if_unused })
            }
            Self::DeclareQueue { index, durable, owner } => {
                let queue = QueueDeclaration {
                    durable,
                    exclusive: owner.is_some(),
                    ..strategies::queue(index)
                };
                strategies::command(vhost, owner.unwrap_or(0), Change::DeclareQueue(queue))
            }
            Self::DeleteQueue(index) => {
                Command::DeleteQueue(found?.queue(QUEUES[index])?.record.key)
            }
            Self::Bind(binding) => {
                bound.push(binding);
                within(Change::Bind(bound.last()?.request()))
            }
            Self::UnbindEarlier(index) => {
                within(Change::Unbind(bound.get(index.index(bound.len().max(1)))?.request()))
            }
            Self::DeleteExclusiveQueue(session) => {
                Command::DeleteQueue(catalog.exclusive_queues(SessionId(session)).min()?)
            }
            Self::PutPolicy(policy) => within(Change::PutPolicy(policy)),
            Self::DeletePolicy(policy) => within(Change::DeletePolicy(policy.kind, policy.name)),
            Self::Pause(index, is_paused) => {
                within(Change::SetPaused { queue: QUEUES[index].into(), is_paused })
            }
            Self::PutUser => Command::PutUser { name: "u".into(), password: None, tags: None },
            Self::DeleteUser => Command::DeleteUser("u".into()),
            Self::Permit => {
                let [user, configure, write, read] = ["u", "", "^q", ".*"].map(Into::into);
                within(Change::PutPermission(Permission { user, configure, write, read }))
            }
        })
    }
}

/// Records, under their keys in the store.
#[derive(Default)]
struct Disk(BTreeMap<Vec<u8>, Record>);

impl Disk {
    fn write(&mut self, writes: Vec<CatalogWrite>) {
        for write in writes {
            match write {
                CatalogWrite::Put(record) => drop(self.0.insert(record.key(), record)),
                CatalogWrite::Delete(record) => {
                    assert_eq!(self.0.remove(&record.key()), Some(record));
                }
            }
        }
    }
}

/// All that one vhost holds of what plans can name.
#[derive(Debug, PartialEq)]
struct Contents {
    id: VhostId,
    exchanges: BTreeMap<usize, (ExchangeRecord, AppliedPolicies)>,
    queues: BTreeMap<usize, (QueueRecord, Option<SessionId>, AppliedPolicies)>,
    permission: Option<Permission>,
    bindings: BTreeSet<Binding>,
}

impl Contents {
    fn of(catalog: &Catalog, name: &str, bound: &[Binding]) -> Option<Self> {
        let vhost = catalog.vhost_named(name)?;
        let id = vhost.record.id;
        let exchange = |index: usize| {
            vhost
                .exchange(EXCHANGES[index])
                .map(|exchange| (index, ((*exchange.record).clone(), exchange.applied.clone())))
        };
        let queue = |index: usize| {
            vhost
                .queue(QUEUES[index])
                .map(|queue| (index, (queue.record.clone(), queue.owner, queue.applied.clone())))
        };
        let exists = |binding: &&Binding| {
            let unbind = strategies::command(id, 0, Change::Unbind(binding.request()));
            catalog.clone().apply(unbind, &mut Effects::default()) != Ok(CommandOutcome::Unchanged)
        };
        Some(Self {
            id,
            permission: vhost.permission("u").cloned(),
            exchanges: (0..EXCHANGES.len()).filter_map(exchange).collect(),
            queues: (0..QUEUES.len()).filter_map(queue).collect(),
            bindings: bound.iter().filter(exists).cloned().collect(),
        })
    }

    fn durable_part(mut self) -> Self {
        self.exchanges.retain(|_, (exchange, _)| exchange.durable);
        self.queues.retain(|_, (queue, owner, _)| queue.durable && owner.is_none());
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
        let kind = |index| {
            self.exchanges.get(&index).map_or(ExchangeKind::Direct, |exchange| exchange.0.kind)
        };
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
    let before = live.clone();
    let mut effects = Effects::default();
    if live.apply(command, &mut effects).is_err() {
        assert_eq!(live.index(), before.index());
        assert_eq!(Contents::of(live, vhost, bound), Contents::of(&before, vhost, bound));
        assert_eq!(format!("{effects:?}"), format!("{:?}", Effects::default()));
    }
    effects.writes
}

fn check(plans: Vec<(bool, Plan)>, messages: &[Message]) {
    let (mut live, effects) = Options::default().initial_catalog().unwrap();
    let mut disk = Disk::default();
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
        let all = Contents::of(&live, name, &bound)
            .inspect(|contents| contents.assert_routes(&live, messages));
        let durable = all.map(Contents::durable_part);
        assert_eq!(Contents::of(&restored, name, &bound), durable);
        if let Some(durable) = durable {
            durable.assert_routes(&restored, messages);
            durable_bindings += durable.bindings.len();
        }
    }
    let stored_bindings = disk.0.values().filter(|record| matches!(record, Record::Binding { .. }));
    assert_eq!(stored_bindings.count(), durable_bindings);
    let Some(&Record::NextId(next_id)) = disk.0.values().next() else { panic!("no next id") };
    let id = |record: &Record| match record {
        Record::Vhost(vhost) => vhost.id.0,
        Record::Queue(queue) => queue.key.id,
        Record::Binding { id, .. } => *id,
        _ => 0,
    };
    assert!(disk.0.values().all(|record| id(record) < next_id), "a stored id could be used again");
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
