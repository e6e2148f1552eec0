//! Making room on a disk that is short, by giving up data of which other nodes have a newer copy.
//!
//! That is a folder that was set aside after damage, or a replica that is too far behind to use the
//! log and has no room for a snapshot beside its own data.

use std::sync::Arc;
use std::time::Duration;

use lebre_broker::peers::{GroupStatus, ReplicaRole};

use crate::admin;
use crate::catalog::Op;
use crate::catalog::calls;
use crate::cluster_map::MembershipChange;
use crate::context::Context;
use crate::health::view::SLACK;
use crate::ids::Group;

const INTERVAL: Duration = Duration::from_secs(1);

pub async fn run(context: Arc<Context>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        if let Err(error) = make_room(&context).await {
            tracing::warn!("cannot make room on the disk: {error}");
        }
    }
}

async fn make_room(context: &Context) -> std::io::Result<()> {
    let disk = &context.disk;
    let node = context.name();
    let shortfalls = disk.take_shortfalls();
    let resources = context.member.node().resources();
    if shortfalls.is_empty() && !resources.alarms().disk {
        return Ok(());
    }
    let set_aside = disk.set_aside_replicas().await?;
    if shortfalls.is_empty() && set_aside.is_empty() {
        return Ok(());
    }
    // The statuses are in the order of `Group::all`. A node that has no cluster map yet gets none.
    let groups = admin::cluster_status(context).await.groups;
    let safe: Vec<_> = (Group::all().zip(&groups))
        .filter_map(|(group, status)| is_held_by_others(status, node).then_some(group))
        .collect();
    if let Some(folder) = set_aside.first()
        && Group::all().eq(safe.iter().copied())
    {
        disk.delete_set_aside(folder.clone()).await?;
        let folder = folder.display();
        tracing::warn!(
            "the disk is short, so {folder} has been deleted; the other nodes have its data"
        );
        return Ok(());
    }
    for (group, lacking_bytes) in shortfalls {
        if let Some(replica) = context.state().cluster_map.replica(group, node)
            && group != Group::Catalog
            && safe.contains(&group)
            && disk.stored_bytes(group).await? >= lacking_bytes
        {
            tracing::warn!(
                "the disk is short, so this node's old data of {group} makes way for a copy"
            );
            let change = MembershipChange::Renew { group, node: node.clone(), replica };
            // If the proposal fails, the next copy is refused too, and this step is repeated.
            let _ = calls::propose(context, &Op::Membership(change)).await;
        }
    }
    Ok(())
}

/// Whether the group has a leader, and a majority of its voters keep up on other nodes. That is two
/// at least, so that no single disk is left with the only copy.
fn is_held_by_others(group: &GroupStatus, node: &str) -> bool {
    let voters = || group.replicas.iter().filter(|replica| replica.role != ReplicaRole::Learner);
    let holders = voters().filter(|replica| {
        &*replica.node != node
            && replica.is_reachable
            && replica.lag.is_some_and(|lag| lag <= SLACK)
    });
    let holders = holders.count();
    group.leader.is_some() && holders >= 2 && holders > voters().count() / 2
}
