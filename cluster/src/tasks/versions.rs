//! Keeps this node's range of versions in the cluster map, where it decides the cluster's version.

use std::sync::Arc;

use tokio::time::sleep;

use crate::catalog::{Op, calls};
use crate::cluster_map::MembershipChange;
use crate::context::{AppliedState, Context};
use crate::settings::TICK;

/// Runs for as long as the node does, because a statement of its previous process may be committed
/// late.
pub async fn run(context: Arc<Context>) {
    let node = context.name();
    let range = context.mesh.versions();
    let op = Op::Membership(MembershipChange::StateVersions(node.clone(), range));
    let is_outdated = |state: &Arc<AppliedState>| {
        let map = &state.cluster_map;
        map.nodes.contains_key(node) && map.version.stated(node) != Some(range)
    };
    let mut states = context.state.subscribe();
    while states.wait_for(is_outdated).await.is_ok() {
        if calls::propose(&context, &op).await.is_err() {
            sleep(TICK).await;
        }
    }
}
