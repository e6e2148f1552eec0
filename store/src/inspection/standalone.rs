//! Turns what a cluster's member holds into what a single node would hold.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;
use lebre_engine::data::records::{Destination, Name, Record};
use lebre_engine::data::{Millis, QueueKey, State};

use super::inventory::Inventory;
use crate::log::GroupId;
use crate::member::Extent;

/// What a member's folder had of its cluster.
#[derive(Debug, Default)]
pub struct MemberSummary {
    /// Absent if the member had no copy of the catalog.
    pub catalog: Option<Extent>,
    /// The shards that have a queue, a message or a replica here.
    pub shards: BTreeMap<u16, ShardSummary>,
    /// The cluster's record of its nodes and their replicas.
    pub cluster_map: Option<Bytes>,
}

#[derive(Debug, Default)]
pub struct ShardSummary {
    /// Absent if the member had no copy of the shard.
    pub extent: Option<Extent>,
    /// The vhost and the name of each queue, and of each delayed exchange.
    pub queues: Vec<(Name, Name)>,
    pub messages: u64,
    pub written_at: Option<Millis>,
    /// The last entry of the catalog that the shard's leader had seen at that write.
    pub catalog_index: u64,
}

/// Removes from the inventory what only a cluster stores. Returns what the member had, and the
/// changes that a user should know of.
pub fn convert(
    inventory: &mut Inventory,
    extents: &BTreeMap<GroupId, Extent>,
) -> (MemberSummary, Vec<String>) {
    let changes = keep_delayed_messages(inventory);
    drop_transient_records(&mut inventory.catalog);
    let summary = summary(inventory, extents);
    inventory.catalog.retain(|record| !matches!(record, Record::Leases(_) | Record::ClusterMap(_)));
    inventory
        .states
        .retain(|(_, state)| !matches!(state, State::EpochFloor { .. } | State::Session(..)));
    (summary, changes)
}

/// A cluster mirrors the messages of a transient delayed exchange. A single node stores them only
/// for a durable one.
fn keep_delayed_messages(inventory: &mut Inventory) -> Vec<String> {
    let holders: HashSet<QueueKey> = inventory.counts().map(|(queue, _)| queue).collect();
    let mut changes = Vec::new();
    for record in &mut inventory.catalog {
        if let Record::Exchange(exchange) = record
            && !exchange.durable
            && exchange.delay_queue.is_some_and(|queue| holders.contains(&queue))
        {
            exchange.durable = true;
            let name = &exchange.name;
            changes.push(format!("exchange {name:?} is now durable, to keep its delayed messages"));
        }
    }
    changes
}

/// A cluster stores transient exchanges and queues too, and a single node's restart removes them.
fn drop_transient_records(catalog: &mut Vec<Record>) {
    let mut exchanges = HashSet::new();
    let mut queues = HashSet::new();
    // Each record comes after those that it refers to.
    catalog.retain(|record| match record {
        Record::Exchange(exchange) if !exchange.durable => {
            exchanges.insert((exchange.vhost, exchange.name.clone()));
            queues.extend(exchange.delay_queue);
            false
        }
        Record::Queue(queue) => {
            if !queue.durable || queue.owner.is_some() {
                queues.insert(queue.key);
            }
            !queues.contains(&queue.key)
        }
        Record::Binding { binding, .. } => {
            let is_dropped = |name: &Name| exchanges.contains(&(binding.vhost, name.clone()));
            let lost_its_destination = match &binding.destination {
                Destination::Queue(key) => queues.contains(key),
                Destination::Exchange(name) => is_dropped(name),
            };
            !is_dropped(&binding.source) && !lost_its_destination
        }
        _ => true,
    });
}

fn summary(inventory: &Inventory, extents: &BTreeMap<GroupId, Extent>) -> MemberSummary {
    let mut summary = MemberSummary::default();
    for (&group, &extent) in extents {
        match group {
            GroupId::CATALOG => summary.catalog = Some(extent),
            GroupId(shard) => summary.shards.entry(shard).or_default().extent = Some(extent),
        }
    }
    let mut vhosts = HashMap::new();
    for record in &inventory.catalog {
        match record {
            Record::ClusterMap(cluster_map) => summary.cluster_map = Some(cluster_map.clone()),
            Record::Vhost(vhost) => drop(vhosts.insert(vhost.id, vhost.name.clone())),
            Record::Queue(queue) => {
                let vhost = vhosts.get(&queue.vhost).cloned().unwrap_or_default();
                let shard = summary.shards.entry(queue.key.shard).or_default();
                shard.queues.push((vhost, queue.name.clone()));
            }
            _ => {}
        }
    }
    for (queue, count) in inventory.counts() {
        summary.shards.entry(queue.shard).or_default().messages += count;
    }
    for (queue, state) in &inventory.states {
        if let State::EpochFloor { catalog_index, time } = *state {
            let shard = summary.shards.entry(queue.shard).or_default();
            shard.written_at = Some(time);
            shard.catalog_index = catalog_index;
        }
    }
    for (queue, state) in &inventory.states {
        if let (State::Clock(record), Some(shard)) = (state, summary.shards.get_mut(&queue.shard)) {
            shard.written_at = shard.written_at.map(|time| record.timeline.wall_time(time));
        }
    }
    summary
}
