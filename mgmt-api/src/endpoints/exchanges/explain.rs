//! `/api/exchanges/V/X/explain`

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use lebre_broker::{Node, QueueStats};
use lebre_codec::Table;
use lebre_engine::catalog::{BindingTarget, Right, Vhost};
use lebre_engine::routing::{Explanation, Hop, Via};
use serde_json::{Value, json};

use super::from_path;
use crate::http::access::Caller;
use crate::http::error::Answer;
use crate::http::offload::offload;
use crate::http::scope::Scope;
use crate::json::document::Document;
use crate::json::tables;

pub async fn explain(
    State(node): State<Arc<Node>>,
    Path((_, exchange)): Path<(String, String)>,
    scope: Scope,
    caller: Caller,
    fields: Document,
) -> Answer<Json<Value>> {
    let (mut answer, limited) = offload(move || {
        let key = fields.required("routing_key", Document::short_text)?;
        let vhost = scope.vhost()?;
        let exchange = from_path(&exchange);
        let headers = fields.table("headers")?;
        let Explanation { hops, queues } = lebre_engine::routing::explain(
            &scope.catalog,
            vhost,
            exchange,
            key.as_bytes(),
            Table::trusted(&headers),
        )?;
        let answer = json!({
            "routed": !queues.is_empty(),
            "queues": queues,
            "steps": hops.iter().map(step).collect::<Vec<_>>(),
            "refusal": refusal(vhost, &caller, exchange, key),
        });
        let entries =
            queues.iter().filter_map(|name| scope.catalog.queue(vhost.queue(name)?.record.key));
        let limited = entries.filter(|queue| queue.settings.refuses_when_full());
        Answer::Ok((answer, limited.cloned().collect::<Vec<_>>()))
    })
    .await??;
    if let Some(reason) = node.alarms().reason().filter(|_| answer["refusal"].is_null()) {
        answer["refusal"] = format!("publishing is blocked: the broker is {reason}").into();
    }
    let keys: Vec<_> = limited.iter().map(|queue| queue.record.key).collect();
    let statuses = QueueStats::of(&node, Some(&keys)).await;
    let full = limited.iter().filter(|queue| {
        statuses.get(&queue.record.key).is_some_and(|status| queue.settings.is_full(status.ready))
    });
    answer["full"] = full.map(|queue| &*queue.record.name).collect();
    Ok(Json(answer))
}

/// Returns why the caller's own publish would be refused before it is routed.
fn refusal(vhost: &Vhost, caller: &Caller, exchange: &str, key: &str) -> Option<String> {
    let resource = vhost.exchange_resource(exchange);
    if vhost.exchange(exchange).is_some_and(|exchange| exchange.record.internal) {
        return Some(format!("cannot publish to internal {resource}"));
    }
    let principal = caller.principal();
    let access = vhost.access(&principal);
    let allowed = access.check(Right::Write, resource);
    let allowed = allowed.and_then(|()| access.check_topic(Right::Write, exchange, key.as_bytes()));
    allowed.err().map(|error| error.detail)
}

fn step(hop: &Hop) -> Value {
    let (destination_type, destination) = match &hop.destination {
        BindingTarget::Queue(name) => ("queue", name),
        BindingTarget::Exchange(name) => ("exchange", name),
    };
    let mut step = json!({
        "source": hop.source,
        "destination": destination,
        "destination_type": destination_type,
        "by_chance": hop.is_random,
        "via": match hop.via {
            Via::Binding(_) => "binding",
            Via::AlternateExchange => "alternate-exchange",
            Via::Default => "default",
            Via::Delay => "delay",
        },
    });
    if let Via::Binding(binding) = &hop.via {
        step["routing_key"] = tables::text(&binding.routing_key).into();
        step["arguments"] = tables::to_json(&binding.arguments);
    }
    step
}
