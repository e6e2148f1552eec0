//! `/api/nodes`. What only an Erlang node has is left out or, if tools need it, zero or empty.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use lebre_broker::Node;
use lebre_broker::peers::{NodeReport, Presence};
use lebre_engine::catalog::Name;
use lebre_engine::status::Listener;
use lebre_engine::{Mechanism, RABBITMQ_VERSION};
use serde_json::{Map, Value, json};

use crate::context::Context;
use crate::http::error::{Answer, ApiError};
use crate::http::query::Query;
use crate::json::fields::{Columns, Fields};
use crate::json::listing::{BY_NAME, Listing};
use crate::stats::history::{Subject, Trends};
use crate::stats::metric;

const EXCHANGE_TYPES: [(&str, &str); 7] = [
    ("direct", "Routes by an equal routing key"),
    ("fanout", "Routes to every binding"),
    ("headers", "Routes by headers"),
    ("topic", "Routes by a pattern of words"),
    ("x-consistent-hash", "Routes to one binding, chosen by a hash"),
    ("x-delayed-message", "Routes after the delay in the x-delay header"),
    ("x-local-random", "Routes to one binding, chosen at random"),
];

/// The memory categories of an Erlang node. rabbitmqadmin fails if any is missing.
const ERLANG_MEMORY: &str = "allocated_unused atom binary code connection_channels \
    connection_other connection_readers connection_writers metadata_store metadata_store_ets \
    metrics mgmt_db mnesia msg_index other_ets other_proc other_system plugins queue_procs \
    quorum_ets quorum_queue_dlx_procs quorum_queue_procs reserved_unallocated \
    stream_queue_coordinator_procs stream_queue_procs stream_queue_replica_reader_procs";

pub fn is_tls(listener: &Listener) -> bool {
    listener.protocol.ends_with("/ssl") || listener.protocol.starts_with("https")
}

/// A member of the cluster, with its report if it is running.
struct Member {
    name: Name,
    presence: Presence,
    report: Option<NodeReport>,
}

impl Member {
    async fn all(node: &Node) -> Vec<Self> {
        let mut reports = node.all_reports().await;
        let member = |(name, presence): (Name, Presence)| {
            let report = reports.extract_if(.., |report| report.name == name).next();
            Self { name, presence, report }
        };
        node.layout().nodes.into_iter().map(member).collect()
    }

    async fn named(node: &Node, name: &str) -> Answer<Self> {
        Self::all(node)
            .await
            .into_iter()
            .find(|member| &*member.name == name)
            .ok_or(ApiError::NotFound)
    }

    fn running(self) -> Answer<NodeReport> {
        self.report.ok_or_else(|| ApiError::Unavailable(format!("node {} is down", self.name)))
    }
}

/// Adds the fields that a node and the overview both have.
pub fn describe_software(out: &mut Fields<'_>) {
    out.put("rabbitmq_version", RABBITMQ_VERSION);
    out.put("erlang_version", "");
    out.put("erlang_full_version", "");
    out.put("crypto_lib_version", "");
    out.put("rates_mode", "basic");
    out.put_objects("exchange_types", EXCHANGE_TYPES, |(name, description), out| {
        out.put_all(&json!({ "name": name, "description": description, "enabled": true }));
    });
}

/// Lists the listeners that serve HTTP. In the overview, each entry also names its node.
pub fn describe_contexts<'a>(
    context: &Context,
    listeners: impl Iterator<Item = (Option<&'a Name>, &'a Listener)>,
    out: &mut Fields<'_>,
) {
    let listeners = listeners.filter(|(_, listener)| listener.protocol.starts_with("http"));
    out.put_objects("contexts", listeners, |(node_name, listener), out| {
        let (description, prefix) = if listener.protocol.ends_with("/prometheus") {
            ("Prometheus metrics", "")
        } else {
            ("HTTP API", context.settings.path_prefix.trim_matches('/'))
        };
        if let Some(name) = node_name {
            out.put("node", name);
        }
        out.put("description", description);
        out.put("path", format!("/{prefix}"));
        out.put("ip", listener.address.ip());
        out.put("port", listener.address.port().to_string());
    });
}

fn describe(context: &Context, member: &Member, trends: &Trends, out: &mut Fields<'_>) {
    let Member { name, presence, report } = member;
    describe_software(out);
    out.put("name", name);
    out.put("type", "disc");
    out.put("running", report.is_some());
    let is_stopping = report.as_ref().is_some_and(|report| report.is_stopping);
    out.put("being_drained", presence.is_drained || is_stopping);
    for name in ["run_queue", "proc_total", "proc_used", "sockets_total", "sockets_used"] {
        out.put(name, 0);
    }
    for name in ["partitions", "cluster_links", "enabled_plugins", "applications"] {
        out.put(name, [(); 0]);
    }
    match report {
        Some(report) => describe_running(context, report, trends, out),
        // rabbitmqadmin lists no node at all if one of them lacks these fields.
        None => out.put_all(&json!({
            "uptime": 0, "os_pid": "0", "processors": 0, "fd_total": 0,
            "mem_limit": 0, "mem_alarm": false, "disk_free_limit": 0, "disk_free_alarm": false,
        })),
    }
}

fn describe_running(context: &Context, report: &NodeReport, trends: &Trends, out: &mut Fields<'_>) {
    let resources = report.resources;
    out.put("uptime", report.uptime_ms);
    out.put("os_pid", report.process_id.to_string());
    out.put("processors", report.processors);
    out.put("db_dir", &report.data_dir);
    out.put("fd_total", resources.max_files);
    out.put("mem_limit", resources.memory_limit);
    out.put("mem_alarm", resources.alarms().memory);
    out.put("mem_calculation_strategy", "rss");
    out.put("disk_free_limit", resources.disk_free_limit);
    out.put("disk_free_alarm", resources.alarms().disk);
    out.put_objects("auth_mechanisms", Mechanism::ALL, |mechanism, out| {
        out.put("name", mechanism.name());
        out.put("description", format!("SASL {}", mechanism.name()));
        out.put("enabled", report.mechanisms.contains(&mechanism));
    });
    describe_contexts(context, report.listeners.iter().map(|listener| (None, listener)), out);
    let churn = metric::churn(&report.traffic.churn);
    let readings = metric::resources(&resources).into_iter().chain(churn);
    trends.put(out, &[Subject::Node(report.name.clone())], readings);
}

pub async fn list(State(context): State<Context>, listing: Listing, trends: Trends) -> Answer {
    let row =
        |member: &Member| Columns::default().build(|out| describe(&context, member, &trends, out));
    let rows = Member::all(&context.node).await.iter().map(row).collect();
    listing.unpaged().of_values(BY_NAME, rows).await
}

pub async fn show(
    State(context): State<Context>,
    Path(name): Path<String>,
    query: Query,
    listing: Listing,
    trends: Trends,
) -> Answer {
    let member = Member::named(&context.node, &name).await?;
    Ok(listing.one(|out| {
        describe(&context, &member, &trends, out);
        if let Some(report) = member.report.as_ref().filter(|_| query.flag("memory")) {
            out.put("memory", memory_report(report));
        }
    }))
}

fn memory_report(report: &NodeReport) -> Map<String, Value> {
    let total = json!({ "rss": report.resources.memory_used, "allocated": 0, "erlang": 0 });
    let categories = ERLANG_MEMORY.split(' ').map(|name| (name, 0.into()));
    let fields = categories.chain([("strategy", "rss".into()), ("total", total)]);
    fields.map(|(name, value)| (name.into(), value)).collect()
}

pub async fn memory(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
) -> Answer<Json<Value>> {
    let report = Member::named(&node, &name).await?.running()?;
    Ok(Json(json!({ "memory": memory_report(&report) })))
}

pub async fn logins(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
) -> Answer<Json<Value>> {
    let churn = Member::named(&node, &name).await?.running()?.traffic.churn;
    let row = |protocol: &str, accepted: u64, refused: u64| {
        json!({
            "protocol": protocol,
            "auth_attempts": accepted + refused,
            "auth_attempts_succeeded": accepted,
            "auth_attempts_failed": refused,
        })
    };
    Ok(Json(json!([
        row("amqp091", churn.logins_accepted, churn.logins_refused),
        row("http", churn.api_logins_accepted, churn.api_logins_refused),
    ])))
}
