//! Serves clients under one lease after another, each for as long as it is renewed.

use std::sync::Arc;
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lebre_engine::ids::LeaseId;
use lebre_engine::seams::ShardInput;
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::clocks;
use crate::catalog::{LeaderRequest, LeaderResponse, Op, calls};
use crate::cluster_map::MembershipChange;
use crate::context::Context;
use crate::settings::{LEASE, RENEWAL_INTERVAL, RETRY, TICK};

pub async fn run(context: Arc<Context>) {
    // As in RabbitMQ, a restart ends a drain.
    while undrain(&context).await.is_none() {
        sleep(TICK).await;
    }
    while !context.member.node().is_stopping() {
        match start(&context).await {
            Some(lease_id) => serve(&context, lease_id).await,
            None => sleep(TICK).await,
        }
    }
}

async fn undrain(context: &Context) -> Option<()> {
    calls::catch_up(context).await.ok()?;
    if context.state().cluster_map.nodes.get(context.name())?.is_drained {
        calls::propose(
            context,
            &Op::Membership(MembershipChange::Drain(context.name().clone(), false)),
        )
        .await
        .ok()?;
    }
    Some(())
}

async fn start(context: &Context) -> Option<LeaseId> {
    let node = context.name();
    let folder = context.folder()?;
    let latest = || Some(context.state().cluster_map.nodes.get(node)?.lease_id);
    let may_serve = || context.state().cluster_map.may_serve(node).then_some(());
    may_serve()?;
    calls::catch_up(context).await.ok()?;
    // Nothing is stamped before the node has the cluster's time.
    clocks::compare(context).await;
    let after = may_serve().and(latest())?;
    calls::propose(context, &Op::StartLease { node: node.clone(), folder, after }).await.ok()?;
    latest().filter(|lease_id| *lease_id != after)
}

async fn serve(context: &Context, lease_id: LeaseId) {
    for shard in lease_id.shards() {
        let store = context.disk.store().clone();
        let mailbox = context.router.open_mailbox(shard);
        let member = context.member.clone();
        context.tasks.spawn(member.host((lease_id, shard), store, mailbox, context.stop.clone()));
        if !context.catalog().is_live(lease_id) {
            context.router.tell(shard, ShardInput::LeaseEnded(lease_id));
        }
    }
    let Ok(Some(until)) = timeout(LEASE, renew(context, lease_id)).await else { return };
    let ended = CancellationToken::new();
    context.member.begin_service(lease_id, until, ended.clone());
    context.service.send_replace(Some((lease_id, ended.clone())));
    context.heartbeat_changed.notify_one();
    tracing::info!("in service");

    let is_drained_or_removed = tokio::select! {
        () = keep_lease(context, lease_id, until) => false,
        () = ended.cancelled() => false,
        () = drained_or_removed(context) => true,
    };
    ended.cancel();
    context.service.send_replace(None);
    context.member.wake_connections();
    context.heartbeat_changed.notify_one();
    if is_drained_or_removed {
        tracing::info!("out of service: this node is drained or removed");
        let _ = calls::propose(context, &Op::EndLease(lease_id)).await;
    } else if !context.member.node().is_stopping() {
        tracing::warn!("out of service: this node has lost touch with a majority of the cluster");
    }
}

/// Renews the lease until that fails. A lease runs from when it was requested, so renewals overlap:
/// if each waited for the last, two slow ones would have to fit into one lease.
async fn keep_lease(context: &Context, lease_id: LeaseId, mut until: Instant) {
    let mut renewals = FuturesUnordered::new();
    let mut due = Instant::now() + RENEWAL_INTERVAL;
    loop {
        tokio::select! {
            biased;
            Some(renewed) = renewals.next() => {
                let Some(later) = renewed else { return };
                until = until.max(later);
                context.member.extend_service(until);
            }
            () = sleep_until(until.into()) => return,
            () = sleep_until(due.into()) => {
                renewals.push(renew(context, lease_id));
                due = Instant::now() + RENEWAL_INTERVAL;
            }
        }
    }
}

/// Returns when the renewed lease ends, or `None` if the renewal is refused. A node that cannot
/// apply the catalog's log gets no renewal, so that commands do not wait for it for ever. A node
/// that is busy with a heavy entry is only slow, and gets one.
async fn renew(context: &Context, lease_id: LeaseId) -> Option<Instant> {
    loop {
        let asked_at = Instant::now();
        match calls::call_leader(context, &LeaderRequest::Renew(lease_id)).await {
            LeaderResponse::Index(index) => {
                let mut is_applying_heavy_entry = context.is_applying_heavy_entry.subscribe();
                tokio::select! {
                    () = context.applied(index) => {}
                    _ = is_applying_heavy_entry.wait_for(|is_applying| *is_applying) => {}
                }
                return Some(asked_at + LEASE);
            }
            LeaderResponse::Refused => return None,
            LeaderResponse::NoLeader | LeaderResponse::Replica(_) => sleep(RETRY).await,
        }
    }
}

/// Returns once the cluster map no longer lets this node serve, and the node has handed over.
async fn drained_or_removed(context: &Context) {
    let is_over =
        |state: &Arc<crate::context::AppliedState>| !state.cluster_map.may_serve(context.name());
    let _ = context.state.subscribe().wait_for(is_over).await;
    super::monitor::handed_over(context).await;
}
