use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::{Amendment, Roster};
use crate::ids::Group;

const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

fn enter(node: &str, folder: u64) -> Amendment {
    Amendment::Enter { node: node.into(), folder }
}

fn settled(mut roster: Roster) -> Roster {
    while let Some((group, it)) = roster.groups.iter().find(|(_, it)| !it.is_settled) {
        roster = roster.amended(&Amendment::Settled(*group, it.version)).unwrap();
    }
    roster
}

fn founded(size: usize) -> Roster {
    let peers = NAMES[..size].iter().map(|it| ((*it).into(), format!("{it}:1"))).collect();
    Roster::founded(&"a".into(), 0, &peers, 3)
}

fn formed(size: usize) -> Roster {
    let entered = |roster: Roster, node: &&str| roster.amended(&enter(node, 0)).unwrap();
    settled(NAMES[..size].iter().fold(founded(size), entered))
}

#[test]
fn nobody_serves_before_every_founder_has_its_replicas() {
    let two = settled(founded(3).amended(&enter("b", 0)).unwrap());
    let three = two.amended(&enter("c", 0)).unwrap();
    assert!(!two.may_serve("a") && !three.may_serve("a"));
    assert!(settled(three).may_serve("a"));
}

#[test]
fn a_renewed_replica_has_a_new_id_and_a_repeat_changes_nothing() {
    let before = formed(3);
    let group = Group::Shard(2);
    let replica = before.replica(group, "b").unwrap();
    let renew = Amendment::Renew { group, node: "b".into(), replica };
    let after = before.amended(&renew).unwrap();
    assert_eq!(after.replica(group, "b"), Some(before.next_replica));
    assert!(after.is_done_with(group, "b", replica) && !after.groups[&group].is_settled);
    assert_eq!(after.amended(&renew).unwrap(), after);
}

#[test]
fn a_join_moves_only_what_the_new_node_takes() {
    let admit = Amendment::Admit { node: "d".into(), address: "d:1".into() };
    let admitted = formed(3).amended(&admit).unwrap();
    assert_eq!(admitted.groups, formed(3).groups);
    let joined = admitted.amended(&enter("d", 0)).unwrap();
    assert_eq!(joined.next_replica - admitted.next_replica, 1 + 16 * 3 / 4);
}

#[test]
fn a_wiped_node_keeps_its_groups_under_new_ids() {
    let before = formed(5);
    let after = formed(5).amended(&enter("b", 1)).unwrap();
    for group in Group::all() {
        let old = before.replica(group, "b");
        assert_eq!(old.is_some(), after.replica(group, "b").is_some());
        assert!(old.is_none_or(|id| after.is_done_with(group, "b", id)));
    }
}

#[test]
fn the_last_node_is_neither_removed_nor_drained() {
    let error = formed(1).amended(&Amendment::Remove("a".into())).unwrap_err();
    assert_eq!(error, "a has the only copy of the data");
    let error = formed(1).amended(&Amendment::Drain("a".into(), true)).unwrap_err();
    assert_eq!(error, "no other node could lead the catalog");
}

fn amendment() -> impl Strategy<Value = Option<Amendment>> {
    (0..6, prop::sample::select(&NAMES[..]), 0..3_u8).prop_map(|(kind, node, number)| match kind {
        0 => Some(Amendment::Admit { node: node.into(), address: format!("{node}:1") }),
        1 | 2 => Some(enter(node, number.into())),
        3 => Some(Amendment::Remove(node.into())),
        4 => Some(Amendment::Rebalance(Some(usize::from(number) * 2 + 1))),
        _ => None,
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: prop::test_runner::RngSeed::Fixed(5),
        ..ProptestConfig::default()
    })]

    #[test]
    fn replicas_stay_even_and_no_id_comes_back(steps in prop::collection::vec(amendment(), 0..30)) {
        let mut roster = formed(3);
        let mut given = BTreeMap::new();
        let mut dropped = BTreeSet::new();
        for step in steps {
            roster = match step {
                Some(amendment) => {
                    let once = roster.amended(&amendment).unwrap_or(roster);
                    prop_assert_eq!(&once.amended(&amendment).unwrap_or(once.clone()), &once);
                    once
                }
                None => settled(roster),
            };
            for (group, node) in Group::all().flat_map(|it| NAMES.map(|node| (it, node))) {
                if let Some(id) = roster.replica(group, node) {
                    let owner = (group, node, roster.nodes[node].folder);
                    prop_assert_eq!(*given.entry(id).or_insert(owner), owner);
                    prop_assert!(!dropped.contains(&id));
                }
            }
            let gone = given.iter().filter(|(id, it)| roster.is_done_with(it.0, it.1, **id));
            dropped.extend(gone.map(|(id, _)| *id));
        }
        let roster = settled(roster);
        let hosts = roster.hosts();
        prop_assert!(roster.nodes.values().all(|it| !it.is_leaving));
        prop_assert!(roster.groups[&Group::Catalog].wanted.keys().eq(&hosts));
        for group in Group::shards() {
            prop_assert_eq!(roster.groups[&group].wanted.len(), roster.copies.min(hosts.len()));
        }
        let load = |node| Group::shards().filter_map(|it| roster.replica(it, node)).count();
        let loads: Vec<_> = hosts.iter().map(|node| load(node)).collect();
        prop_assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1);
    }
}
