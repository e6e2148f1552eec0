//! The status of the whole cluster, and the list of its problems.

use lebre_broker::peers::{ClusterStatus, CopyStatus, MemberState, MemberStatus};
use lebre_engine::data::records::Name;

use super::groups::{self, GroupReport};
use super::node_status::StatusSnapshot;
use super::{members, words};
use crate::health::heartbeat::{Folder, Heartbeats};
use crate::ids::Group;
use crate::raft::SnapshotCopy;

pub fn of(snapshot: &StatusSnapshot) -> ClusterStatus {
    let StatusSnapshot { node, cluster_map, statuses, .. } = snapshot;
    let heartbeats: Heartbeats =
        statuses.iter().map(|(name, status)| (name.clone(), status.heartbeat.clone())).collect();
    let examine =
        |(group, placement): (&Group, _)| groups::examine(snapshot, &heartbeats, *group, placement);
    let reports: Vec<_> = cluster_map.groups.iter().map(examine).collect();
    let nodes = cluster_map.nodes.iter();
    let nodes: Vec<_> =
        nodes.map(|(name, entry)| members::examine(snapshot, &reports, name, entry)).collect();

    let is_whole = |report: &GroupReport| {
        report.is_in_place
            && report.behind.is_empty()
            && report.status.leader.is_some()
            && report.status.replicas.iter().all(|replica| replica.is_reachable)
    };
    let is_in_transit = |member: &MemberStatus| {
        matches!(member.state, MemberState::Joining | MemberState::Leaving | MemberState::Removed)
    };
    // A node that is about to serve will take its share of the leaders.
    let is_coming = |member: &MemberStatus| {
        matches!(member.state, MemberState::Running | MemberState::OutOfService)
            && heartbeats.get(&member.name).is_some_and(|heartbeat| {
                !heartbeat.can_lead && !heartbeat.is_stalled && !heartbeat.skew.bars_leading()
            })
    };
    let id = heartbeats.get(node).and_then(|own| match own.folder {
        Folder::Member { cluster, .. } => Some(format!("{cluster:016x}")),
        Folder::Empty | Folder::Standalone => None,
    });
    let copies = statuses
        .iter()
        .flat_map(|(from, status)| status.copies.iter().map(|sent| copy(from, sent)));
    ClusterStatus {
        node: node.clone(),
        id,
        is_in_service: statuses.get(node).is_some_and(|status| status.unavailable_reason.is_none()),
        replicas: cluster_map.replica_count,
        tolerates_losses: reports.iter().map(|report| report.status.tolerates_losses).min(),
        is_settled: cluster_map.is_formed
            && reports.iter().all(is_whole)
            && !nodes.iter().any(is_in_transit),
        is_moving_replicas: reports.iter().any(|report| !report.is_in_place),
        is_balanced: cluster_map.is_formed
            && reports.iter().all(|report| report.stays && report.behind.is_empty())
            && !nodes.iter().any(is_coming),
        problems: problems(snapshot, &nodes, &reports),
        copies: copies.collect(),
        groups: reports.into_iter().map(|report| report.status).collect(),
        nodes,
    }
}

fn copy(from: &Name, copy: &SnapshotCopy) -> CopyStatus {
    let SnapshotCopy { group, ref to, sent_bytes, estimated_bytes } = *copy;
    let group = groups::name(group);
    let from = from.clone();
    let to = to.clone();
    CopyStatus { group, from, to, sent_bytes, estimated_bytes }
}

fn problems(
    snapshot: &StatusSnapshot,
    nodes: &[MemberStatus],
    reports: &[GroupReport],
) -> Vec<String> {
    if snapshot.is_removed {
        return vec![format!("node {} has been removed from the cluster", snapshot.node)];
    }
    let some = |is_it: &dyn Fn(&GroupReport) -> bool| {
        words::groups(reports.iter().filter(|report| is_it(report)).map(|report| report.group))
    };
    let mut problems: Vec<_> = nodes.iter().filter_map(node_problem).collect();
    problems.extend(beyond_repair(reports));
    problems.extend(out_of_reach(snapshot, reports));
    let unled =
        some(&|report| report.status.tolerates_losses >= 0 && report.status.leader.is_none());
    problems.extend(unled.map(|groups| format!("a leader is being elected for {groups}")));
    for MemberStatus { name, .. } in nodes {
        let behind = some(&|report| report.behind.contains(name));
        problems.extend(behind.map(|groups| format!("node {name} is catching up on {groups}")));
    }
    let moving = some(&|report| !report.is_in_place && report.status.tolerates_losses >= 0);
    problems.extend(moving.map(|groups| format!("the replicas of {groups} are being changed")));
    let answered = || snapshot.statuses.iter();
    for (name, node_status) in answered().filter(|(name, _)| **name != snapshot.node) {
        let unheard = answered().map(|(other, _)| other).filter(|other| {
            *other > name
                && **other != snapshot.node
                && !node_status.heartbeat.hears.contains(*other)
        });
        problems.extend(unheard.map(|other| format!("node {name} has no link to node {other}")));
    }
    problems
}

/// Names the groups that have lost the data of a majority, and says how to recover.
fn beyond_repair(reports: &[GroupReport]) -> Option<String> {
    let reports = reports.iter().filter(|report| report.is_beyond_repair);
    let groups = words::groups(reports.clone().map(|report| report.group))?;
    let lost = words::nodes(reports.clone().flat_map(|report| &report.lost));
    let kept = words::nodes(reports.flat_map(|report| &report.kept));
    Some(match lost.zip(kept) {
        Some((lost, kept)) => format!(
            "the data of {lost} is lost, so {groups} can never have a majority again; stop the \
             cluster, and save what is left with `lebre check --salvage` on {kept}"
        ),
        None => format!("every copy of {groups} is lost"),
    })
}

/// The groups that would have a majority if more nodes answered, and which nodes those are.
fn out_of_reach(snapshot: &StatusSnapshot, reports: &[GroupReport]) -> Option<String> {
    let is_stopped =
        |report: &&GroupReport| report.status.tolerates_losses < 0 && !report.is_beyond_repair;
    let reports = reports.iter().filter(is_stopped);
    let groups = words::groups(reports.clone().map(|report| report.group))?;
    let needed = reports.flat_map(|report| &report.kept);
    let absent = words::nodes(needed.filter(|node| !snapshot.statuses.contains_key(*node)));
    let way_out = absent.map(|nodes| format!("; start or reconnect {nodes}")).unwrap_or_default();
    Some(format!("no majority can be reached for {groups}{way_out}"))
}

fn node_problem(node: &MemberStatus) -> Option<String> {
    let what = match node.state {
        MemberState::Running => "is running, but",
        MemberState::OutOfService => "is out of service",
        MemberState::Down => "is down",
        MemberState::Joining => "has yet to enter",
        MemberState::Draining => "is handing over, to be drained",
        MemberState::Drained => "is drained",
        MemberState::Leaving => "is leaving",
        MemberState::Removed => "has been removed",
    };
    match (&node.problem, node.state) {
        (None, MemberState::Running) => None,
        (Some(why), MemberState::Running) => Some(format!("node {} {what} {why}", node.name)),
        (Some(why), _) => Some(format!("node {} {what}: {why}", node.name)),
        (None, _) => Some(format!("node {} {what}", node.name)),
    }
}
