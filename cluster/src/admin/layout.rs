//! Which nodes are up and where the shards are, from the cluster map and the heartbeats.

use std::collections::BTreeMap;

use lebre_broker::peers::{Layout, Presence, ShardPlacement};
use lebre_engine::data::records::Name;

use crate::cluster_map::{NodeEntry, Placement};
use crate::context::Context;
use crate::ids::Group;

pub fn of(context: &Context) -> Layout {
    let state = context.state();
    let heartbeats = context.heartbeats();
    let presence = |(name, entry): (&Name, &NodeEntry)| {
        let heartbeat = heartbeats.get(name);
        let is_drained = entry.is_drained;
        let alarms = heartbeat.map(|heartbeat| heartbeat.alarms).unwrap_or_default();
        (name.clone(), Presence { is_heard: heartbeat.is_some(), is_drained, alarms })
    };
    let mirror = |(group, placement): (&Group, &Placement)| {
        let Group::Shard(shard) = *group else { return None };
        let leader_epochs = heartbeats
            .iter()
            .filter_map(|(node, heartbeat)| Some((heartbeat.leader_epochs.get(&shard)?, node)));
        let mut members: Vec<_> =
            placement.wanted.keys().chain(placement.retiring.keys()).cloned().collect();
        members.sort();
        let runs = |node: &&Name| {
            heartbeats.get(*node).is_some_and(|heartbeat| heartbeat.groups.contains_key(group))
        };
        let online = members.iter().filter(runs).cloned().collect();
        let leader = leader_epochs.max().map(|(_, node)| node.clone());
        Some((shard, ShardPlacement { leader, members, online }))
    };
    let mut nodes: BTreeMap<_, _> = state.cluster_map.nodes.iter().map(presence).collect();
    let own = nodes.entry(context.name().clone()).or_default();
    own.is_heard = true;
    own.alarms = context.member.node().resources().alarms();
    Layout { nodes, placements: state.cluster_map.groups.iter().filter_map(mirror).collect() }
}
