//! Changes of membership that an operator requests, and the warnings about their effect on safety.

use std::time::Instant;

use lebre_broker::peers::{MembershipRequest, Refusal};
use lebre_engine::data::records::Name;

use super::groups::margin;
use super::node_status::StatusSnapshot;
use super::{ANSWER_TIMEOUT, status};
use crate::catalog::Op;
use crate::catalog::calls::{self, NoLeader};
use crate::cluster_map::{ClusterMap, MembershipChange, Placement};
use crate::context::Context;
use crate::settings::{RETRY, parse_peer};

pub async fn change(
    context: &Context,
    request: MembershipRequest,
) -> Result<Option<String>, Refusal> {
    let change = match request {
        MembershipRequest::Join { node, address } => {
            let (node, address) =
                parse_peer(&format!("{node}={address}")).map_err(Refusal::Invalid)?;
            MembershipChange::Admit { node, address }
        }
        MembershipRequest::Remove(node) => MembershipChange::Remove(node),
        MembershipRequest::Drain(node, is_drained) => MembershipChange::Drain(node, is_drained),
        MembershipRequest::Rebalance { replicas } => MembershipChange::Rebalance(replicas),
    };
    retry(|| calls::catch_up(context)).await?;
    let before = context.state();
    let after = with_change(&before.cluster_map, &change)?;
    let warning =
        warning(&StatusSnapshot::collect(context).await, &change, &before.cluster_map, &after);
    let op = Op::Membership(change.clone());
    retry(|| calls::propose(context, &op)).await?;
    // Another change may have been committed first and made this one invalid. Applying this one to
    // the new map then gives the same refusal.
    match with_change(&context.state().cluster_map, &change) {
        Err(refusal @ Refusal::Invalid(_)) => Err(refusal),
        _ => Ok(warning),
    }
}

/// Retries for long enough to outlast an election, which the operator's last change may have
/// caused.
async fn retry<F: Future<Output = Result<u64, NoLeader>>>(
    attempt: impl Fn() -> F,
) -> Result<(), Refusal> {
    let deadline = Instant::now() + ANSWER_TIMEOUT;
    while let Err(error) = attempt().await {
        if Instant::now() > deadline {
            return Err(Refusal::Unavailable(error.to_string()));
        }
        tokio::time::sleep(RETRY).await;
    }
    Ok(())
}

fn with_change(cluster_map: &ClusterMap, change: &MembershipChange) -> Result<ClusterMap, Refusal> {
    cluster_map.with_change(change).map_err(|why| match change {
        MembershipChange::Remove(node) | MembershipChange::Drain(node, _)
            if !cluster_map.nodes.contains_key(node) =>
        {
            Refusal::NoSuchNode(why)
        }
        _ => Refusal::Invalid(why),
    })
}

/// How many nodes can be lost once the replicas are where the cluster map wants them.
fn tolerance(snapshot: &StatusSnapshot, cluster_map: &ClusterMap) -> Option<i64> {
    let spare = |placement: &Placement| {
        let is_up = |node: &&Name| snapshot.statuses.contains_key(*node);
        margin(placement.wanted.len(), placement.wanted.keys().filter(is_up).count())
    };
    cluster_map.groups.values().map(spare).min()
}

fn warning(
    snapshot: &StatusSnapshot,
    change: &MembershipChange,
    before: &ClusterMap,
    after: &ClusterMap,
) -> Option<String> {
    if let MembershipChange::Drain(node, true) = change {
        let is_critical = status::of(snapshot).groups_that_need(node).next().is_some();
        return is_critical.then(|| {
            format!("do not stop {node} yet: without its votes some queues would have no majority")
        });
    }
    let now = tolerance(snapshot, before)?;
    let then = tolerance(snapshot, after)?;
    let is_removal = matches!(change, MembershipChange::Remove(_));
    let hosts = after.nodes.values().filter(|entry| !entry.is_leaving).count();
    if then < 0 && then < now {
        Some("this cannot be completed until the nodes that are down are back or removed".into())
    } else if then == 0 && then < now {
        Some("after this, the cluster cannot lose any node without stopping some queues".into())
    } else if then < now {
        Some(format!("after this, the cluster can lose only {then} of its nodes, and not {now}"))
    } else if hosts < after.replica_count
        && (is_removal || after.replica_count != before.replica_count)
    {
        Some(format!(
            "there are nodes for only {hosts} of each queue's {} replicas",
            after.replica_count
        ))
    } else {
        None
    }
}
