//! `/api/topology/V`: exchanges and queues with their rates, and the routes between them.

mod graph;
mod subgraph;

use std::sync::Arc;

use axum::extract::State;
use lebre_broker::{Node, QueueStats};
use lebre_engine::catalog::{BindingRecord, BindingTarget, Exchange, Vhost, queue_kind_name};
use lebre_engine::status::Traffic;
use serde_json::{Value, json};

use self::graph::{Graph, Vertex, Via};
use self::subgraph::Subgraph;
use crate::http::error::{Answer, ApiError};
use crate::http::offload::offload;
use crate::http::query::Query;
use crate::http::scope::Scope;
use crate::json::fields::Fields;
use crate::json::listing::{Listing, cut};
use crate::json::tables;
use crate::stats::history::{Subject, Trends};
use crate::stats::metric;

const MAX_BINDINGS_SHOWN: usize = 3;

pub async fn show(
    State(node): State<Arc<Node>>,
    scope: Scope,
    query: Query,
    listing: Listing,
    trends: Trends,
) -> Answer {
    let walked = scope.clone();
    let (vertices, hidden, links) = offload(move || {
        let Subgraph { vertices, edges, hidden } =
            select(&Graph::of(&walked.catalog, walked.vhost()?), &query)?;
        let vertices = vertices.into_iter().map(|vertex| match vertex {
            Vertex::Exchange(name) => BindingTarget::Exchange(name.clone()),
            Vertex::Queue(name) => BindingTarget::Queue(name.clone()),
        });
        let links: Vec<_> =
            edges.into_iter().map(|(ends, bindings)| link(ends, bindings)).collect();
        Answer::Ok((vertices.collect::<Vec<_>>(), hidden, links))
    })
    .await??;

    let vhost = scope.vhost()?;
    let key = |vertex: &BindingTarget| match vertex {
        BindingTarget::Queue(name) => vhost.queue(name).map(|queue| queue.record.key),
        BindingTarget::Exchange(_) => None,
    };
    let keys: Vec<_> = vertices.iter().filter_map(key).collect();
    let (queues, traffic) = tokio::join!(QueueStats::of(&node, Some(&keys)), node.all_traffic());
    let figures = Figures { vhost, queues, traffic, trends };
    Ok(listing.one(|out| {
        out.put_objects("places", vertices.iter().zip(hidden), |(vertex, hidden), out| {
            figures.describe(vertex, out);
            out.put("hidden_links", hidden);
        });
        out.put("links", links);
        out.put("queue_count", vhost.queue_count());
    }))
}

fn select<'a>(graph: &Graph<'a>, query: &Query) -> Answer<Subgraph<'a>> {
    let focus = match (query.text("queue"), query.text("exchange")) {
        (Some(name), _) => graph.queue(name),
        (None, Some(name)) => graph.exchange(name),
        (None, None) => return Ok(subgraph::overall(graph)),
    };
    Ok(subgraph::around(graph, focus.ok_or(ApiError::NotFound)?))
}

fn link((from, to, via): (usize, usize, Via), bindings: Vec<&BindingRecord>) -> Value {
    let count = bindings.len();
    let first = cut(bindings, 0..count.min(MAX_BINDINGS_SHOWN), false, |a, b| {
        a.routing_key.cmp(&b.routing_key)
    });
    let shown = first.iter().map(|binding| {
        json!({ "routing_key": tables::text(&binding.routing_key), "arguments": tables::to_json(&binding.arguments) })
    });
    let via = match via {
        Via::Binding => "binding",
        Via::AlternateExchange => "alternate-exchange",
        Via::DeadLetter => "dead-letter",
    };
    json!({ "from": from, "to": to, "via": via, "binding_count": count, "bindings": shown.collect::<Value>() })
}

struct Figures<'a> {
    vhost: &'a Vhost,
    queues: QueueStats,
    traffic: Traffic,
    trends: Trends,
}

impl Figures<'_> {
    fn describe(&self, vertex: &BindingTarget, out: &mut Fields<'_>) {
        let id = self.vhost.record.id;
        match vertex {
            BindingTarget::Exchange(name) => {
                out.put("kind", "exchange");
                out.put("name", name);
                out.put("type", self.vhost.exchange(name).map(Exchange::kind_name));
                if let Some(traffic) =
                    self.traffic.vhosts.get(&id).and_then(|vhost| vhost.exchanges.get(name))
                {
                    let subject = Subject::Exchange(id, name.clone());
                    self.trends.put_message_stats(
                        out,
                        subject,
                        metric::exchange_messages(*traffic),
                    );
                }
            }
            BindingTarget::Queue(name) => {
                out.put("kind", "queue");
                out.put("name", name);
                let Some(queue) = self.vhost.queue(name).map(|queue| &queue.record) else { return };
                out.put("type", queue_kind_name(queue.kind));
                let Some(status) = self.queues.get(&queue.key) else { return };
                out.put("messages", status.ready.count + status.unacked.count);
                out.put("consumers", status.consumers);
                let readings = metric::queue_messages(&status.counters);
                self.trends.put_message_stats(out, Subject::Queue(queue.key), readings);
            }
        }
    }
}
