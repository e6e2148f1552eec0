//! `/api/queues/V/Q/settings`: each setting that holds, and where it comes from.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use lebre_broker::Node;
use lebre_engine::catalog::{Name, PolicyKind, QueueEntry, QueueKind, Vhost};
use serde::Serialize;
use serde_json::{Value, json};

use super::existing;
use crate::http::error::Answer;
use crate::http::scope::Scope;
use crate::json::tables;

/// The value that an argument, a policy or a default gives to a setting.
#[derive(Serialize)]
struct Candidate {
    value: Value,
    source: &'static str,
    policy: Option<Name>,
}

pub async fn list(
    State(node): State<Arc<Node>>,
    Path((_, name)): Path<(String, String)>,
    scope: Scope,
) -> Answer<Json<Value>> {
    let vhost = scope.vhost()?;
    let queue = existing(scope.vhost()?, &name)?;
    let merged = queue.applied.merge_arguments(&queue.record);
    let settings = candidates(&node, vhost, queue).into_iter().filter_map(|(name, mut candidates)| {
        // The engine gives a zero a special meaning in the first two, so their effective values are
        // read from it.
        let effective = match &*name {
            "x-consumer-timeout" => Some(json!(queue.settings.consumer_timeout.or(node.options().limits.consumer_timeout_ms))),
            "x-max-priority" => Some(json!(queue.settings.priorities.map(|priorities| priorities.max))),
            _ => merged.as_table().get(&name).map(tables::decode),
        };
        let winner = candidates.iter().position(|candidate| effective.as_ref().is_none_or(|value| candidate.value == *value))?;
        let Candidate { value, source, policy } = candidates.remove(winner);
        candidates.retain(|candidate| candidate.source != "default");
        let is_missing = name == "x-dead-letter-exchange"
            && value.as_str().is_some_and(|exchange| !exchange.is_empty() && vhost.exchange(exchange).is_none());
        let mut setting = json!({ "name": name, "value": value, "source": source, "policy": policy, "overridden": candidates });
        if is_missing {
            setting["missing"] = true.into();
        }
        Some(setting)
    });
    Ok(Json(settings.collect()))
}

/// Collects the candidates for each setting, by the name of its argument.
fn candidates(node: &Node, vhost: &Vhost, queue: &QueueEntry) -> BTreeMap<String, Vec<Candidate>> {
    let mut candidates = BTreeMap::<_, Vec<_>>::new();
    let mut add = |table: Value, prefix: &str, source, policy: Option<&Name>| {
        for (name, value) in
            table.as_object().into_iter().flatten().filter(|field| !field.1.is_null())
        {
            let candidate = Candidate { value: value.clone(), source, policy: policy.cloned() };
            candidates.entry(format!("{prefix}{name}")).or_default().push(candidate);
        }
    };
    add(tables::to_json(&queue.record.arguments), "", "argument", None);
    for (kind, source, name) in [
        (PolicyKind::User, "policy", &queue.applied.policy),
        (PolicyKind::Operator, "operator_policy", &queue.applied.operator_policy),
    ] {
        if let Some(policy) = name.as_ref().and_then(|name| vhost.policy(kind, name)) {
            add(tables::to_json(&policy.definition), "x-", source, name.as_ref());
        }
    }
    add(defaults(node, queue), "", "default", None);
    candidates
}

/// Returns the defaults that have an effect on this queue.
fn defaults(node: &Node, queue: &QueueEntry) -> Value {
    let settings = &queue.settings;
    let is_stream = queue.record.kind == QueueKind::Stream;
    let has_limit = !is_stream && settings.max_length.or(settings.max_bytes).is_some();
    json!({
        "x-consumer-timeout": node.options().limits.consumer_timeout_ms,
        "x-dead-letter-strategy": settings.dead_letter.as_ref().map(|_| "at-most-once"),
        "x-delivery-limit": settings.delivery_limit,
        "x-max-priority": settings.priorities.map(|priorities| priorities.max),
        "x-overflow": has_limit.then_some("drop-head"),
    })
}
