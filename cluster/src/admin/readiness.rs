//! Whether a node is ready: it has its data and its votes, so that another may be stopped or have
//! its disk replaced, and the groups that it is in can work.

use std::collections::BTreeSet;

use lebre_engine::data::records::Name;

use super::words;
use crate::cluster_map::ClusterMap;
use crate::context::Context;
use crate::health::heartbeat::{self, Heartbeats};
use crate::health::view::{SLACK, View};
use crate::ids::{Group, ReplicaId};

pub const CATCHING_UP: &str = "this node is catching up with the cluster";

/// Tracks this node's replicas from its start until each has had its data and its vote. Replicas
/// that the node is given later do not count, or a rebalance would make every node unready.
#[derive(Default)]
pub struct InitialSync {
    synced: BTreeSet<ReplicaId>,
    is_done: bool,
}

impl InitialSync {
    /// Returns the groups that are not synced yet. Nothing counts before the node serves, because
    /// only then is its cluster map current.
    pub fn update<'a>(
        &mut self,
        context: &Context,
        is_serving: bool,
        views: impl Iterator<Item = (Group, &'a View)>,
        others: &Heartbeats,
    ) -> BTreeSet<Group> {
        if self.is_done || !is_serving {
            return BTreeSet::new();
        }
        for (group, view) in views {
            let is_informed =
                view.has_heard_commit || heartbeat::leader_of(group, others).is_none();
            // While there are two sets of voters, the old one needs a majority without this replica.
            let votes =
                view.is_voter(view.id) && view.voters.len() == 1 && view.is_membership_committed;
            if votes && is_informed && view.applied + SLACK >= view.committed {
                self.synced.insert(view.id);
            }
        }
        let state = context.state();
        let unsynced = state.cluster_map.groups.iter().filter(|(_, placement)| {
            placement.wanted.get(context.name()).is_some_and(|id| !self.synced.contains(id))
        });
        let unsynced: BTreeSet<_> = unsynced.map(|(group, _)| *group).collect();
        self.is_done = unsynced.is_empty();
        unsynced
    }
}

/// The voters that are gone for good, because their nodes have other data folders by now.
pub fn lost_voters(
    group: Group,
    view: &View,
    cluster_map: &ClusterMap,
    heartbeats: &Heartbeats,
) -> BTreeSet<ReplicaId> {
    let has_other_folder = |node: &Name| {
        let known = cluster_map.nodes.get(node).and_then(|entry| entry.folder);
        heartbeats
            .get(node)
            .is_some_and(|heartbeat| known.is_some() && heartbeat.folder.id() != known)
    };
    let is_lost = |id: ReplicaId, node: &Name| {
        cluster_map.is_done_with(group, node, id)
            || (id < cluster_map.next_replica && has_other_folder(node))
    };
    let lost = view.nodes.iter().filter(|(id, node)| view.is_voter(**id) && is_lost(**id, node));
    lost.map(|(id, _)| *id).collect()
}

/// Why the groups that this node is in cannot work, if they cannot.
///
/// Shards that have stopped only because nodes are down are no reason while the catalog has a
/// majority. That takes five nodes or more, which must go on serving the other shards.
pub fn lack_of_majority(context: &Context) -> Option<String> {
    let state = context.state();
    let heartbeats = context.heartbeats();
    let cluster_map = &state.cluster_map;
    let mut stopped = Vec::new();
    for (&group, placement) in &cluster_map.groups {
        let raft = context.rafts.get(group);
        let Some(raft) = raft.filter(|_| placement.wanted.contains_key(context.name())) else {
            continue;
        };
        let view = View::of(&raft);
        let is_heard = |id| view.nodes.get(&id).is_some_and(|node| heartbeats.contains_key(node));
        if view.is_quorum(is_heard) {
            let lost = lost_voters(group, &view, cluster_map, &heartbeats);
            if !view.is_quorum(|id| is_heard(id) && !lost.contains(&id)) {
                stopped.push(group);
            }
        } else if group == Group::Catalog {
            let heard =
                cluster_map.nodes.keys().filter(|node| heartbeats.contains_key(*node)).count();
            let all = cluster_map.nodes.len();
            return Some(format!(
                "this node is in touch with {heard} of {all} nodes, which is no majority"
            ));
        }
    }
    let groups = words::groups(stopped)?;
    Some(format!("other nodes have lost their data, so there is no majority for {groups}"))
}

/// Why a node that has yet to get these groups is not ready.
pub fn lack_of_data(groups: &BTreeSet<Group>, heartbeats: &Heartbeats) -> Option<String> {
    let unled = groups.iter().filter(|group| heartbeat::leader_of(**group, heartbeats).is_none());
    if let Some(unled) = words::groups(unled.copied()) {
        return Some(format!("this node lacks the data of {unled}, and no leader can send it"));
    }
    let groups = words::groups(groups.iter().copied())?;
    Some(format!("this node is still getting the data of {groups}"))
}

/// Why a node that has a lease is not ready, if it is not.
pub fn obstacle(context: &Context) -> Option<String> {
    let heartbeats = context.heartbeats();
    match heartbeats.get(context.name()).filter(|own| own.is_serving) {
        Some(own) => lack_of_majority(context).or_else(|| lack_of_data(&own.unsynced, &heartbeats)),
        None => Some(CATCHING_UP.into()),
    }
}
