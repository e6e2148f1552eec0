//! How the cluster stands as a whole, and what is wrong with it.

use lebre_broker::peers::{ClusterStatus, CopyStatus, MemberState, MemberStatus};
use lebre_store::catalog::Name;

use super::groups::{self, Finding};
use super::testimony::Hearing;
use super::{members, words};
use crate::ids::Group;
use crate::net::SnapshotCopy;
use crate::pulse::{Folder, Pulses};

pub fn of(hearing: &Hearing) -> ClusterStatus {
    let Hearing { node, roster, testimonies, .. } = hearing;
    let pulses: Pulses =
        testimonies.iter().map(|(name, it)| (name.clone(), it.pulse.clone())).collect();
    let examine =
        |(group, placement): (&Group, _)| groups::examine(hearing, &pulses, *group, placement);
    let findings: Vec<_> = roster.groups.iter().map(examine).collect();
    let nodes = roster.nodes.iter();
    let nodes: Vec<_> =
        nodes.map(|(name, entry)| members::examine(hearing, &findings, name, entry)).collect();

    let is_whole = |it: &Finding| {
        it.is_in_place
            && it.behind.is_empty()
            && it.status.leader.is_some()
            && it.status.replicas.iter().all(|replica| replica.is_reachable)
    };
    let is_in_transit = |it: &MemberStatus| {
        matches!(it.state, MemberState::Joining | MemberState::Leaving | MemberState::Removed)
    };
    // One that is about to serve will take its share.
    let is_coming = |it: &MemberStatus| {
        matches!(it.state, MemberState::Running | MemberState::OutOfService)
            && pulses.get(&it.name).is_some_and(|pulse| {
                !pulse.is_fit && !pulse.is_stalled && !pulse.skew.bars_leading()
            })
    };
    let id = pulses.get(node).and_then(|own| match own.folder {
        Folder::Member { cluster, .. } => Some(format!("{cluster:016x}")),
        Folder::Empty | Folder::Standalone => None,
    });
    let copies =
        testimonies.iter().flat_map(|(from, it)| it.copies.iter().map(|it| copy(from, it)));
    ClusterStatus {
        node: node.clone(),
        id,
        is_in_service: testimonies.get(node).is_some_and(|it| it.hindrance.is_none()),
        replicas: roster.copies,
        tolerates_losses: findings.iter().map(|it| it.status.tolerates_losses).min(),
        is_settled: roster.is_formed
            && findings.iter().all(is_whole)
            && !nodes.iter().any(is_in_transit),
        is_moving_replicas: findings.iter().any(|it| !it.is_in_place),
        is_balanced: roster.is_formed
            && findings.iter().all(|it| it.stays && it.behind.is_empty())
            && !nodes.iter().any(is_coming),
        problems: problems(hearing, &nodes, &findings),
        copies: copies.collect(),
        groups: findings.into_iter().map(|it| it.status).collect(),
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

fn problems(hearing: &Hearing, nodes: &[MemberStatus], findings: &[Finding]) -> Vec<String> {
    if hearing.is_removed {
        return vec![format!("node {} has been removed from the cluster", hearing.node)];
    }
    let some = |is_it: &dyn Fn(&Finding) -> bool| {
        words::groups(findings.iter().filter(|it| is_it(it)).map(|it| it.group))
    };
    let mut problems: Vec<_> = nodes.iter().filter_map(trouble).collect();
    problems.extend(beyond_repair(findings));
    problems.extend(out_of_reach(hearing, findings));
    let unled = some(&|it| it.status.tolerates_losses >= 0 && it.status.leader.is_none());
    problems.extend(unled.map(|groups| format!("a leader is being elected for {groups}")));
    for MemberStatus { name, .. } in nodes {
        let behind = some(&|it| it.behind.contains(name));
        problems.extend(behind.map(|groups| format!("node {name} is catching up on {groups}")));
    }
    let moving = some(&|it| !it.is_in_place && it.status.tolerates_losses >= 0);
    problems.extend(moving.map(|groups| format!("the replicas of {groups} are being changed")));
    let answered = || hearing.testimonies.iter();
    for (name, testimony) in answered().filter(|(name, _)| **name != hearing.node) {
        let unheard = answered().map(|(other, _)| other).filter(|other| {
            *other > name && **other != hearing.node && !testimony.pulse.hears.contains(*other)
        });
        problems.extend(unheard.map(|other| format!("node {name} has no link to node {other}")));
    }
    problems
}

/// The groups that have lost a majority's data, and the way out.
fn beyond_repair(findings: &[Finding]) -> Option<String> {
    let findings = findings.iter().filter(|finding| finding.is_beyond_repair);
    let groups = words::groups(findings.clone().map(|finding| finding.group))?;
    let lost = words::nodes(findings.clone().flat_map(|finding| &finding.lost));
    let kept = words::nodes(findings.flat_map(|finding| &finding.kept));
    Some(match lost.zip(kept) {
        Some((lost, kept)) => format!(
            "the data of {lost} is lost, so {groups} can never have a majority again; stop the \
             cluster, and save what is left with `lebre check --salvage` on {kept}"
        ),
        None => format!("every copy of {groups} is lost"),
    })
}

/// The groups that would have a majority if more nodes answered, and which nodes those are.
fn out_of_reach(hearing: &Hearing, findings: &[Finding]) -> Option<String> {
    let is_stopped =
        |finding: &&Finding| finding.status.tolerates_losses < 0 && !finding.is_beyond_repair;
    let findings = findings.iter().filter(is_stopped);
    let groups = words::groups(findings.clone().map(|finding| finding.group))?;
    let needed = findings.flat_map(|finding| &finding.kept);
    let absent = words::nodes(needed.filter(|node| !hearing.testimonies.contains_key(*node)));
    let way_out = absent.map(|nodes| format!("; start or reconnect {nodes}")).unwrap_or_default();
    Some(format!("no majority can be reached for {groups}{way_out}"))
}

fn trouble(node: &MemberStatus) -> Option<String> {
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
