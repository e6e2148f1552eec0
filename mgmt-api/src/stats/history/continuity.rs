//! Keeps a cluster's sums from jumping when a node or a shard drops out of them, or comes back.

use std::collections::BTreeSet;

use lebre_broker::QueueStats;
use lebre_broker::peers::NodeReport;
use lebre_engine::catalog::Name;
use lebre_engine::status::Traffic;

use crate::stats::totals::ClusterStats;

/// Remembers the last round of samples, to compare the next with.
#[derive(Default)]
pub struct Continuity(Option<Round>);

struct Round {
    reports: Vec<NodeReport>,
    traffic: Traffic,
    queues: QueueStats,
}

/// The nodes and shards that answered in this round and not in the last. Their figures must not be
/// taken to have risen from zero.
#[derive(Default)]
pub struct Newcomers {
    pub nodes: BTreeSet<Name>,
    pub shards: BTreeSet<u16>,
}

impl Continuity {
    /// Replaces the traffic in `stats` by the last round's plus what each node has counted since. A
    /// shard that has not answered keeps its last figures in the totals.
    pub fn join(&mut self, stats: &mut ClusterStats) -> Newcomers {
        let mut newcomers = Newcomers::default();
        if let Some(Round { reports, mut traffic, queues }) = self.0.take() {
            for now in &stats.reports {
                let is_same = |report: &&NodeReport| {
                    report.name == now.name && report.started_at == now.started_at
                };
                match reports.iter().find(is_same) {
                    Some(before) => traffic.add_increase(&before.traffic, &now.traffic),
                    None => _ = newcomers.nodes.insert(now.name.clone()),
                }
            }
            stats.catalog.prune_traffic(&mut traffic);
            stats.traffic = traffic;
            let QueueStats { statuses, unanswered } = &mut stats.queues;
            let kept = queues.statuses.into_iter();
            statuses.extend(kept.filter(|(key, _)| unanswered.contains(&key.shard)));
            newcomers.shards = &queues.unanswered - unanswered;
        }
        let ClusterStats { reports, traffic, queues, .. } = stats;
        let reports = reports.clone();
        let traffic = traffic.clone();
        let queues = queues.clone();
        self.0 = Some(Round { reports, traffic, queues });
        newcomers
    }
}
