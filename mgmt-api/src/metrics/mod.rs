//! `/metrics`: Prometheus's metrics, under RabbitMQ's names. They are this node's alone, so a
//! queue is counted only where it is led.

mod cluster;
mod columns;
mod drops;
mod exposition;
mod node;

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use lebre_broker::QueueStats;
use lebre_broker::peers::ClusterStatus;
use lebre_engine::catalog::{Catalog, QueueEntry, Vhost, queue_kind_name};
use lebre_engine::status::{ConnectionStatus, QueueStatus, Traffic};
use tokio::sync::Semaphore;

use self::columns::Column;
use self::exposition::{Exposition, Labels, labels};
use crate::context::Context;
use crate::http::error::Answer;
use crate::http::offload::offload;
use crate::http::query::Query;

enum Endpoint {
    Aggregated,
    PerObject,
    /// Only the families, and any vhosts, that the query names.
    Detailed(Query),
}

struct Scrape {
    context: Context,
    endpoint: Endpoint,
    catalog: Arc<Catalog>,
    /// The shards that run on this node and have answered.
    shards: BTreeSet<u16>,
    queues: QueueStats,
    cluster: Option<ClusterStatus>,
    connections: Vec<ConnectionStatus>,
    traffic: Traffic,
}

pub async fn standard(State(context): State<Context>) -> Answer {
    let is_per_object = context.settings.per_object_metrics;
    scrape(context, if is_per_object { Endpoint::PerObject } else { Endpoint::Aggregated }).await
}

pub async fn per_object(State(context): State<Context>) -> Answer {
    scrape(context, Endpoint::PerObject).await
}

pub async fn detailed(State(context): State<Context>, query: Query) -> Answer {
    scrape(context, Endpoint::Detailed(query)).await
}

async fn scrape(context: Context, endpoint: Endpoint) -> Answer {
    // Scrapes run one at a time, because they need no login, and each takes work and memory for
    // every object.
    static PERMIT: Semaphore = Semaphore::const_new(1);
    let permit = PERMIT.acquire().await;
    let node = context.node.clone();
    let layout = node.layout();
    let catalog = node.catalog();
    let is_here = |shard: &u16| layout.host(&catalog, *shard) == Some(&node.options().node_name);
    let shards = catalog.shards().filter(is_here).collect();
    let cluster = async { Some(node.peers()?.status().await) };
    let (queues, connections, traffic, cluster) = tokio::join!(
        QueueStats::of_shards(&node, &shards),
        node.connections(),
        node.traffic(),
        cluster
    );
    let shards = &shards - &queues.unanswered;
    let readings = Scrape {
        context,
        endpoint,
        catalog: node.catalog(),
        shards,
        queues,
        cluster,
        connections,
        traffic,
    };
    let text = offload(move || {
        let _held = permit;
        readings.render()
    })
    .await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

fn exchange_labels([vhost, name]: [&str; 2]) -> Labels {
    labels([("vhost", vhost), ("exchange", name)])
}

impl Scrape {
    fn render(&self) -> String {
        let mut out = Exposition::default();
        let name = match self.endpoint {
            Endpoint::Aggregated => "aggregated",
            Endpoint::PerObject => "per-object",
            Endpoint::Detailed(_) => "detailed",
        };
        node::identity(&self.context.node, name, &mut out);
        if !matches!(self.endpoint, Endpoint::Detailed(_)) {
            node::resources(&self.context.node, &mut out);
            let queue_count =
                self.catalog.vhosts().flat_map(|vhost| self.own_queues(vhost)).count();
            node::objects(&self.connections, queue_count, &self.traffic.churn, &mut out);
            node::logins(&self.traffic.churn, &mut out);
            node::messages(&self.traffic, &mut out);
            drops::of_node(&self.traffic, &mut out);
            if let Some(status) = &self.cluster {
                cluster::describe(status, &mut out);
            }
        }
        self.queues(&mut out);
        self.exchanges(&mut out);
        self.messages_of_exchanges(&mut out);
        self.clients(&mut out);
        out.0
    }

    fn shows_vhost(&self, name: &str) -> bool {
        let Endpoint::Detailed(query) = &self.endpoint else { return true };
        query.text("vhost").is_none() || query.has("vhost", name)
    }

    fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.catalog.vhosts().filter(|vhost| self.shows_vhost(&vhost.record.name))
    }

    fn own_queues<'a>(&self, vhost: &'a Vhost) -> impl Iterator<Item = &'a Arc<QueueEntry>> {
        vhost.queues().filter(|queue| self.shards.contains(&queue.record.key.shard))
    }

    /// Writes each column: as a sum over the rows, or with a sample for each row.
    fn table<K: Copy, T>(
        &self,
        columns: &[Column<T>],
        rows: &[(K, &T)],
        label: impl Fn(K) -> Labels,
        out: &mut Exposition,
    ) {
        for Column { family, name, help, read } in columns {
            let each = rows.iter().map(|(key, row)| (label(*key), read(row)));
            match &self.endpoint {
                Endpoint::Aggregated => {
                    out.one(name, help, rows.iter().map(|(_, row)| read(row)).sum());
                }
                Endpoint::PerObject => out.family(name, help, each),
                Endpoint::Detailed(query) if query.has("family", family) => {
                    out.family(&format!("detailed_{name}"), help, each);
                }
                Endpoint::Detailed(_) => {}
            }
        }
    }

    fn queues(&self, out: &mut Exposition) {
        let unused = QueueStatus::default();
        let queues = self.vhosts().flat_map(|vhost| {
            self.own_queues(vhost).map(move |queue| (&*vhost.record.name, &queue.record))
        });
        let rows: Vec<_> = queues
            .map(|row| (row, self.queues.statuses.get(&row.1.key).unwrap_or(&unused)))
            .collect();
        self.table(
            columns::QUEUE,
            &rows,
            |(vhost, queue)| labels([("vhost", vhost), ("queue", &queue.name)]),
            out,
        );
        let dropped =
            rows.iter().map(|((vhost, queue), status)| (*vhost, &*queue.name, status.dropped));
        drops::of_objects(&self.endpoint, drops::QUEUE, dropped, out);
        let name = match &self.endpoint {
            Endpoint::PerObject => "queue_info",
            Endpoint::Detailed(query) if query.has("family", "queue_coarse_metrics") => {
                "detailed_queue_info"
            }
            _ => return,
        };
        let info = rows.iter().map(|&((vhost, queue), _)| {
            let kind = format!("rabbit_{}_queue", queue_kind_name(queue.kind));
            (
                labels([
                    ("vhost", vhost),
                    ("queue", &queue.name),
                    ("queue_type", &kind),
                    ("membership", "leader"),
                ]),
                1,
            )
        });
        out.family(name, "The queue and its type", info);
    }

    fn exchanges(&self, out: &mut Exposition) {
        let used = self.vhosts().filter_map(|vhost| {
            Some((&*vhost.record.name, self.traffic.vhosts.get(&vhost.record.id)?))
        });
        let rows: Vec<_> = used
            .flat_map(|(vhost, traffic)| {
                traffic.exchanges.iter().map(move |(name, counts)| ([vhost, name], counts))
            })
            .collect();
        self.table(columns::EXCHANGE, &rows, exchange_labels, out);
    }

    /// Writes what exchanges hold and have dropped. Delayed messages count on the node that leads
    /// their shard.
    fn messages_of_exchanges(&self, out: &mut Exposition) {
        let unused = QueueStatus::default();
        let mut delayed = Vec::new();
        let mut dropped = Vec::new();
        for vhost in self.vhosts() {
            let traffic = self.traffic.vhosts.get(&vhost.record.id);
            let vhost_name = &*vhost.record.name;
            let named = vhost
                .exchanges()
                .map(|exchange| (&*exchange.record.name, exchange.record.delay_queue));
            for (name, delay_queue) in named.chain([("", None)]) {
                let status = delay_queue
                    .filter(|key| self.shards.contains(&key.shard))
                    .map(|key| self.queues.statuses.get(&key).unwrap_or(&unused));
                delayed.extend(status.map(|status| ([vhost_name, name], status)));
                let traffic = traffic.and_then(|traffic| traffic.exchanges.get(name));
                dropped.push((vhost_name, name, crate::stats::drops::of_exchange(traffic, status)));
            }
        }
        self.table(columns::DELAYED_EXCHANGE, &delayed, exchange_labels, out);
        drops::of_objects(&self.endpoint, drops::EXCHANGE, dropped.into_iter(), out);
    }

    /// RabbitMQ's label is `channel` for connections too.
    fn clients(&self, out: &mut Exposition) {
        let shown =
            self.connections.iter().filter(|connection| self.shows_vhost(&connection.vhost));
        let rows: Vec<_> = shown.map(|connection| (connection, connection)).collect();
        self.table(
            columns::CONNECTION,
            &rows,
            |connection| labels([("channel", &connection.endpoints.name())]),
            out,
        );
        let rows: Vec<_> = rows
            .iter()
            .flat_map(|&(connection, _)| {
                connection.channels.iter().map(move |own| ((connection, own.number), own))
            })
            .collect();
        let label = |(connection, number): (&ConnectionStatus, u16)| {
            labels([
                ("channel", &format!("{} ({number})", connection.endpoints.name())),
                ("vhost", &connection.vhost),
            ])
        };
        self.table(columns::CHANNEL, &rows, label, out);
    }
}
