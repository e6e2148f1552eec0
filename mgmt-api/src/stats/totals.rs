//! What the queues and clients of a vhost add up to.

use std::collections::HashMap;
use std::sync::Arc;

use lebre_broker::peers::NodeReport;
use lebre_broker::{Node, QueueStats};
use lebre_engine::catalog::{Catalog, QueueEntry, Vhost, VhostId};
use lebre_engine::status::{Counters, QueueStatus, Traffic};

use super::metric::{self, Reading};

/// The state of every queue, and all traffic so far.
pub struct Census {
    pub catalog: Arc<Catalog>,
    /// Of the nodes that answer.
    pub reports: Vec<NodeReport>,
    /// Their sum.
    pub traffic: Traffic,
    pub survey: QueueStats,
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

impl Census {
    pub async fn take(node: &Arc<Node>) -> Self {
        let (survey, reports) = tokio::join!(node.queue_statuses(None), node.all_reports());
        let mut traffic = Traffic::default();
        for report in &reports {
            traffic.add(&report.traffic);
        }
        Self { catalog: node.catalog(), reports, traffic, survey }
    }

    /// How many of its queues could not be asked, and so are missing from the totals.
    pub fn queues_down(&self, vhost: &Vhost) -> usize {
        if self.survey.unanswered.is_empty() {
            return 0;
        }
        vhost.queues().filter(|it| self.survey.unanswered.contains(&it.record.key.shard)).count()
    }

    /// Those that clients can see, less some that have never been used.
    pub fn queues(&self) -> impl Iterator<Item = (&QueueEntry, &QueueStatus)> {
        self.all_queues().filter(|(queue, _)| !queue.is_hidden())
    }

    /// The hidden ones too.
    pub fn all_queues(&self) -> impl Iterator<Item = (&QueueEntry, &QueueStatus)> {
        let queues = self.survey.statuses.iter();
        queues.filter_map(|(key, status)| Some((&**self.catalog.queue(*key)?, status)))
    }

    /// Its work grows with the number of queues.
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
