//! The catalog of a cluster: leases, and the queues that go with them.

use std::collections::BTreeSet;

use lebre_engine::Error;
use lebre_engine::catalog::{
    Actor, BindingRequest, BindingTarget, Catalog, Change, Command, CommandOutcome, Effects,
    ExchangeDeclaration, QueueDeclaration, VhostRef,
};
use lebre_engine::data::QueueKey;
use lebre_engine::ids::{LeaseId, SHARDS};
use lebre_engine::options::Options;
use lebre_simulator::sim::Image;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};

use crate::seeds::for_each_seed;

fn first_catalog() -> (Catalog, Effects) {
    Options::default().initial_catalog().unwrap()
}

fn apply(
    catalog: &mut Catalog,
    home: LeaseId,
    change: Change,
    effects: &mut Effects,
) -> Result<CommandOutcome, Error> {
    let actor = Actor { session: Some(home.session(1)), ..Actor::owner() };
    catalog.apply_from(home, Command::In(VhostRef::Name("/".into()), actor, change), effects)
}

fn queue(name: &str, durable: bool, exclusive: bool) -> Change {
    let name = name.into();
    Change::DeclareQueue(QueueDeclaration {
        name,
        durable,
        exclusive,
        ..QueueDeclaration::default()
    })
}

fn declare(catalog: &mut Catalog, home: LeaseId, change: Change) -> QueueKey {
    match apply(catalog, home, change, &mut Effects::default()) {
        Ok(CommandOutcome::Queue { key, .. }) => key,
        other => panic!("{other:?}"),
    }
}

fn bind(queue: &str, exchange: &str) -> BindingRequest {
    let target = BindingTarget::Queue(queue.into());
    let (routing_key, arguments) = Default::default();
    BindingRequest { source: exchange.into(), target, routing_key, arguments }
}

const QUEUES: [&str; 5] = ["q0", "q1", "q2", "q3", "q4"];
const EXCHANGES: [&str; 2] = ["x0", "x1"];

fn contents(catalog: &Catalog) -> BTreeSet<String> {
    let mut all: BTreeSet<_> = catalog.leases().map(|lease| format!("{lease:?}")).collect();
    for (lease_id, _) in catalog.leases() {
        all.extend(
            catalog
                .exclusive_queues(lease_id.session(1))
                .map(|key| format!("{lease_id:?} {key:?}")),
        );
    }
    all.extend(catalog.queues().map(|queue| format!("{:?} {:?}", queue.record, queue.owner)));
    let vhost = catalog.vhost_named("/").unwrap();
    for name in EXCHANGES {
        all.extend(vhost.exchange(name).map(|exchange| format!("{:?}", exchange.record)));
        for (queue, (lease_id, _)) in
            QUEUES.iter().flat_map(|queue| catalog.leases().map(move |lease_id| (queue, lease_id)))
        {
            let unbind = Change::Unbind(bind(queue, name));
            let outcome = apply(&mut catalog.clone(), lease_id, unbind, &mut Effects::default());
            all.insert(format!("{name} {queue} {lease_id:?} {outcome:?}"));
        }
    }
    // What comes next must be the same too.
    let mut next = catalog.clone();
    let effects = &mut Effects::default();
    let lease_id = next.start_lease(&"next".into(), effects);
    all.insert(format!(
        "{lease_id:?} {:?}",
        declare(&mut next, lease_id, queue("next", false, false))
    ));
    all
}

#[test]
fn the_stored_records_restore_all_of_a_clusters_catalog() {
    for_each_seed(30, |seed| {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (mut live, mut effects) = first_catalog();
        for _ in 0..60 {
            let name = QUEUES.choose(rng).unwrap();
            let exchange = EXCHANGES.choose(rng).unwrap();
            let home = live.leases().map(|(lease_id, _)| lease_id).choose(rng);
            let (home, change) = match (home, rng.random_range(0..20)) {
                (None, _) | (_, 0..2) => {
                    live.start_lease(&(*["a", "b", "c"].choose(rng).unwrap()).into(), &mut effects);
                    continue;
                }
                (Some(home), 2) => {
                    live.end_lease(home, &mut effects);
                    continue;
                }
                (Some(home), 3..10) => (home, queue(name, rng.random(), rng.random())),
                (Some(home), 10..13) => (
                    home,
                    Change::DeclareExchange(ExchangeDeclaration {
                        name: (*exchange).into(),
                        kind: "fanout".into(),
                        durable: rng.random(),
                        auto_delete: rng.random(),
                        ..ExchangeDeclaration::default()
                    }),
                ),
                (Some(home), _) => (home, Change::Bind(bind(name, exchange))),
            };
            // Many are refused, which must leave no trace either.
            let _ = apply(&mut live, home, change, &mut effects);
        }
        let mut image = Image::default();
        image.write_catalog(&effects.writes);
        assert_eq!(contents(&Catalog::restore(image.records()).unwrap()), contents(&live));
    });
}

#[test]
fn a_lease_takes_its_own_queues_and_no_others() {
    let (mut catalog, mut effects) = first_catalog();
    let [a, b] = ["a", "b"].map(|node| catalog.start_lease(&node.into(), &mut effects));
    let mirrored = declare(&mut catalog, a, queue("mirrored", true, false));
    let others = declare(&mut catalog, b, queue("others", false, false));
    let own = [queue("transient", false, false), queue("exclusive", true, true)]
        .map(|change| declare(&mut catalog, a, change));
    assert!(mirrored.shard < SHARDS && b.shards().contains(&others.shard));
    assert!(own.iter().all(|key| catalog.lease_of_shard(key.shard).unwrap().0 == a));

    let before = catalog.clone();
    let mut effects = Effects::default();
    let again = catalog.start_lease(&"a".into(), &mut effects);
    assert!(again > b && !catalog.is_live(a) && catalog.is_live(b));
    for effects in [effects, catalog.differences(&before)] {
        assert_eq!(effects.ended_leases, [a]);
        assert_eq!(BTreeSet::from_iter(effects.removed_queues), own.into());
    }
    let left: BTreeSet<_> = catalog.queues().map(|queue| queue.record.key).collect();
    assert_eq!(left, [mirrored, others].into());
    assert_eq!(catalog.exclusive_queues(a.session(1)).count(), 0);
    assert!(catalog.shards().all(|shard| !a.shards().contains(&shard)));
}

#[test]
fn a_lease_that_has_ended_declares_nothing() {
    let (mut catalog, mut effects) = first_catalog();
    let old = catalog.start_lease(&"a".into(), &mut effects);
    let new = catalog.start_lease(&"a".into(), &mut effects);
    assert!(apply(&mut catalog, old, queue("q", false, false), &mut effects).is_err());
    let actor = Actor { session: Some(old.session(1)), ..Actor::owner() };
    let command = Command::In(VhostRef::Name("/".into()), actor, queue("q", false, true));
    assert!(catalog.apply_from(new, command, &mut effects).is_err());
    assert_eq!(catalog.queues().count(), 0);
}

#[test]
fn live_leases_never_share_a_shard() {
    let (mut catalog, _) = first_catalog();
    let lasting = catalog.start_lease(&"a".into(), &mut Effects::default());
    for _ in 0..17_000 {
        let lease_id = catalog.start_lease(&"b".into(), &mut Effects::default());
        assert!(lease_id.shards() != lasting.shards() && lease_id.shards().start >= SHARDS);
    }
}
