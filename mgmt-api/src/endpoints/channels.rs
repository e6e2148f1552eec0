//! `/api/channels`

use std::sync::Arc;

use axum::extract::{Path, State};
use lebre_broker::Node;
use lebre_engine::auth::Tag;
use lebre_engine::catalog::{Catalog, QueueKind};
use lebre_engine::status::{ChannelStatus, ConnectionState, ConnectionStatus, UnackedStatus};

use super::connections;
use super::consumers::{self, Consumer, ConsumerRows};
use crate::http::access::Caller;
use crate::http::error::{Answer, ApiError};
use crate::http::offload::offload;
use crate::http::scope::Scope;
use crate::json::fields::Fields;
use crate::json::listing::{BY_NAME, Listing};
use crate::stats::history::{Subject, Trends};
use crate::stats::metric;

#[derive(Clone)]
pub struct Channel {
    pub connection: Arc<ConnectionStatus>,
    index: usize,
}

impl Channel {
    pub fn all_of(connection: &Arc<ConnectionStatus>) -> impl Iterator<Item = Self> {
        (0..connection.channels.len()).map(|index| Self { connection: connection.clone(), index })
    }

    pub fn status(&self) -> &ChannelStatus {
        &self.connection.channels[self.index]
    }

    fn name(&self) -> String {
        format!("{} ({})", self.connection.endpoints.name(), self.status().number)
    }

    fn identify(&self, out: &mut Fields<'_>) {
        out.put_with("name", || self.name());
        out.put("number", self.status().number);
        out.put("node", &self.connection.node);
        out.put("user", &self.connection.user);
    }

    pub fn describe_briefly(&self, out: &mut Fields<'_>) {
        self.identify(out);
        out.put_with("connection_name", || self.connection.endpoints.name());
        connections::describe_remote(&self.connection, out);
    }

    /// Counts the channel's unacked messages, except those of streams and of deleted queues.
    fn held_of_queues(&self, catalog: &Catalog) -> u64 {
        let is_of_queue = |unacked: &&UnackedStatus| {
            catalog.queue(unacked.queue).is_some_and(|queue| queue.record.kind != QueueKind::Stream)
        };
        self.status()
            .unacked_by_holder
            .iter()
            .filter(is_of_queue)
            .map(|unacked| unacked.count)
            .sum()
    }

    fn describe(&self, catalog: &Catalog, trends: &Trends, out: &mut Fields<'_>) {
        let connection = &*self.connection;
        let channel = self.status();
        self.identify(out);
        out.put("vhost", &connection.vhost);
        out.put("user_who_performed_action", &connection.user);
        out.put_object("connection_details", |out| connections::describe_briefly(connection, out));
        out.put(
            "state",
            if connection.state == ConnectionState::Flow { "flow" } else { "running" },
        );
        out.put("confirm", channel.confirms);
        out.put("transactional", channel.is_transactional);
        out.put("prefetch_count", channel.prefetch);
        out.put("global_prefetch_count", channel.global_prefetch);
        out.put("consumer_count", channel.consumers.len());
        out.put("messages_unacknowledged", channel.unacked);
        out.put_with("messages_held", || self.held_of_queues(catalog));
        out.put("messages_unconfirmed", channel.unconfirmed);
        out.put("messages_uncommitted", channel.uncommitted_publishes);
        out.put("acks_uncommitted", channel.uncommitted_acks);
        let subject = Subject::Channel(connection.session, channel.number);
        trends.put_message_stats(out, subject, metric::messages(&channel.counters));
    }
}

async fn answer(
    node: &Node,
    connections: Vec<ConnectionStatus>,
    listing: Listing,
    trends: Trends,
) -> Answer {
    let catalog = node.catalog();
    let rows = || {
        let connections: Vec<_> = connections.into_iter().map(Arc::new).collect();
        connections.iter().flat_map(Channel::all_of).collect()
    };
    listing
        .answer(BY_NAME, rows, move |channel: &Channel, out| {
            channel.describe(&catalog, &trends, out);
        })
        .await
}

pub async fn list(
    State(node): State<Arc<Node>>,
    caller: Caller,
    listing: Listing,
    trends: Trends,
) -> Answer {
    let connections = connections::visible(&node, &caller, None).await;
    answer(&node, connections, listing, trends).await
}

pub async fn list_in_vhost(
    State(node): State<Arc<Node>>,
    caller: Caller,
    scope: Scope,
    listing: Listing,
    trends: Trends,
) -> Answer {
    let connections = connections::visible(&node, &caller, Some(scope.vhost()?)).await;
    answer(&node, connections, listing.unpaged(), trends).await
}

pub async fn list_of_connection(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
    caller: Caller,
    listing: Listing,
    trends: Trends,
) -> Answer {
    let connection = connections::named(&node, name, &caller, Tag::Monitoring).await?;
    answer(&node, vec![connection], listing.unpaged(), trends).await
}

pub async fn show(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
    caller: Caller,
    listing: Listing,
    trends: Trends,
) -> Answer {
    let (connection, _) = name.rsplit_once(" (").ok_or(ApiError::NotFound)?;
    let connection = connections::named(&node, connection.into(), &caller, Tag::Monitoring).await?;
    let channel = Channel::all_of(&connection.into()).find(|channel| channel.name() == name);
    let channel = channel.ok_or(ApiError::NotFound)?;
    let consumers = Consumer::all_on(channel.clone());
    let rows = ConsumerRows::gather(&node, node.catalog(), || consumers.collect()).await?;
    let describe = move |out: &mut Fields<'_>| {
        channel.describe(&node.catalog(), &trends, out);
        out.put_objects("consumer_details", &rows.consumers, |row, out| {
            consumers::describe(&rows.statuses, row, out);
        });
        out.put("publishes", [(); 0]);
        out.put("deliveries", [(); 0]);
    };
    offload(move || listing.one(describe)).await
}
