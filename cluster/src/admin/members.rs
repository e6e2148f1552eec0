//! The status of one node, and the reason why it does not serve.

use lebre_broker::peers::{MemberState, MemberStatus};
use lebre_engine::data::records::Name;

use super::groups::GroupReport;
use super::node_status::StatusSnapshot;
use super::readiness;
use crate::cluster_map::NodeEntry;
use crate::context::Context;
use crate::formation;
use crate::health::heartbeat;
use crate::ids::Group;
use crate::net::NOT_A_MEMBER;

fn is_refused(context: &Context) -> bool {
    let mut problems = context.mesh.peers().into_values().filter_map(|peer| peer.problem);
    problems.any(|problem| problem.starts_with(NOT_A_MEMBER))
}

/// The entry that removes a node never reaches that node, which learns of its removal only when its
/// peers refuse it.
pub fn is_removed(context: &Context) -> bool {
    let cluster_map = &context.state().cluster_map;
    match cluster_map.nodes.get(context.name()) {
        Some(own) => own.is_leaving && is_refused(context),
        None => !cluster_map.nodes.is_empty() && is_refused(context),
    }
}

pub fn unavailable_reason(context: &Context) -> String {
    let state = context.state();
    let heartbeats = context.heartbeats();
    let name = context.name();
    let cluster_map = &state.cluster_map;
    let own = state.cluster_map.nodes.get(name);
    if is_removed(context) {
        "this node has been removed from the cluster".into()
    } else if heartbeats.len() == 1 && is_refused(context) {
        format!("{NOT_A_MEMBER}; run `lebre cluster join {name}=HOST:PORT` on a member")
    } else if let Some(why) = formation::obstacle(name, &heartbeats) {
        format!("there is no cluster yet: {why}")
    } else if own.is_some_and(|entry| entry.is_drained) {
        "this node is drained".into()
    } else if own.is_some_and(|entry| entry.is_leaving) && !cluster_map.may_serve(name) {
        "this node is leaving the cluster".into()
    } else if own.is_some() && !cluster_map.is_formed {
        "the cluster is still forming".into()
    } else if let Some(why) = readiness::lack_of_majority(context) {
        why
    } else if own.is_none() && heartbeat::leader_of(Group::Catalog, &heartbeats).is_none() {
        "this node has no data, and the others have no majority that could rebuild it".into()
    } else {
        readiness::CATCHING_UP.into()
    }
}

pub fn examine(
    snapshot: &StatusSnapshot,
    reports: &[GroupReport],
    name: &Name,
    entry: &NodeEntry,
) -> MemberStatus {
    let node_status = snapshot.statuses.get(name);
    let leads = |report: &&GroupReport| report.status.leader.as_ref() == Some(name);
    let shards = || reports.iter().filter(|report| report.group != Group::Catalog);
    let serves = node_status.is_some_and(|status| status.unavailable_reason.is_none());
    let state = match node_status {
        _ if snapshot.is_removed && *name == snapshot.node => MemberState::Removed,
        _ if entry.is_leaving => MemberState::Leaving,
        _ if entry.folder.is_none() => MemberState::Joining,
        None => MemberState::Down,
        Some(_) if !entry.is_drained && serves => MemberState::Running,
        Some(_) if !entry.is_drained => MemberState::OutOfService,
        Some(_) if serves || reports.iter().any(|report| leads(&report)) => MemberState::Draining,
        Some(_) => MemberState::Drained,
    };
    let problem = match node_status {
        None => {
            let problem = snapshot.links.get(name).and_then(|link| link.problem.clone());
            Some(problem.unwrap_or_else(|| "it has not answered".into()))
        }
        Some(status) if status.heartbeat.is_stalled => Some("its disk has stalled".into()),
        Some(_) if entry.is_drained || entry.is_leaving => None,
        Some(status) => {
            let skew = status.heartbeat.skew.in_words().map(|error| format!("its clock {error}"));
            status.unavailable_reason.clone().or(skew)
        }
    };
    let has =
        |report: &&GroupReport| report.status.replicas.iter().any(|replica| replica.node == *name);
    MemberStatus {
        name: name.clone(),
        address: Some(entry.address.clone()),
        state,
        is_reachable: node_status.is_some(),
        problem,
        leaders: shards().filter(leads).count(),
        replicas: shards().filter(has).count(),
    }
}
