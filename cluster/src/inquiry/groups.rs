//! How one group stands, from the views of its replicas.

use std::collections::{BTreeMap, BTreeSet};

use lebre_broker::peers::{GroupStatus, ReplicaRole, ReplicaStatus};
use lebre_store::catalog::Name;

use super::readiness;
use super::testimony::Hearing;
use crate::ids::{Group, ReplicaId};
use crate::leadership;
use crate::pulse::{Pulses, Role};
use crate::roster::Placement;
use crate::view::{SLACK, View};

pub struct Finding {
    pub group: Group,
    pub status: GroupStatus,
    /// Its voters are those that the roster wants, and nobody else is in it.
    pub is_in_place: bool,
    /// Nodes that answer, and whose replica has yet to catch up.
    pub behind: Vec<Name>,
    /// Its leader has no reason to hand over.
    pub stays: bool,
    /// The nodes of its voters: those that have lost their replica, and the rest.
    pub lost: Vec<Name>,
    pub kept: Vec<Name>,
    /// It would have no majority even if all nodes were up.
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

/// The leader's view, or else the one that knows most. Without any, the roster has to do.
fn best_view(hearing: &Hearing, group: Group, placement: &Placement) -> View {
    let views = hearing.testimonies.values().filter_map(|it| it.views.get(&group));
    let views = views.filter(|view| !view.nodes.is_empty());
    views.max_by_key(|it| (it.term, it.is_leader(), it.last_log)).cloned().unwrap_or_else(|| {
        let nodes: BTreeMap<_, _> =
            placement.wanted.iter().map(|(node, id)| (*id, node.clone())).collect();
        View { voters: vec![nodes.keys().copied().collect()], nodes, ..View::default() }
    })
}

pub fn examine(hearing: &Hearing, pulses: &Pulses, group: Group, placement: &Placement) -> Finding {
    let view = best_view(hearing, group, placement);
    let lost = readiness::lost_voters(group, &view, &hearing.roster, pulses);
    // A replica that has yet to be sent anything knows of no voters, and is none.
    let is_known = view.last_log > (0, 0);
    let runs =
        |id| is_known && view.nodes.get(&id).is_some_and(|node| hearing.runs(node, group, id));
    let voters_that = |is_lost: bool| {
        let voters = view.nodes.iter().filter(|(id, _)| view.is_voter(**id));
        let voters = voters.filter(|(id, _)| lost.contains(id) == is_lost);
        voters.map(|(_, node)| node.clone()).collect()
    };
    // One that is far behind, or whose disk has stalled, could not make up for a loss at once.
    let is_ready = |id| {
        let own = view.nodes.get(&id).and_then(|node| hearing.testimonies.get(node));
        own.filter(|it| runs(id) && !it.pulse.is_stalled).is_some_and(|it| {
            // A new leader has yet to learn what the others have.
            let has_log = |own: &View| own.last_log.1.saturating_add(SLACK) >= view.committed;
            view.keeps_up(id) || it.views.get(&group).is_some_and(has_log)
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

    let role_on = |node: &Name| pulses.get(node)?.groups.get(&group).copied();
    let is_abreast = |node: &Name, id: ReplicaId| {
        let has_applied = matches!(role_on(node), Some(Role::Leader { .. } | Role::Follower));
        runs(id) && view.keeps_up(id) && has_applied
    };
    let behind = placement.wanted.iter().filter(|(node, id)| {
        leader.is_some() && hearing.testimonies.contains_key(*node) && !is_abreast(node, **id)
    });
    let wanted: BTreeSet<_> = placement.wanted.values().copied().collect();
    let is_open = |node: &Name| match group {
        Group::Catalog => true,
        Group::Shard(shard) => pulses.get(node).is_some_and(|it| it.tenures.contains_key(&shard)),
    };
    let has_spread = leader.is_some_and(|node| {
        is_open(node) && role_on(node) == Some(Role::Leader { term: view.term })
    });
    Finding {
        group,
        is_in_place: placement.is_settled
            && view.nodes.keys().eq(&wanted)
            && view.voters[..] == [wanted],
        behind: behind.map(|(node, _)| node.clone()).collect(),
        stays: has_spread && leadership::heir(group, &view, placement, pulses).is_none(),
        lost: voters_that(true),
        kept: voters_that(false),
        is_beyond_repair: if is_known {
            !view.is_quorum(|id| !lost.contains(&id))
        } else {
            let has_answered = |node| hearing.testimonies.contains_key(node);
            let is_all_open =
                placement.wanted.iter().all(|(node, id)| hearing.runs(node, group, *id));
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
