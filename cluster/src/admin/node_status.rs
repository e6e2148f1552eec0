//! What each node says of itself and its replicas, when it is asked.

use std::collections::BTreeMap;

use lebre_engine::data::records::Name;
use serde::{Deserialize, Serialize};

use super::{AdminRequest, ask_peers, members};
use crate::cluster_map::ClusterMap;
use crate::context::Context;
use crate::health::heartbeat::Heartbeat;
use crate::health::view::View;
use crate::ids::{Group, ReplicaId};
use crate::net::Peer;
use crate::raft::SnapshotCopy;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeStatus {
    pub heartbeat: Heartbeat,
    /// Why the node is out of service or not ready, if it is.
    pub unavailable_reason: Option<String>,
    /// The index of the last catalog entry that the node has applied, and the cluster map at that
    /// index.
    pub cluster_map: (u64, ClusterMap),
    pub views: BTreeMap<Group, View>,
    pub copies: Vec<SnapshotCopy>,
}

impl NodeStatus {
    pub fn of(context: &Context) -> Self {
        let state = context.state();
        let rafts = &context.rafts;
        let view = |group| Some((group, View::of(&rafts.get(group)?)));
        Self {
            heartbeat: context.heartbeats().get(context.name()).cloned().unwrap_or_default(),
            unavailable_reason: context.member.node().not_ready_reason(),
            cluster_map: (state.index, state.cluster_map.clone()),
            views: Group::all().filter_map(view).collect(),
            copies: rafts.copies(),
        }
    }
}

/// The statuses that one node has collected from the whole cluster.
#[derive(Debug, Default)]
pub struct StatusSnapshot {
    pub node: Name,
    pub is_removed: bool,
    /// The newest cluster map that any node has.
    pub cluster_map: ClusterMap,
    /// The status of this node, and of each node that answered.
    pub statuses: BTreeMap<Name, NodeStatus>,
    pub links: BTreeMap<Name, Peer>,
}

impl StatusSnapshot {
    pub async fn collect(context: &Context) -> Self {
        let answers = ask_peers(context, AdminRequest::Status).await.into_iter();
        let own = (context.name().clone(), NodeStatus::of(context));
        let statuses: BTreeMap<_, _> = answers.chain([own]).collect();
        let newest =
            statuses.values().map(|status| &status.cluster_map).max_by_key(|(index, _)| *index);
        let mut cluster_map =
            newest.map(|(_, cluster_map)| cluster_map.clone()).unwrap_or_default();
        if cluster_map.nodes.is_empty() {
            cluster_map = ClusterMap::expected(&context.settings.peers, context.settings.replicas);
        }
        let node = context.name().clone();
        let is_removed = members::is_removed(context);
        Self { node, is_removed, cluster_map, statuses, links: context.mesh.peers() }
    }

    /// Whether the node answered, and still has that very replica.
    pub fn runs(&self, node: &str, group: Group, id: ReplicaId) -> bool {
        let view = self.statuses.get(node).and_then(|status| status.views.get(&group));
        view.is_some_and(|view| view.id == id)
    }
}
