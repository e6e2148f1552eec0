//! Places the shards' replicas evenly on the nodes, with few moves.

use lebre_engine::data::records::Name;

use super::{ClusterMap, Placement};
use crate::ids::Group;

impl Placement {
    fn unsettle(&mut self) {
        self.version += 1;
        self.is_settled = false;
    }
}

impl ClusterMap {
    /// The nodes that can be given replicas.
    pub(super) fn hosts(&self) -> Vec<Name> {
        let hosts =
            self.nodes.iter().filter(|(_, entry)| entry.folder.is_some() && !entry.is_leaving);
        hosts.map(|(name, _)| name.clone()).collect()
    }

    fn wants(&self, group: Group, node: &str) -> bool {
        self.groups.get(&group).is_some_and(|placement| placement.wanted.contains_key(node))
    }

    fn load(&self, node: &str) -> usize {
        Group::shards().filter(|group| self.wants(*group, node)).count()
    }

    pub(super) fn want(&mut self, group: Group, node: &Name) {
        let placement = self.groups.entry(group).or_default();
        if !placement.wanted.contains_key(node) {
            // A retiring replica has not been dropped yet, so it has forgotten no vote and can keep
            // its id.
            let id = placement.retiring.remove(node).unwrap_or_else(|| {
                self.next_replica += 1;
                self.next_replica - 1
            });
            placement.wanted.insert(node.clone(), id);
            placement.unsettle();
        }
    }

    pub(super) fn retire(&mut self, group: Group, node: &str) {
        let placement = self.groups.entry(group).or_default();
        if let Some((node, id)) = placement.wanted.remove_entry(node) {
            placement.retiring.insert(node, id);
            placement.unsettle();
        }
    }

    /// Gives a node with a new data folder new replicas, in the groups that it was in.
    pub(super) fn renew(&mut self, node: &Name) {
        for group in Group::all() {
            let placement = self.groups.entry(group).or_default();
            placement.retiring.remove(node);
            if placement.wanted.remove(node).is_some() || group == Group::Catalog {
                self.want(group, node);
            }
        }
        self.place();
    }

    pub(super) fn place(&mut self) {
        let hosts = self.hosts();
        for node in &hosts {
            self.want(Group::Catalog, node);
        }
        // While some founding nodes are missing, replicas that were placed now would have to move
        // again.
        if hosts.is_empty() || !(self.is_formed || self.is_complete()) {
            return;
        }
        for group in Group::shards() {
            self.fill(group, &hosts);
        }
        while let Some(least) = hosts.iter().min_by_key(|node| self.load(node))
            && let Some(most) = hosts.iter().max_by_key(|node| self.load(node))
            && self.load(most) > self.load(least) + 1
            && let Some(group) =
                Group::shards().find(|group| self.wants(*group, most) && !self.wants(*group, least))
        {
            self.retire(group, most);
            self.want(group, least);
        }
    }

    /// Gives a shard as many replicas as it should have, all of them on hosts.
    fn fill(&mut self, group: Group, hosts: &[Name]) {
        let others = self.nodes.keys().filter(|node| !hosts.contains(node));
        for node in others.cloned().collect::<Vec<_>>() {
            self.retire(group, &node);
        }
        let (mut with, mut without): (Vec<_>, Vec<_>) =
            hosts.iter().partition(|node| self.wants(group, node));
        with.sort_by_key(|node| self.load(node));
        without.sort_by_key(|node| self.load(node));
        for node in without.into_iter().take(self.replica_count.saturating_sub(with.len())) {
            self.want(group, node);
        }
        for node in with.into_iter().skip(self.replica_count) {
            self.retire(group, node);
        }
    }
}
