//! The cluster map: a cluster's nodes, and the replicas that each should have. The catalog's group
//! keeps the map, and each group's leader makes that group's membership match it.

mod placement;
mod stored;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use lebre_engine::data::records::Name;
use lebre_engine::ids::LeaseId;
use serde::{Deserialize, Serialize};

use crate::ids::{Group, ReplicaId};
use crate::version::{ClusterVersion, VersionRange};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterMap {
    /// How many nodes should have each shard.
    pub replica_count: usize,
    /// Whether every group has once had all its replicas. No client is served before that.
    pub is_formed: bool,
    pub nodes: BTreeMap<Name, NodeEntry>,
    pub groups: BTreeMap<Group, Placement>,
    /// Ids below this have been given out.
    pub next_replica: ReplicaId,
    /// Rises when a node is added or removed.
    pub edition: u64,
    /// This field comes last, because a map that was stored without a version ends before it.
    pub version: ClusterVersion,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeEntry {
    pub address: String,
    /// The id of the node's data folder, once the node has entered the cluster.
    pub folder: Option<u64>,
    pub is_drained: bool,
    pub is_leaving: bool,
    /// The node's latest lease, which may have ended.
    pub lease_id: LeaseId,
    /// The serial number of the last batch of commands that was applied under that lease.
    pub serial: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub wanted: BTreeMap<Name, ReplicaId>,
    /// Replicas that are no longer wanted. They must run until the group has removed them.
    pub retiring: BTreeMap<Name, ReplicaId>,
    pub version: u64,
    /// Whether the group's voters are the replicas in `wanted`.
    pub is_settled: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MembershipChange {
    Admit {
        node: Name,
        address: String,
    },
    /// A node has started with this data folder. The replicas that it had in any other folder are
    /// lost.
    Enter {
        node: Name,
        folder: u64,
    },
    Remove(Name),
    Drain(Name, bool),
    /// Spreads the replicas evenly, with a new number of copies if one is given.
    Rebalance(Option<usize>),
    /// The group's voters are those of this version of its placement.
    Settled(Group, u64),
    /// Gives the node a new, empty replica of the group in place of this one.
    Renew {
        group: Group,
        node: Name,
        replica: ReplicaId,
    },
    /// The node now speaks these versions.
    StateVersions(Name, VersionRange),
}

impl ClusterMap {
    pub fn founded(
        founder: &Name,
        folder: u64,
        peers: &BTreeMap<Name, String>,
        replica_count: usize,
    ) -> Self {
        let entry = |(name, address): (&Name, &String)| {
            let folder = (name == founder).then_some(folder);
            (name.clone(), NodeEntry { address: address.clone(), folder, ..NodeEntry::default() })
        };
        let nodes = peers.iter().map(entry).collect();
        let mut cluster_map = Self { replica_count, nodes, edition: 1, ..Self::default() };
        Group::all().for_each(|group| cluster_map.want(group, founder));
        cluster_map
    }

    /// A stand-in made of the configured peers, for a node that has no cluster map yet.
    pub fn expected(peers: &BTreeMap<Name, String>, replica_count: usize) -> Self {
        let mut cluster_map = Self { replica_count, ..Self::default() };
        for (name, address) in peers {
            cluster_map.nodes.entry(name.clone()).or_default().address.clone_from(address);
        }
        cluster_map
    }

    pub fn to_stored(&self) -> Bytes {
        stored::encode(self)
    }

    pub fn from_stored(bytes: &Bytes, known: VersionRange) -> io::Result<Self> {
        stored::decode(bytes, known)
    }

    pub fn addresses(&self) -> BTreeMap<Name, String> {
        self.nodes.iter().map(|(name, entry)| (name.clone(), entry.address.clone())).collect()
    }

    /// The replica that a node should be running.
    pub fn replica(&self, group: Group, node: &str) -> Option<ReplicaId> {
        let placement = self.groups.get(&group)?;
        placement.wanted.get(node).or(placement.retiring.get(node)).copied()
    }

    /// Whether the replica has been dropped for good, so that no later map can want it again.
    pub fn is_done_with(&self, group: Group, node: &str, id: ReplicaId) -> bool {
        id < self.next_replica && self.replica(group, node) != Some(id)
    }

    /// A node that is leaving serves until it has no shard left, since it may be a shard's only one.
    pub fn may_serve(&self, node: &str) -> bool {
        let serves =
            |entry: &NodeEntry| !entry.is_drained && (!entry.is_leaving || self.has_shards(node));
        self.is_formed && self.nodes.get(node).is_some_and(serves)
    }

    fn has_shards(&self, node: &str) -> bool {
        Group::shards().any(|group| self.replica(group, node).is_some())
    }

    fn entry(&mut self, node: &str) -> Result<&mut NodeEntry, String> {
        let names = self.nodes.keys().map(|name| &**name).collect::<Vec<_>>().join(", ");
        self.nodes.get_mut(node).ok_or_else(|| format!("{node:?} is not one of the nodes {names}"))
    }

    /// Returns the changed map, or why the change is refused. Repeating a change has no further
    /// effect.
    pub fn with_change(&self, change: &MembershipChange) -> Result<Self, String> {
        let mut cluster_map = self.clone();
        cluster_map.apply_change(change)?;
        cluster_map.conclude();
        assert!(cluster_map.next_replica >= self.next_replica, "no replica id is given out twice");
        assert!(
            cluster_map.version.current() >= self.version.current(),
            "the version never goes down"
        );
        Ok(cluster_map)
    }

    fn apply_change(&mut self, change: &MembershipChange) -> Result<(), String> {
        match change {
            MembershipChange::Admit { node, address } => self.admit(node, address)?,
            MembershipChange::Enter { node, folder } => {
                if self.entry(node)?.folder.replace(*folder) != Some(*folder) {
                    self.renew(node);
                }
            }
            MembershipChange::Remove(node) => {
                self.entry(node)?.is_leaving = true;
                if self.hosts().is_empty() {
                    return Err(format!("{node} has the only copy of the data"));
                }
                self.place();
            }
            MembershipChange::Drain(node, is_drained) => {
                self.entry(node)?.is_drained = *is_drained;
                let may_lead =
                    |name: &Name| self.nodes.get(name).is_some_and(|entry| !entry.is_drained);
                let stranded = self
                    .groups
                    .iter()
                    .find(|(_, placement)| !placement.wanted.keys().any(may_lead));
                if let Some((group, _)) = stranded.filter(|_| *is_drained) {
                    return Err(format!("no other node could lead {group}"));
                }
            }
            MembershipChange::Rebalance(Some(0)) => return Err("a shard needs a replica".into()),
            MembershipChange::Rebalance(replica_count) => {
                self.replica_count = replica_count.unwrap_or(self.replica_count);
                self.place();
            }
            MembershipChange::Settled(group, version) => {
                if let Some(placement) =
                    self.groups.get_mut(group).filter(|placement| placement.version == *version)
                {
                    placement.is_settled = true;
                    placement.retiring = BTreeMap::new();
                }
            }
            MembershipChange::StateVersions(node, range) => {
                self.entry(node)?;
                self.version.state(node, *range);
            }
            MembershipChange::Renew { group, node, replica } => {
                if let Some(placement) = self.groups.get_mut(group)
                    && placement.wanted.get(node) == Some(replica)
                {
                    placement.wanted.remove(node);
                    self.want(*group, node);
                }
            }
        }
        Ok(())
    }

    fn admit(&mut self, node: &Name, address: &str) -> Result<(), String> {
        let is_other =
            |(name, entry): &(&Name, &NodeEntry)| *name != node && entry.address == address;
        if let Some((other, _)) = self.nodes.iter().find(is_other) {
            return Err(format!("{address} is the address of {other}"));
        }
        let entry = self.nodes.entry(node.clone()).or_default();
        let was_leaving = std::mem::take(&mut entry.is_leaving);
        if std::mem::replace(&mut entry.address, address.into()) != address {
            self.edition += 1;
        }
        if was_leaving {
            self.place();
        }
        Ok(())
    }

    /// Takes the steps that were waiting for groups to settle.
    fn conclude(&mut self) {
        let emptied =
            self.nodes.iter().filter(|(name, entry)| entry.is_leaving && !self.has_shards(name));
        for node in emptied.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.retire(Group::Catalog, &node);
            if self.replica(Group::Catalog, &node).is_none() {
                self.nodes.remove(&node);
                self.edition += 1;
            }
        }
        self.version.advance(&self.nodes);
        self.is_formed |=
            self.is_complete() && self.groups.values().all(|placement| placement.is_settled);
    }

    fn is_complete(&self) -> bool {
        self.nodes.values().all(|entry| entry.folder.is_some())
    }
}
