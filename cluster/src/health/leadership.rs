//! Who should lead a group. Each node decides for itself, from its own heartbeat and those that it
//! hears.

use std::cmp::Reverse;

use lebre_engine::data::records::Name;

use super::heartbeat::{Heartbeats, Role};
use super::view::{SLACK, View};
use crate::cluster_map::Placement;
use crate::ids::{Group, ReplicaId};

/// `others` are the nodes that are heard.
pub fn role(view: &View, others: &Heartbeats) -> Role {
    let is_lost = |leader| {
        let node = view.nodes.get(&leader);
        node.is_some_and(|node| others.get(node).is_none_or(|heartbeat| heartbeat.is_stalled))
    };
    if view.is_leader() {
        Role::Leader { term: view.term }
    } else if view.leader.is_some_and(is_lost) {
        Role::Leaderless { term: view.term, last_log: view.last_log }
    } else if view.applied + SLACK >= view.committed {
        Role::Follower
    } else {
        Role::Behind
    }
}

/// Whether this replica should stand for election now, without waiting for its timer. That takes a
/// majority that has lost the leader, so one bad link deposes nobody.
pub fn should_campaign(group: Group, view: &View, heartbeats: &Heartbeats) -> bool {
    let leaderless = |id: ReplicaId| {
        let heartbeat =
            heartbeats.get(view.nodes.get(&id)?).filter(|heartbeat| !heartbeat.is_stalled)?;
        match *heartbeat.groups.get(&group)? {
            Role::Leaderless { term, last_log } if term == view.term && view.is_voter(id) => {
                Some((last_log, heartbeat.can_lead))
            }
            _ => None,
        }
    };
    // Equally good candidates take turns by shard, so that the lost node's shards are spread out.
    let candidates: Vec<_> =
        view.nodes.keys().filter_map(|id| Some((leaderless(*id)?, *id))).collect();
    let turn = if let Group::Shard(number) = group { usize::from(number) } else { 0 };
    let best =
        candidates.iter().cycle().skip(turn).take(candidates.len()).max_by_key(|(rank, _)| rank);
    view.is_quorum(|id| leaderless(id).is_some()) && best.is_some_and(|(_, id)| *id == view.id)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Now,
    /// The transfer only spreads the load, and can wait.
    Rebalance,
}

/// The replica to which this one, the leader, should transfer the leadership, if any.
pub fn transfer_target<'a>(
    group: Group,
    view: &'a View,
    placement: &Placement,
    heartbeats: &Heartbeats,
) -> Option<(ReplicaId, &'a Name, Urgency)> {
    let is_wanted = |id: ReplicaId| placement.wanted.values().any(|wanted| *wanted == id);
    let own = heartbeats.get(view.nodes.get(&view.id)?)?;
    // No node can lead until the cluster has formed, and forming waits for the founder to give
    // shards away. So that transfer must not depend on `can_lead`.
    let must_go = !own.can_lead && !is_wanted(view.id);
    let candidates = view.nodes.iter().filter_map(|(&id, node)| {
        let heartbeat = heartbeats
            .get(node)
            .filter(|heartbeat| heartbeat.groups.get(&group) == Some(&Role::Follower))?;
        let is_able = heartbeat.can_lead || (must_go && is_wanted(id) && !heartbeat.is_stalled);
        (is_able && view.is_voter(id) && view.keeps_up(id)).then_some((id, node, heartbeat))
    });
    let (id, node, best) = candidates.min_by_key(|(id, _, heartbeat)| {
        (
            !heartbeat.can_lead,
            !is_wanted(*id),
            Reverse(heartbeat.hears.len()),
            heartbeat.shards_led(),
        )
    })?;
    let reach = best.hears.len();
    let own_reach = own.hears.len();
    if !own.can_lead {
        return Some((id, node, Urgency::Now));
    }
    let is_better = !is_wanted(view.id)
        || reach > own_reach
        || (group != Group::Catalog
            && reach == own_reach
            && best.shards_led() + 1 < own.shards_led());
    (is_wanted(id) && is_better).then_some((id, node, Urgency::Rebalance))
}
