//! How a queue is shown. What the catalog does not hold is fetched only if it is needed.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use lebre_broker::peers::Layout;
use lebre_broker::{Node, QueueStats};
use lebre_engine::catalog::{Catalog, PolicyKind, QueueEntry, QueueKind, queue_kind_name};
use lebre_engine::data::{Millis, QueueKey};
use lebre_engine::ids::SessionId;
use lebre_engine::status::{ConnectionStatus, QueueStatus};
use serde_json::Value;
use time::OffsetDateTime;

use crate::context::Context;
use crate::endpoints::connections;
use crate::endpoints::consumers::Consumer;
use crate::http::error::{Answer, ApiError};
use crate::http::offload::offload;
use crate::http::query::Query;
use crate::json::fields::Fields;
use crate::json::tables;
use crate::stats::history::{Subject, Trends};
use crate::stats::{drops, metric};

const IDLE_AFTER_MS: Millis = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    Listed,
    /// Adds the tags of the queue's exclusive and active consumers.
    Detailed,
    /// Adds all of the queue's consumers.
    Full,
}

pub struct View {
    node: Arc<Node>,
    catalog: Arc<Catalog>,
    now: Millis,
    trends: Trends,
    wants_totals: bool,
    detail: Detail,
    layout: Layout,
    statuses: QueueStats,
    owners: HashMap<SessionId, Arc<ConnectionStatus>>,
    consumers: HashMap<QueueKey, Vec<Consumer>>,
}

impl View {
    /// A request for only these fields is answered from the catalog, without asking the shards.
    pub const FROM_CATALOG: &[&str] =
        &["name", "vhost", "type", "durable", "auto_delete", "exclusive", "arguments", "policy"];

    pub fn at(self, detail: Detail) -> Self {
        Self { detail, ..self }
    }

    pub async fn with_statuses(mut self, keys: Option<&[QueueKey]>) -> Self {
        if self.trends.is_enabled() || self.wants_totals {
            self.statuses = QueueStats::of(&self.node, keys).await;
            self.layout = self.node.layout();
        }
        self
    }

    /// Fetches the connections, if any of these queues has an owner or consumers to show.
    pub async fn with_clients(mut self, queues: &[Arc<QueueEntry>]) -> Answer<Self> {
        let shows_consumers = self.trends.is_enabled()
            && queues.iter().any(|queue| match self.detail {
                Detail::Listed => is_quorum(queue) && self.status(queue).active_consumer.is_some(),
                Detail::Detailed | Detail::Full => self.status(queue).consumers > 0,
            });
        if !shows_consumers && queues.iter().all(|queue| queue.owner.is_none()) {
            return Ok(self);
        }
        let connections = self.node.all_connections().await;
        offload(move || {
            for connection in connections.into_iter().map(Arc::new) {
                for consumer in Consumer::all_of(&connection).filter(|_| shows_consumers) {
                    self.consumers.entry(consumer.status().queue).or_default().push(consumer);
                }
                self.owners.insert(connection.session, connection);
            }
            self
        })
        .await
    }

    fn status(&self, queue: &QueueEntry) -> QueueStatus {
        self.statuses.get(&queue.record.key).unwrap_or_default()
    }

    pub fn describe(&self, queue: &QueueEntry, out: &mut Fields<'_>) {
        let QueueEntry { record, applied, .. } = queue;
        out.put("name", &record.name);
        out.put_with("vhost", || self.catalog.vhost(record.vhost).map(|vhost| &vhost.record.name));
        out.put("type", queue_kind_name(record.kind));
        out.put("durable", record.durable);
        out.put("auto_delete", record.auto_delete);
        out.put("exclusive", queue.owner.is_some());
        out.put_with("arguments", || arguments(queue));
        for (name, policy) in
            [("policy", &applied.policy), ("operator_policy", &applied.operator_policy)]
        {
            if policy.is_some() || self.detail > Detail::Listed {
                out.put(name, policy);
            }
        }
        if out.wants_more_than(Self::FROM_CATALOG) {
            self.describe_state(queue, out);
        }
    }

    /// RabbitMQ has no such field, so it is left out if no policy is skipped.
    fn describe_skipped_policies(&self, queue: &QueueEntry, out: &mut Fields<'_>) {
        let Some(vhost) = self.catalog.vhost(queue.record.vhost) else { return };
        let skipped: Vec<_> = vhost.skipped_policies(queue).collect();
        if !skipped.is_empty() {
            out.put_objects("skipped_policies", skipped, |skipped, out| {
                out.put("name", &skipped.policy.name);
                out.put("operator", skipped.policy.kind == PolicyKind::Operator);
                out.put("reason", skipped.reason());
            });
        }
    }

    fn describe_state(&self, queue: &QueueEntry, out: &mut Fields<'_>) {
        let record = &queue.record;
        out.put_with("effective_policy_definition", || tables::to_json(&queue.applied.definition));
        self.describe_skipped_policies(queue, out);
        self.describe_place(queue, out);
        out.put("paused", record.is_paused);
        out.put("internal", false);
        out.put("internal_owner", false);
        if let Some(limit) = queue.settings.delivery_limit {
            out.put("delivery_limit", limit);
        }
        if let Some(owner) = queue.owner.and_then(|owner| self.owners.get(&owner)) {
            out.put_object("owner_pid_details", |out| connections::describe_briefly(owner, out));
        }
        let Some(status) = self.statuses.get(&record.key) else { return };
        let lengths = metric::queue_lengths(&status);
        if self.trends.is_enabled() {
            self.trends.put(out, &[Subject::Queue(record.key)], lengths);
            self.describe_figures(queue, &status, out);
            self.describe_consumers(queue, &status, out);
        } else if self.wants_totals {
            for (metric, count) in lengths {
                out.put(metric.names().0, count);
            }
        }
    }

    fn describe_place(&self, queue: &QueueEntry, out: &mut Fields<'_>) {
        let key = queue.record.key;
        let host = self.layout.host(&self.catalog, key.shard);
        let was_asked = self.trends.is_enabled() || self.wants_totals;
        let runs = if was_asked { self.statuses.get(&key).is_some() } else { host.is_some() };
        out.put("state", if runs { "running" } else { "down" });
        if let Some(mirror) = self.layout.placements.get(&key.shard) {
            // Tools take it for granted that a queue has a node.
            out.put("node", host.or(mirror.members.first()));
            out.put("leader", host);
            out.put("members", &mirror.members);
            out.put("online", &mirror.online);
            return;
        }
        let node = host.or(self.catalog.lease_of_shard(key.shard).map(|(_, node)| node));
        let node = node.unwrap_or(&self.node.options().node_name);
        out.put("node", node);
        if queue.record.kind != QueueKind::Classic {
            out.put("leader", node);
            out.put("members", [node]);
            out.put("online", [node]);
        }
    }

    fn describe_figures(&self, queue: &QueueEntry, status: &QueueStatus, out: &mut Fields<'_>) {
        let QueueStatus { ready, unacked, delayed, forwarding, persistent, .. } = *status;
        out.put("consumers", status.consumers);
        out.put("memory", status.memory_bytes);
        out.put("message_bytes", status.total().body_bytes);
        out.put("message_bytes_ready", ready.body_bytes);
        out.put("message_bytes_unacknowledged", unacked.body_bytes);
        out.put("messages_persistent", persistent.count);
        out.put("message_bytes_persistent", persistent.body_bytes);
        out.put("messages_dlx", forwarding.count);
        out.put("message_bytes_dlx", forwarding.body_bytes);
        out.put("messages_delayed", delayed.count);
        out.put("message_bytes_delayed", delayed.body_bytes);
        drops::describe(status.dropped, out);
        if let Some(since) = status.last_active.filter(|since| since + IDLE_AFTER_MS <= self.now) {
            out.put_with("idle_since", || timestamp(since));
        }
        let readings = metric::queue_messages(&status.counters);
        self.trends.put_message_stats(out, Subject::Queue(queue.record.key), readings);
    }

    fn describe_consumers(&self, queue: &QueueEntry, status: &QueueStatus, out: &mut Fields<'_>) {
        let consumers = self.consumers.get(&queue.record.key).map_or(&[][..], Vec::as_slice);
        let tag_of = |matches: &dyn Fn(&Consumer) -> bool| {
            consumers
                .iter()
                .find(|consumer| matches(consumer))
                .map(|consumer| &consumer.status().tag)
        };
        if self.detail >= Detail::Detailed {
            out.put_with("exclusive_consumer_tag", || {
                tag_of(&|consumer| consumer.status().exclusive)
            });
        }
        if self.detail >= Detail::Detailed || is_quorum(queue) {
            out.put_with("single_active_consumer_tag", || {
                tag_of(&|consumer| consumer.is_active_on(status))
            });
        }
        if self.detail == Detail::Full {
            out.put_objects("consumer_details", consumers, |consumer, out| {
                consumer.describe(queue, status, out);
            });
            // RabbitMQ too fills these in only at `rates_mode = detailed`.
            out.put("incoming", [(); 0]);
            out.put("deliveries", [(); 0]);
        }
    }
}

fn is_quorum(queue: &QueueEntry) -> bool {
    queue.record.kind == QueueKind::Quorum
}

/// Returns the declared arguments and the queue's type, which RabbitMQ always shows among them.
pub fn arguments(queue: &QueueEntry) -> Value {
    let mut arguments = tables::to_json(&queue.record.arguments);
    arguments["x-queue-type"] = queue_kind_name(queue.record.kind).into();
    arguments
}

fn timestamp(time: Millis) -> Option<String> {
    let time = OffsetDateTime::from_unix_timestamp_nanos(i128::from(time) * 1_000_000).ok()?;
    let (hour, minute, second, milli) = time.to_hms_milli();
    Some(format!("{}T{hour:02}:{minute:02}:{second:02}.{milli:03}+00:00", time.date()))
}

impl FromRequestParts<Context> for View {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, context: &Context) -> Answer<Self> {
        let query = Query::parse(parts.uri.query().unwrap_or_default());
        Ok(Self {
            node: context.node.clone(),
            catalog: context.node.catalog(),
            now: context.node.wall_time(),
            trends: Trends::new(context.history.clone(), &query)?,
            wants_totals: query.flag("enable_queue_totals"),
            detail: Detail::Listed,
            layout: context.node.layout(),
            statuses: QueueStats::default(),
            owners: HashMap::new(),
            consumers: HashMap::new(),
        })
    }
}
