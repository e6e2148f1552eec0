//! `/api/exchanges/V/X/explain`

use axum::Json;
use axum::extract::Path;
use lebre_broker::catalog::BindingTarget;
use lebre_broker::{Hop, Via};
use lebre_codec::Table;
use serde_json::{Value, json};

use crate::body::Document;
use crate::error::Answer;
use crate::live::exchanges;
use crate::offload::offload;
use crate::scope::Scope;
use crate::tables;

pub async fn explain(
    Path((_, exchange)): Path<(String, String)>,
    scope: Scope,
    fields: Document,
) -> Answer<Json<Value>> {
    offload(move || {
        let (key, headers) = (fields.required("routing_key", Document::short_text)?, fields.table("headers")?);
        let exchange = exchanges::from_path(&exchange);
        let explanation = scope.catalog.explain(scope.vhost()?, exchange, key.as_bytes(), Table::trusted(&headers))?;
        let steps: Vec<_> = explanation.hops.iter().map(step).collect();
        Ok(Json(json!({ "routed": !explanation.queues.is_empty(), "queues": explanation.queues, "steps": steps })))
    })
    .await?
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
        "by_chance": hop.is_by_chance,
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
