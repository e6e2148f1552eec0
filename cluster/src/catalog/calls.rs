//! Calls to the catalog's leader, on whichever node it is.

use std::time::Duration;

use lebre_engine::data::records::Name;
use tokio::time::timeout;

use super::{LeaderRequest, LeaderResponse, Op, leader};
use crate::context::Context;
use crate::encoding;
use crate::health::heartbeat;
use crate::ids::Group;
use crate::net::Service;
use crate::settings::LEASE;

/// Ends a call to a leader that has lost its majority and does not know that yet.
const LEADER_TIMEOUT: Duration = LEASE;

/// What was proposed may or may not be committed.
#[derive(Debug, thiserror::Error)]
#[error("a majority of the cluster's nodes cannot be reached")]
pub struct NoLeader;

fn catalog_leader(context: &Context) -> Option<Name> {
    heartbeat::leader_of(Group::Catalog, &context.heartbeats()).cloned()
}

async fn call_node(context: &Context, node: &Name, request: &LeaderRequest) -> LeaderResponse {
    if node == context.name() {
        return leader::answer(context, node, request.clone()).await;
    }
    let answer = context.mesh.call(node, Service::Control, encoding::encode(request)).await;
    answer.ok().and_then(|bytes| encoding::decode(&bytes).ok()).unwrap_or(LeaderResponse::NoLeader)
}

/// Makes one attempt, and gives it up if the leader changes.
pub async fn call_leader(context: &Context, request: &LeaderRequest) -> LeaderResponse {
    let mut heartbeats = context.heartbeats.subscribe();
    let Some(leader) = catalog_leader(context) else { return LeaderResponse::NoLeader };
    let has_changed =
        heartbeats.wait_for(|latest| heartbeat::leader_of(Group::Catalog, latest) != Some(&leader));
    tokio::select! {
        response = call_node(context, &leader, request) => response,
        _ = has_changed => LeaderResponse::NoLeader,
    }
}

/// Returns the index in the leader's response, once this node has applied the log up to it.
pub async fn call_and_apply(context: &Context, request: &LeaderRequest) -> Result<u64, NoLeader> {
    let LeaderResponse::Index(index) = call_leader(context, request).await else {
        return Err(NoLeader);
    };
    context.applied(index).await;
    Ok(index)
}

/// Returns once this node has all that was committed before the call.
pub async fn catch_up(context: &Context) -> Result<u64, NoLeader> {
    timeout(LEADER_TIMEOUT, call_and_apply(context, &LeaderRequest::Read))
        .await
        .unwrap_or(Err(NoLeader))
}

pub async fn propose(context: &Context, op: &Op) -> Result<u64, NoLeader> {
    // Every node must learn of a new lease, because a shard's new leader waits only for the leases
    // that it knows of.
    let must_propagate = matches!(op, Op::StartLease { .. });
    let request =
        LeaderRequest::Propose(op.to_proposal(context.mesh.cluster_version()), must_propagate);
    timeout(LEADER_TIMEOUT, call_and_apply(context, &request)).await.unwrap_or(Err(NoLeader))
}
