//! `/api/overview`. Without `monitoring`, it counts only what the caller may see.

use axum::extract::State;
use lebre_broker::Node;
use lebre_engine::auth::Tag;
use lebre_engine::catalog::{Name, Vhost, queue_kind_name};
use lebre_engine::status::{ConnectionStatus, Counters, Listener};
use lebre_engine::{RABBITMQ_VERSION, VERSION};
use serde_json::{Value, json};

use super::{connections, nodes};
use crate::context::Context;
use crate::http::access::Caller;
use crate::http::error::Answer;
use crate::http::offload::offload;
use crate::json::fields::Fields;
use crate::json::listing::Listing;
use crate::stats::history::{Subject, Trends};
use crate::stats::totals::{ClusterStats, Totals};
use crate::stats::{drops, metric};

pub async fn show(
    State(context): State<Context>,
    caller: Caller,
    listing: Listing,
    trends: Trends,
) -> Answer {
    let node = context.node.clone();
    let (stats, connections) =
        tokio::join!(ClusterStats::gather(&node), connections::visible(&node, &caller, None));
    let describe = move |out: &mut Fields<'_>| {
        describe_product(&node, out);
        out.put("node_tags", &context.settings.node_tags);
        out.put("disable_stats", !trends.is_enabled());
        describe_figures(&stats, &connections, &caller, &trends, out);
        if caller.is(Tag::Monitoring) {
            out.put("node", &node.options().node_name);
            let listeners = || {
                let reports = stats.reports.iter();
                reports.flat_map(|report| {
                    report.listeners.iter().map(|listener| (Some(&report.name), listener))
                })
            };
            out.put_objects("listeners", listeners(), |(node, bound), out| {
                listener(node, bound, out);
            });
            nodes::describe_contexts(&context, listeners(), out);
        }
    };
    offload(move || listing.one(describe)).await
}

fn describe_product(node: &Node, out: &mut Fields<'_>) {
    nodes::describe_software(out);
    out.put("product_name", "lebre");
    out.put("product_version", VERSION);
    out.put("management_version", RABBITMQ_VERSION);
    out.put("cluster_name", node.cluster_name());
    out.put_with("cluster_tags", || cluster_tags(node));
    out.put("default_queue_type", queue_kind_name(node.options().default_queue_kind));
    out.put("is_op_policy_updating_enabled", true);
    out.put("enable_queue_totals", false);
    out.put("statistics_db_event_queue", 0);
    let seconds = json!({
        "global": [600, 3600, 28_800, 86_400], "basic": [600, 3600], "detailed": [600],
    });
    out.put("sample_retention_policies", seconds);
}

fn cluster_tags(node: &Node) -> Value {
    let catalog = node.catalog();
    let tags = catalog.global_parameter("cluster_tags");
    let tags = tags.and_then(|tags| serde_json::from_str(&tags.json).ok());
    Value::Object(tags.unwrap_or_default())
}

fn describe_figures(
    stats: &ClusterStats,
    connections: &[ConnectionStatus],
    caller: &Caller,
    trends: &Trends,
    out: &mut Fields<'_>,
) {
    let vhosts: Vec<_> = stats.catalog.vhosts().filter(|vhost| caller.may_observe(vhost)).collect();
    let by_vhost = stats.by_vhost();
    let totals: Vec<&Totals> =
        vhosts.iter().filter_map(|vhost| by_vhost.get(&vhost.record.id)).collect();
    out.put_object("object_totals", |out| {
        let exchanges = |vhost: &&Vhost| vhost.exchanges().count() + 1;
        out.put("queues", vhosts.iter().map(|vhost| vhost.queue_count()).sum::<usize>());
        if let down @ 1.. = vhosts.iter().map(|vhost| stats.queues_down(vhost)).sum::<usize>() {
            out.put("queues_down", down);
        }
        out.put("exchanges", vhosts.iter().map(exchanges).sum::<usize>());
        out.put("consumers", totals.iter().map(|totals| totals.consumers).sum::<usize>());
        out.put("connections", connections.len());
        out.put(
            "channels",
            connections.iter().map(|connection| connection.channels.len()).sum::<usize>(),
        );
    });
    if !trends.is_enabled() {
        return;
    }
    let (subjects, counters) = if caller.is(Tag::Monitoring) {
        drops::describe(stats.traffic.dropped(), out);
        (vec![Subject::Broker], stats.traffic.total)
    } else {
        let mut counters = Counters::default();
        for vhost in &totals {
            counters += vhost.counters;
        }
        (vhosts.iter().map(|vhost| Subject::Vhost(vhost.record.id)).collect(), counters)
    };
    let lengths = Totals::lengths_of_all(totals.iter().copied());
    out.put_object("queue_totals", |out| trends.put(out, &subjects, lengths));
    out.put_object("message_stats", |out| trends.put(out, &subjects, metric::messages(&counters)));
    let churn = metric::churn(&stats.traffic.churn);
    out.put_object("churn_rates", |out| trends.put(out, &[Subject::Broker], churn));
}

fn listener(node: Option<&Name>, listener: &Listener, out: &mut Fields<'_>) {
    out.put("node", node);
    out.put("protocol", &listener.protocol);
    out.put("ip_address", listener.address.ip());
    out.put("port", listener.address.port());
    out.put("tls", nodes::is_tls(listener));
    out.put("socket_opts", json!({}));
}
