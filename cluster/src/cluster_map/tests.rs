use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::{ClusterMap, MembershipChange};
use crate::ids::Group;

const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

fn enter(node: &str, folder: u64) -> MembershipChange {
    MembershipChange::Enter { node: node.into(), folder }
}

fn settled(mut cluster_map: ClusterMap) -> ClusterMap {
    while let Some((group, placement)) =
        cluster_map.groups.iter().find(|(_, placement)| !placement.is_settled)
    {
        cluster_map =
            cluster_map.with_change(&MembershipChange::Settled(*group, placement.version)).unwrap();
    }
    cluster_map
}

fn founded(size: usize) -> ClusterMap {
    let peers = NAMES[..size].iter().map(|name| ((*name).into(), format!("{name}:1"))).collect();
    ClusterMap::founded(&"a".into(), 0, &peers, 3)
}

fn formed(size: usize) -> ClusterMap {
    let entered =
        |cluster_map: ClusterMap, node: &&str| cluster_map.with_change(&enter(node, 0)).unwrap();
    settled(NAMES[..size].iter().fold(founded(size), entered))
}

#[test]
fn nobody_serves_before_every_founder_has_its_replicas() {
    let two = settled(founded(3).with_change(&enter("b", 0)).unwrap());
    let three = two.with_change(&enter("c", 0)).unwrap();
    assert!(!two.may_serve("a") && !three.may_serve("a"));
    assert!(settled(three).may_serve("a"));
}

#[test]
fn a_renewed_replica_has_a_new_id_and_a_repeat_changes_nothing() {
    let before = formed(3);
    let group = Group::Shard(2);
    let replica = before.replica(group, "b").unwrap();
    let renew = MembershipChange::Renew { group, node: "b".into(), replica };
    let after = before.with_change(&renew).unwrap();
    assert_eq!(after.replica(group, "b"), Some(before.next_replica));
    assert!(after.is_done_with(group, "b", replica) && !after.groups[&group].is_settled);
    assert_eq!(after.with_change(&renew).unwrap(), after);
}

#[test]
fn a_join_moves_only_what_the_new_node_takes() {
    let admit = MembershipChange::Admit { node: "d".into(), address: "d:1".into() };
    let admitted = formed(3).with_change(&admit).unwrap();
    assert_eq!(admitted.groups, formed(3).groups);
    let joined = admitted.with_change(&enter("d", 0)).unwrap();
    assert_eq!(joined.next_replica - admitted.next_replica, 1 + 16 * 3 / 4);
}

#[test]
fn a_wiped_node_keeps_its_groups_under_new_ids() {
    let before = formed(5);
    let after = formed(5).with_change(&enter("b", 1)).unwrap();
    for group in Group::all() {
        let old = before.replica(group, "b");
        assert_eq!(old.is_some(), after.replica(group, "b").is_some());
        assert!(old.is_none_or(|id| after.is_done_with(group, "b", id)));
    }
}

#[test]
fn the_last_node_is_neither_removed_nor_drained() {
    let error = formed(1).with_change(&MembershipChange::Remove("a".into())).unwrap_err();
    assert_eq!(error, "a has the only copy of the data");
    let error = formed(1).with_change(&MembershipChange::Drain("a".into(), true)).unwrap_err();
    assert_eq!(error, "no other node could lead the catalog");
}

fn change() -> impl Strategy<Value = Option<MembershipChange>> {
    (0..6, prop::sample::select(&NAMES[..]), 0..3_u8).prop_map(|(kind, node, number)| match kind {
        0 => Some(MembershipChange::Admit { node: node.into(), address: format!("{node}:1") }),
        1 | 2 => Some(enter(node, number.into())),
        3 => Some(MembershipChange::Remove(node.into())),
        4 => Some(MembershipChange::Rebalance(Some(usize::from(number) * 2 + 1))),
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
    fn replicas_stay_even_and_no_id_comes_back(steps in prop::collection::vec(change(), 0..30)) {
        let mut cluster_map = formed(3);
        let mut given = BTreeMap::new();
        let mut dropped = BTreeSet::new();
        for step in steps {
            cluster_map = match step {
                Some(change) => {
                    let once = cluster_map.with_change(&change).unwrap_or(cluster_map);
                    prop_assert_eq!(&once.with_change(&change).unwrap_or(once.clone()), &once);
                    once
                }
                None => settled(cluster_map),
            };
            for (group, node) in Group::all().flat_map(|group| NAMES.map(|node| (group, node))) {
                if let Some(id) = cluster_map.replica(group, node) {
                    let owner = (group, node, cluster_map.nodes[node].folder);
                    prop_assert_eq!(*given.entry(id).or_insert(owner), owner);
                    prop_assert!(!dropped.contains(&id));
                }
            }
            let gone = given.iter().filter(|(id, owner)| cluster_map.is_done_with(owner.0, owner.1, **id));
            dropped.extend(gone.map(|(id, _)| *id));
        }
        let cluster_map = settled(cluster_map);
        let hosts = cluster_map.hosts();
        prop_assert!(cluster_map.nodes.values().all(|entry| !entry.is_leaving));
        prop_assert!(cluster_map.groups[&Group::Catalog].wanted.keys().eq(&hosts));
        for group in Group::shards() {
            prop_assert_eq!(cluster_map.groups[&group].wanted.len(), cluster_map.replica_count.min(hosts.len()));
        }
        let load = |node| Group::shards().filter_map(|group| cluster_map.replica(group, node)).count();
        let loads: Vec<_> = hosts.iter().map(|node| load(node)).collect();
        prop_assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1);
    }
}
