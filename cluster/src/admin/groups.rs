//! The status of one group, worked out from the views of its replicas.

use std::collections::{BTreeMap, BTreeSet};

use lebre_broker::peers::{GroupStatus, ReplicaRole, ReplicaStatus};
use lebre_engine::data::records::Name;

use super::node_status::StatusSnapshot;
use super::readiness;
use crate::cluster_map::Placement;
use crate::health::heartbeat::{Heartbeats, Role};
use crate::health::leadership;
use crate::health::view::{SLACK, View};
use crate::ids::{Group, ReplicaId};

pub struct GroupReport {
    pub group: Group,
    pub status: GroupStatus,
    /// The group's voters are the replicas that the cluster map wants, and the group has no others.
    pub is_in_place: bool,
    /// Nodes that answer, and whose replica has yet to catch up.
    pub behind: Vec<Name>,
    /// The group's leader has no reason to transfer the leadership.
    pub stays: bool,
    /// The nodes whose voter has lost its data. `kept` has the nodes of the other voters.
    pub lost: Vec<Name>,
    pub kept: Vec<Name>,
    /// The group would have no majority even if all nodes were up.
    pub is_beyond_repair: bool,
}

pub fn name(group: Group) -> String {
    match group {
        Group::Catalog => "catalog".into(),
        Group::Shard(number) => format!("shard-{number}"),
    }
}

/// How many more of the voters can be lost.
pub fn margin(voters: usize, reachable: usize) -> i64 {
    reachable.cast_signed() as i64 - (voters / 2 + 1).cast_signed() as i64
}

/// The leader's view, or else the most advanced one. If no replica has a view, one is made up from
/// the cluster map.
fn best_view(snapshot: &StatusSnapshot, group: Group, placement: &Placement) -> View {
    let views = snapshot.statuses.values().filter_map(|status| status.views.get(&group));
    let views = views.filter(|view| !view.nodes.is_empty());
    views.max_by_key(|view| (view.term, view.is_leader(), view.last_log)).cloned().unwrap_or_else(
        || {
            let nodes: BTreeMap<_, _> =
                placement.wanted.iter().map(|(node, id)| (*id, node.clone())).collect();
            View { voters: vec![nodes.keys().copied().collect()], nodes, ..View::default() }
        },
    )
}

pub fn examine(
    snapshot: &StatusSnapshot,
    heartbeats: &Heartbeats,
    group: Group,
    placement: &Placement,
) -> GroupReport {
    let view = best_view(snapshot, group, placement);
    let lost = readiness::lost_voters(group, &view, &snapshot.cluster_map, heartbeats);
    // A replica that has not been sent anything yet knows of no voters, and is not a voter itself.
    let is_known = view.last_log > (0, 0);
    let runs =
        |id| is_known && view.nodes.get(&id).is_some_and(|node| snapshot.runs(node, group, id));
    let voters_that = |is_lost: bool| {
        let voters = view.nodes.iter().filter(|(id, _)| view.is_voter(**id));
        let voters = voters.filter(|(id, _)| lost.contains(id) == is_lost);
        voters.map(|(_, node)| node.clone()).collect()
    };
    // A replica that is far behind, or whose disk has stalled, could not make up for a loss at
    // once.
    let is_ready = |id| {
        let own = view.nodes.get(&id).and_then(|node| snapshot.statuses.get(node));
        own.filter(|status| runs(id) && !status.heartbeat.is_stalled).is_some_and(|status| {
            // A new leader does not know yet how far the other replicas' logs reach.
            let has_log = |own: &View| own.last_log.1.saturating_add(SLACK) >= view.committed;
            view.keeps_up(id) || status.views.get(&group).is_some_and(has_log)
        })
    };
    let spare = |voters: &BTreeSet<ReplicaId>| {
        let among = |counts: &dyn Fn(ReplicaId) -> bool| {
            margin(voters.len(), voters.iter().filter(|id| counts(**id)).count())
        };
        among(&is_ready).max(among(&runs).min(0))
    };
    // A leader that is cut off from its voters does not know it.
    let leader = view.nodes.get(&view.id).filter(|_| view.is_leader() && view.is_quorum(runs));
    let replica = |(&id, node): (&ReplicaId, &Name)| {
        let matched = view.matched.get(&id).copied().unwrap_or(0);
        ReplicaStatus {
            node: node.clone(),
            role: match (leader.is_some() && id == view.id, view.is_voter(id)) {
                (true, _) => ReplicaRole::Leader,
                (false, true) => ReplicaRole::Follower,
                (false, false) => ReplicaRole::Learner,
            },
            is_reachable: runs(id),
            lag: leader
                .map(|_| if id == view.id { 0 } else { view.committed.saturating_sub(matched) }),
        }
    };
    let mut replicas: Vec<_> = view.nodes.iter().map(replica).collect();
    replicas.sort_by(|a, b| a.node.cmp(&b.node));

    let role_on = |node: &Name| heartbeats.get(node)?.groups.get(&group).copied();
    let is_caught_up = |node: &Name, id: ReplicaId| {
        let has_applied = matches!(role_on(node), Some(Role::Leader { .. } | Role::Follower));
        runs(id) && view.keeps_up(id) && has_applied
    };
    let behind = placement.wanted.iter().filter(|(node, id)| {
        leader.is_some() && snapshot.statuses.contains_key(*node) && !is_caught_up(node, **id)
    });
    let wanted: BTreeSet<_> = placement.wanted.values().copied().collect();
    let is_open = |node: &Name| match group {
        Group::Catalog => true,
        Group::Shard(shard) => heartbeats
            .get(node)
            .is_some_and(|heartbeat| heartbeat.leader_epochs.contains_key(&shard)),
    };
    let is_announced = leader.is_some_and(|node| {
        is_open(node) && role_on(node) == Some(Role::Leader { term: view.term })
    });
    GroupReport {
        group,
        is_in_place: placement.is_settled
            && view.nodes.keys().eq(&wanted)
            && view.voters[..] == [wanted],
        behind: behind.map(|(node, _)| node.clone()).collect(),
        stays: is_announced
            && leadership::transfer_target(group, &view, placement, heartbeats).is_none(),
        lost: voters_that(true),
        kept: voters_that(false),
        is_beyond_repair: if is_known {
            !view.is_quorum(|id| !lost.contains(&id))
        } else {
            let has_answered = |node| snapshot.statuses.contains_key(node);
            let is_all_open =
                placement.wanted.iter().all(|(node, id)| snapshot.runs(node, group, *id));
            is_all_open && placement.retiring.keys().all(has_answered)
        },
        status: GroupStatus {
            name: name(group),
            leader: leader.cloned(),
            term: view.term,
            tolerates_losses: view.voters.iter().map(spare).min().unwrap_or(-1),
            replicas,
        },
    }
}
