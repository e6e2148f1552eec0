//! `/api/consumers`

use std::collections::HashSet;
use std::sync::Arc;

use axum::extract::State;
use lebre_broker::{Node, QueueStats};
use lebre_engine::catalog::{Catalog, QueueEntry};
use lebre_engine::status::{ConnectionStatus, ConsumerStatus, QueueStatus};

use super::channels::Channel;
use crate::http::error::Answer;
use crate::http::offload::offload;
use crate::http::scope::Scope;
use crate::json::fields::Fields;
use crate::json::listing::{Listing, Order};
use crate::json::tables;

const ORDER: Order = &["queue.vhost", "queue.name", "channel_details.name", "consumer_tag"];

pub struct Consumer {
    channel: Channel,
    index: usize,
}

impl Consumer {
    pub fn all_of(connection: &Arc<ConnectionStatus>) -> impl Iterator<Item = Self> {
        Channel::all_of(connection).flat_map(Self::all_on)
    }

    pub fn all_on(channel: Channel) -> impl Iterator<Item = Self> {
        let indexes = 0..channel.status().consumers.len();
        indexes.map(move |index| Self { channel: channel.clone(), index })
    }

    pub fn status(&self) -> &ConsumerStatus {
        &self.channel.status().consumers[self.index]
    }

    /// Whether this is the queue's single active consumer.
    pub fn is_active_on(&self, queue: &QueueStatus) -> bool {
        queue.active_consumer == Some((self.channel.connection.session, self.status().id))
    }

    pub fn describe(&self, queue: &QueueEntry, status: &QueueStatus, out: &mut Fields<'_>) {
        let consumer = self.status();
        let activity = match queue.settings.single_active {
            None => "up",
            Some(_) if self.is_active_on(status) => "single_active",
            Some(_) => "waiting",
        };
        out.put("consumer_tag", &consumer.tag);
        out.put("active", activity != "waiting");
        out.put("activity_status", activity);
        out.put("ack_required", !consumer.no_ack);
        out.put("exclusive", consumer.exclusive);
        out.put("prefetch_count", consumer.prefetch);
        out.put("consumer_timeout", consumer.timeout_ms.unwrap_or(0));
        out.put_with("arguments", || tables::to_json(&consumer.arguments));
        out.put_object("queue", |out| {
            out.put("name", &queue.record.name);
            out.put("vhost", &self.channel.connection.vhost);
        });
        out.put_object("channel_details", |out| self.channel.describe_briefly(out));
    }
}

/// Consumers, with their queues.
pub struct ConsumerRows {
    pub consumers: Vec<(Consumer, Arc<QueueEntry>)>,
    /// The statuses of those queues that have a single active consumer.
    pub statuses: QueueStats,
}

impl ConsumerRows {
    pub async fn gather(
        node: &Arc<Node>,
        catalog: Arc<Catalog>,
        consumers: impl FnOnce() -> Vec<Consumer> + Send + 'static,
    ) -> Answer<Self> {
        let (consumers, keys) = offload(move || {
            let with_queue = |consumer: Consumer| {
                let queue = catalog.queue(consumer.status().queue)?.clone();
                Some((consumer, queue))
            };
            let consumers: Vec<_> = consumers().into_iter().filter_map(with_queue).collect();
            let queues =
                consumers.iter().filter(|(_, queue)| queue.settings.single_active.is_some());
            let keys: HashSet<_> = queues.map(|(_, queue)| queue.record.key).collect();
            (consumers, Vec::from_iter(keys))
        })
        .await?;
        Ok(Self { consumers, statuses: QueueStats::of(node, Some(&keys)).await })
    }
}

pub fn describe(
    statuses: &QueueStats,
    (consumer, queue): &(Consumer, Arc<QueueEntry>),
    out: &mut Fields<'_>,
) {
    let status = statuses.get(&queue.record.key).unwrap_or_default();
    consumer.describe(queue, &status, out);
}

pub async fn list(State(node): State<Arc<Node>>, scope: Scope, listing: Listing) -> Answer {
    let connections = node.all_connections().await;
    let ConsumerRows { consumers, statuses } =
        ConsumerRows::gather(&node, node.catalog(), move || {
            let vhosts: HashSet<_> = scope.vhosts().map(|vhost| &vhost.record.name).collect();
            let connections =
                connections.into_iter().filter(|connection| vhosts.contains(&connection.vhost));
            let connections: Vec<_> = connections.map(Arc::new).collect();
            connections.iter().flat_map(Consumer::all_of).collect()
        })
        .await?;
    let describe = move |row: &_, out: &mut Fields<'_>| describe(&statuses, row, out);
    listing
        .unpaged()
        .searching(&["consumer_tag", "queue.name"])
        .answer(ORDER, || consumers, describe)
        .await
}
