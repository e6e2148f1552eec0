//! `/api/nodes`. What only an Erlang node has is left out or, if tools need it, zero or empty.

use std::num::NonZero;
use std::path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Json;
use axum::extract::{Path, State};
use lebre_broker::Mechanism;
use lebre_broker::status::{Churn, Listener};
use lebre_broker::{Node, RABBITMQ_VERSION};
use serde_json::{Map, Value, json};

use crate::error::{Answer, ApiError};
use crate::fields::{Columns, Fields};
use crate::history::{Subject, Trends, metric};
use crate::listing::{BY_NAME, Listing};
use crate::query::Query;
use crate::server::Context;

const EXCHANGE_TYPES: [(&str, &str); 7] = [
    ("direct", "Routes by an equal routing key"),
    ("fanout", "Routes to every binding"),
    ("headers", "Routes by headers"),
    ("topic", "Routes by a pattern of words"),
    ("x-consistent-hash", "Routes to one binding, chosen by a hash"),
    ("x-delayed-message", "Routes after the delay in the x-delay header"),
    ("x-local-random", "Routes to one binding, chosen at random"),
];

/// rabbitmqadmin needs every one.
const ERLANG_MEMORY: &str = "allocated_unused atom binary code connection_channels \
    connection_other connection_readers connection_writers metadata_store metadata_store_ets \
    metrics mgmt_db mnesia msg_index other_ets other_proc other_system plugins queue_procs \
    quorum_ets quorum_queue_dlx_procs quorum_queue_procs reserved_unallocated \
    stream_queue_coordinator_procs stream_queue_procs stream_queue_replica_reader_procs";

pub fn is_tls(listener: &Listener) -> bool {
    listener.protocol.ends_with("/ssl") || listener.protocol.starts_with("https")
}

pub fn check_name(node: &Node, name: &str) -> Answer<()> {
    (*node.options().node_name == *name).then_some(()).ok_or(ApiError::NotFound)
}

/// What the overview says too.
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

/// Where HTTP is served. The overview's list names the node too.
pub fn describe_contexts(context: &Context, node_name: Option<&str>, out: &mut Fields<'_>) {
    let mut listeners = context.node.listeners();
    listeners.retain(|it| it.protocol.starts_with("http"));
    out.put_objects("contexts", listeners, |listener, out| {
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

fn describe(context: &Context, churn: &Churn, trends: &Trends, out: &mut Fields<'_>) {
    let node = &context.node;
    let resources = node.resources();
    describe_software(out);
    out.put("name", &node.options().node_name);
    out.put("type", "disc");
    out.put("running", true);
    out.put("being_drained", !node.is_in_service());
    out.put("uptime", node.now().saturating_sub(node.started_at()));
    out.put("os_pid", std::process::id().to_string());
    out.put_with("processors", || std::thread::available_parallelism().map_or(1, NonZero::get));
    let folder = path::absolute(node.data_dir()).unwrap_or_else(|_| node.data_dir().to_owned());
    out.put("db_dir", folder.to_string_lossy());
    out.put("fd_total", resources.max_files);
    out.put("mem_limit", resources.memory_limit);
    out.put("mem_alarm", resources.alarms().memory);
    out.put("mem_calculation_strategy", "rss");
    out.put("disk_free_limit", resources.disk_free_limit);
    out.put("disk_free_alarm", resources.alarms().disk);
    out.put_objects("auth_mechanisms", Mechanism::ALL, |mechanism, out| {
        out.put("name", mechanism.name());
        out.put("description", format!("SASL {}", mechanism.name()));
        out.put("enabled", node.options().login.mechanisms.contains(&mechanism));
    });
    for name in ["run_queue", "proc_total", "proc_used", "sockets_total", "sockets_used"] {
        out.put(name, 0);
    }
    for name in ["partitions", "cluster_links", "enabled_plugins", "applications"] {
        out.put(name, [(); 0]);
    }
    describe_contexts(context, None, out);
    let readings = metric::resources(&resources).into_iter().chain(metric::churn(churn));
    trends.put(out, &[Subject::Node], readings);
}

pub async fn list(State(context): State<Context>, listing: Listing, trends: Trends) -> Answer {
    let churn = context.node.traffic().await.churn;
    let row = Columns::default().build(|out| describe(&context, &churn, &trends, out));
    listing.unpaged().of_values(BY_NAME, vec![row]).await
}

pub async fn show(
    State(context): State<Context>,
    Path(name): Path<String>,
    query: Query,
    listing: Listing,
    trends: Trends,
) -> Answer {
    check_name(&context.node, &name)?;
    let churn = context.node.traffic().await.churn;
    Ok(listing.one(|out| {
        describe(&context, &churn, &trends, out);
        if query.flag("memory") {
            out.put("memory", memory_report(&context.node));
        }
    }))
}

fn memory_report(node: &Node) -> Map<String, Value> {
    let total = json!({ "rss": node.resources().memory_used, "allocated": 0, "erlang": 0 });
    let categories = ERLANG_MEMORY.split(' ').map(|name| (name, 0.into()));
    let fields = categories.chain([("strategy", "rss".into()), ("total", total)]);
    fields.map(|(name, value)| (name.into(), value)).collect()
}

pub async fn memory(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
) -> Answer<Json<Value>> {
    check_name(&node, &name)?;
    Ok(Json(json!({ "memory": memory_report(&node) })))
}

pub async fn logins(
    State(context): State<Context>,
    Path(name): Path<String>,
) -> Answer<Json<Value>> {
    let Context { node, logins, .. } = context;
    check_name(&node, &name)?;
    let churn = node.traffic().await.churn;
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
        row(
            "http",
            logins.accepted.load(Ordering::Relaxed),
            logins.refused.load(Ordering::Relaxed)
        ),
    ])))
}
