//! The catalog's leader: it commits for the others, and grants and ends their leases.

use std::sync::Arc;
use std::time::Instant;

use lebre_engine::data::records::Name;
use lebre_engine::ids::LeaseId;
use openraft::ReadPolicy;
use openraft::vote::RaftLeaderId as _;

use super::{LeaderRequest, LeaderResponse, Op};
use crate::cluster_map::MembershipChange;
use crate::context::{Context, commit_as};
use crate::encoding;
use crate::ids::{Group, Proposal};
use crate::net::Service;
use crate::settings::{RETRY, TICK};
use crate::storage::Raft;

pub async fn answer(context: &Context, from: &Name, request: LeaderRequest) -> LeaderResponse {
    let response = match (request, context.rafts.get(Group::Catalog)) {
        (LeaderRequest::Await(index), _) => {
            context.applied(index).await;
            Some(LeaderResponse::Index(index))
        }
        (_, None) => None,
        (LeaderRequest::Propose(op, must_propagate), Some(raft)) => {
            commit(context, &raft, op, must_propagate).await.map(LeaderResponse::Index)
        }
        (LeaderRequest::Read, Some(raft)) => read(&raft).await.map(LeaderResponse::Index),
        (LeaderRequest::Renew(lease_id), Some(raft)) => grant(context, &raft, lease_id).await,
        (LeaderRequest::Enter { folder }, Some(raft)) => admit(context, &raft, from, folder).await,
    };
    response.unwrap_or(LeaderResponse::NoLeader)
}

async fn commit(context: &Context, raft: &Raft, op: Proposal, must_propagate: bool) -> Option<u64> {
    let index = raft.client_write(op).await.ok()?.log_id.index;
    if must_propagate {
        let catalog = context.catalog();
        let holders = catalog
            .leases()
            .map(|(lease_id, node)| wait_until_applied(context, lease_id, node, index));
        futures_util::future::join_all(holders).await;
    }
    Some(index)
}

/// Returns once the node has applied `index`, or its lease has ended.
async fn wait_until_applied(context: &Context, lease_id: LeaseId, node: &Name, index: u64) {
    let request = encoding::encode(&LeaderRequest::Await(index));
    let applied = async {
        while node != context.name()
            && context.mesh.call(node, Service::Control, request.clone()).await.is_err()
        {
            tokio::time::sleep(RETRY).await;
        }
    };
    tokio::select! {
        () = applied => {}
        () = context.ended(lease_id) => {}
    }
}

async fn grant(context: &Context, raft: &Raft, lease_id: LeaseId) -> Option<LeaderResponse> {
    let read = raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
    let term = read.read_log_id().committed_leader_id().term;
    let index = read.read_log_id().index();
    // A lease that is being ended in this term is in the lease table, or its node has stopped
    // renewing it. So only the entries of earlier terms must be applied first, and a large import
    // delays no renewal.
    if read.applied().is_none_or(|applied| applied.leader_id.term != term) {
        read.await_ready(raft).await.ok()?;
    }
    let mut lease_table = context.lease_table.lock();
    let is_granted = context.catalog().is_live(lease_id)
        && lease_table.of_term(term)?.renew(lease_id, Instant::now());
    Some(if is_granted { LeaderResponse::Index(index) } else { LeaderResponse::Refused })
}

async fn admit(context: &Context, raft: &Raft, node: &Name, folder: u64) -> Option<LeaderResponse> {
    read(raft).await?;
    if context.state().cluster_map.nodes.get(node).is_some_and(|entry| entry.folder != Some(folder))
    {
        let enter = Op::Membership(MembershipChange::Enter { node: node.clone(), folder });
        commit(context, raft, enter.to_proposal(context.mesh.cluster_version()), false).await?;
    }
    let cluster_map = &context.state().cluster_map;
    let is_own = cluster_map.nodes.get(node).is_some_and(|entry| entry.folder == Some(folder));
    let replica = cluster_map.replica(Group::Catalog, node).filter(|_| is_own);
    Some(replica.map_or(LeaderResponse::Refused, LeaderResponse::Replica))
}

/// Confirms the leadership with a majority, and returns an index that this leader has applied.
async fn read(raft: &Raft) -> Option<u64> {
    Some(raft.ensure_linearizable(ReadPolicy::ReadIndex).await.ok()?.index())
}

/// Ends the leases that are not renewed.
pub async fn end_lapsed_leases(context: Arc<Context>, raft: Raft) {
    loop {
        tokio::time::sleep(TICK).await;
        let Ok(leader) = raft.as_leader() else { continue };
        let catalog = context.catalog();
        let live = catalog.leases().map(|(lease_id, _)| lease_id).collect();
        let lapsed = {
            let mut lease_table = context.lease_table.lock();
            lease_table
                .of_term(leader.leader_id().term)
                .map(|leases| leases.lapsed(&live, Instant::now()))
        };
        for lease_id in lapsed.into_iter().flatten() {
            let end = Op::EndLease(lease_id).to_proposal(context.mesh.cluster_version());
            if commit_as(&raft, leader.leader_id().to_committed(), end).await.is_some() {
                let node = catalog.node_of(lease_id).map(|name| &**name);
                tracing::warn!(node, "a node's lease has ended; what its clients held is requeued");
            }
        }
    }
}
