//! How the cluster stands as this node sees it, and this node's part in it.

use lebre_broker::peers::{ClusterStatus, GroupStatus};

use super::exposition::{Exposition, Labels, labels};

fn count(number: usize) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

pub fn describe(status: &ClusterStatus, out: &mut Exposition) {
    let own = status.member(&status.node);
    let reachable = status.nodes.iter().filter(|node| node.is_reachable).count();
    let leaderless = status.groups.iter().filter(|group| group.leader.is_none()).count();
    for (name, help, value) in [
        ("in_service", "1 while this node serves clients", status.is_in_service.into()),
        ("settled", "1 while every group has its replicas, caught up", status.is_settled.into()),
        (
            "tolerated_losses",
            "How many more nodes can be lost; negative if a group has no majority",
            status.tolerates_losses.unwrap_or(-1),
        ),
        ("nodes", "Members of the cluster", count(status.nodes.len())),
        ("nodes_reachable", "Members that answer, and this one", count(reachable)),
        ("groups_without_leader", "Groups that have no leader", count(leaderless)),
        ("leaders", "Shards that this node leads", count(own.map_or(0, |member| member.leaders))),
        ("replicas", "Shards that this node has", count(own.map_or(0, |member| member.replicas))),
    ] {
        out.cluster_gauge(name, help, [(Labels::new(), value)]);
    }
    let of_group = |group: &GroupStatus, value: u64| {
        (labels([("group", &group.name)]), i64::try_from(value).unwrap_or(i64::MAX))
    };
    let terms = status.groups.iter().map(|group| of_group(group, group.term));
    out.cluster_gauge("term", "Rises with each election or hand-over", terms);
    let lags = status.groups.iter().filter_map(|group| {
        let replica = group
            .replicas
            .iter()
            .find(|replica| replica.node == status.node && replica.is_reachable)?;
        Some(of_group(group, replica.lag?))
    });
    out.cluster_gauge("lag_entries", "Committed entries that this node's replica lacks", lags);
}
