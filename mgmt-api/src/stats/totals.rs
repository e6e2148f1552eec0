//! What the queues and clients of a vhost add up to.

use std::collections::HashMap;
use std::sync::Arc;

use lebre_broker::peers::NodeReport;
use lebre_broker::{Node, QueueStats};
use lebre_engine::catalog::{Catalog, QueueEntry, Vhost, VhostId};
use lebre_engine::status::{Counters, QueueStatus, Traffic};

use super::metric::{self, Reading};

/// The state of every queue, and all traffic so far.
pub struct ClusterStats {
    pub catalog: Arc<Catalog>,
    /// The reports of the nodes that answered.
    pub reports: Vec<NodeReport>,
    /// The sum of the traffic in `reports`.
    pub traffic: Traffic,
    pub queues: QueueStats,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    messages: u64,
    ready: u64,
    unacked: u64,
    pub consumers: usize,
    pub counters: Counters,
    received_bytes: u64,
    sent_bytes: u64,
}

impl ClusterStats {
    pub async fn gather(node: &Arc<Node>) -> Self {
        let (queues, reports) = tokio::join!(QueueStats::of(node, None), node.all_reports());
        let mut traffic = Traffic::default();
        for report in &reports {
            traffic.add(&report.traffic);
        }
        Self { catalog: node.catalog(), reports, traffic, queues }
    }

    /// Counts the vhost's queues whose shard did not answer. They are missing from the totals.
    pub fn queues_down(&self, vhost: &Vhost) -> usize {
        if self.queues.unanswered.is_empty() {
            return 0;
        }
        vhost
            .queues()
            .filter(|queue| self.queues.unanswered.contains(&queue.record.key.shard))
            .count()
    }

    /// The queues that clients can see, except some that have never been used and so have no
    /// status.
    pub fn queues(&self) -> impl Iterator<Item = (&QueueEntry, &QueueStatus)> {
        self.all_queues().filter(|(queue, _)| !queue.is_hidden())
    }

    /// Like [`Self::queues`], with the hidden queues too.
    pub fn all_queues(&self) -> impl Iterator<Item = (&QueueEntry, &QueueStatus)> {
        let queues = self.queues.statuses.iter();
        queues.filter_map(|(key, status)| Some((&**self.catalog.queue(*key)?, status)))
    }

    /// Sums the figures of each vhost. This takes time in proportion to the number of queues.
    pub fn by_vhost(&self) -> HashMap<VhostId, Totals> {
        let mut totals = HashMap::<_, Totals>::new();
        for id in self.catalog.vhosts().map(|vhost| vhost.record.id) {
            let totals = totals.entry(id).or_default();
            if let Some(traffic) = self.traffic.vhosts.get(&id) {
                totals.counters = traffic.counters;
                totals.received_bytes = traffic.received_bytes;
                totals.sent_bytes = traffic.sent_bytes;
            }
        }
        for (queue, status) in self.queues() {
            let totals = totals.entry(queue.record.vhost).or_default();
            totals.messages += status.total().count;
            totals.ready += status.ready.count;
            totals.unacked += status.unacked.count;
            totals.consumers += status.consumers;
        }
        totals
    }
}

impl Totals {
    pub fn lengths(&self) -> [Reading; 3] {
        metric::lengths(self.messages, self.ready, self.unacked)
    }

    pub fn lengths_of_all<'a>(vhosts: impl Iterator<Item = &'a Self>) -> [Reading; 3] {
        let mut sum = Self::default();
        for vhost in vhosts {
            sum.messages += vhost.messages;
            sum.ready += vhost.ready;
            sum.unacked += vhost.unacked;
        }
        sum.lengths()
    }

    pub fn data(&self) -> [Reading; 2] {
        metric::data(self.received_bytes, self.sent_bytes)
    }
}
