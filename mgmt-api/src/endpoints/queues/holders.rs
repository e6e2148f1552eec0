//! `/api/queues/V/Q/holders`: who has a queue's unacked messages.

use std::sync::Arc;

use axum::extract::{Path, State};
use lebre_broker::Node;
use lebre_engine::status::{ConnectionStatus, UnackedStatus};

use super::existing;
use crate::endpoints::channels::Channel;
use crate::http::error::Answer;
use crate::http::scope::Scope;
use crate::json::fields::Fields;
use crate::json::listing::Listing;

/// A consumer that has unacked messages, or a channel that has them from `basic.get`.
pub struct Holder {
    channel: Channel,
    pub unacked: UnackedStatus,
}

impl Holder {
    pub fn all_of(connections: Vec<ConnectionStatus>) -> Vec<Self> {
        let mut all = Vec::new();
        for connection in connections.into_iter().map(Arc::new) {
            for channel in Channel::all_of(&connection) {
                let entries = channel.status().unacked_by_holder.iter().copied();
                all.extend(entries.map(|unacked| Self { channel: channel.clone(), unacked }));
            }
        }
        all
    }

    pub fn describe(&self, out: &mut Fields<'_>) {
        let UnackedStatus { consumer: serial, count, idle_seconds, .. } = self.unacked;
        let consumers = &self.channel.status().consumers;
        let consumer = consumers.iter().find(|consumer| Some(consumer.id.serial) == serial);
        let kind = match (serial, consumer) {
            (None, _) => "get",
            (Some(_), None) => "cancelled_consumer",
            (Some(_), Some(_)) => "consumer",
        };
        out.put("kind", kind);
        out.put("consumer_tag", consumer.map(|consumer| &consumer.tag));
        out.put("messages_unacknowledged", count);
        out.put("idle_seconds", idle_seconds);
        out.put_object("channel_details", |out| self.channel.describe_briefly(out));
    }
}

pub async fn list(
    State(node): State<Arc<Node>>,
    Path((_, name)): Path<(String, String)>,
    scope: Scope,
    listing: Listing,
) -> Answer {
    let key = existing(scope.vhost()?, &name)?.record.key;
    let connections = node.all_connections().await;
    let rows = move || {
        let all = Holder::all_of(connections).into_iter();
        all.filter(|holder| holder.unacked.queue == key).collect()
    };
    let order = &["channel_details.name", "consumer_tag"];
    listing.searching(order).answer(order, rows, Holder::describe).await
}
