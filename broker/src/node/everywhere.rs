//! Asking all nodes at once. A single node is a cluster of one here.

use std::sync::{Arc, Weak};

use super::Node;
use crate::peers::{ClusterStatus, Layout, Peers, Presence};

impl Node {
    /// To be called once, by the cluster that this node is a member of.
    pub fn set_peers(&self, peers: Weak<dyn Peers>) {
        let _ = self.peers.set(peers);
    }

    pub fn peers(&self) -> Option<Arc<dyn Peers>> {
        self.peers.get()?.upgrade()
    }

    pub fn is_clustered(&self) -> bool {
        self.peers.get().is_some()
    }

    /// Why the node is out of service, if it is.
    pub fn hindrance(&self) -> Option<String> {
        (!self.is_in_service()).then(|| match self.peers() {
            Some(peers) if !self.is_stopping() => peers.hindrance(),
            _ => "this node is stopping".into(),
        })
    }

    pub fn layout(&self) -> Layout {
        self.peers().map_or_else(
            || {
                let own = Presence { is_heard: true, ..Presence::default() };
                let nodes = [(self.options().node_name.clone(), own)].into();
                Layout { nodes, ..Layout::default() }
            },
            |peers| peers.layout(),
        )
    }

    pub async fn cluster_status(&self) -> ClusterStatus {
        match self.peers() {
            Some(peers) => peers.status().await,
            None => ClusterStatus::of_single_node(&self.options().node_name, self.is_in_service()),
        }
    }
}
