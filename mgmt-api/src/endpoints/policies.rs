//! Policies and operator policies. A handler's `OPERATOR` says which.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use lebre_broker::Node;
use lebre_engine::catalog::{ApplyTo, Change, Policy, PolicyKind, Vhost};
use serde_json::{Value, json};

use super::changes::{self, in_vhost, label, target};
use super::path_filter::{PathFilter, located, show};
use super::previews::{Preview, on_policy};
use crate::http::access::Caller;
use crate::http::conditional::Condition;
use crate::http::error::{Answer, ApiError, delete_status, invalid};
use crate::http::offload::offload;
use crate::json::document::{Document, whole_number};
use crate::json::listing::Listing;
use crate::json::tables;

const SUBJECTS: [ApplyTo; 6] = [
    ApplyTo::Queues,
    ApplyTo::ClassicQueues,
    ApplyTo::QuorumQueues,
    ApplyTo::Streams,
    ApplyTo::Exchanges,
    ApplyTo::All,
];

fn subject_name(apply_to: ApplyTo) -> &'static str {
    match apply_to {
        ApplyTo::Queues => "queues",
        ApplyTo::ClassicQueues => "classic_queues",
        ApplyTo::QuorumQueues => "quorum_queues",
        ApplyTo::Streams => "streams",
        ApplyTo::Exchanges => "exchanges",
        ApplyTo::All => "all",
    }
}

fn kind(is_operators: bool) -> PolicyKind {
    if is_operators { PolicyKind::Operator } else { PolicyKind::User }
}

pub fn parse(kind: PolicyKind, name: &str, body: &Document) -> Answer<Change> {
    let subject = body.text("apply-to")?.unwrap_or("all");
    let apply_to =
        SUBJECTS.into_iter().find(|known| subject_name(*known) == subject).ok_or_else(|| {
            let known = SUBJECTS.map(subject_name).join(", ");
            invalid(format_args!("apply-to '{subject}' unrecognised; should be one of: {known}"))
        })?;
    body.required("definition", |body, key| Ok(body.get(key)))?;
    Ok(Change::PutPolicy(Policy {
        kind,
        name: name.into(),
        pattern: body.required("pattern", Document::text)?.into(),
        apply_to,
        priority: body.get("priority").map_or(Ok(0), |value| whole_number("priority", value))?,
        definition: body.table("definition")?,
    }))
}

/// Renders all of a policy but its name. This is the policy's value when it is listed as a
/// parameter.
pub fn render_settings(policy: &Policy) -> Value {
    json!({
        "pattern": policy.pattern,
        "apply-to": subject_name(policy.apply_to),
        "priority": policy.priority,
        "definition": tables::to_json(&policy.definition),
    })
}

pub fn render(policy: &Policy) -> Value {
    let mut object = render_settings(policy);
    object["name"] = (*policy.name).into();
    object
}

pub fn of_kind(vhost: &Vhost, kind: PolicyKind) -> impl Iterator<Item = &Policy> {
    vhost.policies().filter(move |policy| policy.kind == kind)
}

pub async fn list<const OPERATOR: bool>(
    selected: PathFilter,
    caller: Caller,
    listing: Listing,
) -> Answer {
    let rows = move |_: &PathFilter, vhost: &Vhost| {
        of_kind(vhost, kind(OPERATOR)).filter(|_| caller.may_enter(vhost)).map(render).collect()
    };
    selected.list(listing, &["priority", "vhost", "name"], rows).await
}

pub async fn get<const OPERATOR: bool>(
    State(node): State<Arc<Node>>,
    Path((vhost, name)): Path<(String, String)>,
    listing: Listing,
) -> Answer {
    let find = |vhost: &Vhost| Some(located(render(vhost.policy(kind(OPERATOR), &name)?), vhost));
    show(&listing, node.catalog().vhost_named(&vhost).and_then(find))
}

pub async fn put<const OPERATOR: bool>(
    State(node): State<Arc<Node>>,
    condition: Condition,
    Path((vhost, name)): Path<(String, String)>,
    caller: Caller,
    body: Document,
) -> Answer {
    let is_new = target(&node.catalog(), &vhost)?.policy(kind(OPERATOR), &name).is_none();
    let change = parse(kind(OPERATOR), &name, &body)?;
    caller.check_policy(target(&node.catalog(), &vhost)?, &change)?;
    let command = in_vhost(&vhost, change);
    let label = label(if OPERATOR { "operator policy" } else { "policy" }, &name, Some(&vhost));
    changes::put(&node, condition, &label, vec![command], is_new).await
}

/// Shows what saving the policy would do. A null `definition` stands for deleting the policy.
pub async fn preview<const OPERATOR: bool>(
    State(node): State<Arc<Node>>,
    Path((vhost, name)): Path<(String, String)>,
    caller: Caller,
    body: Document,
) -> Answer<Json<Value>> {
    let change = match body.0.get("definition") {
        Some(Value::Null) => Change::DeletePolicy(kind(OPERATOR), name.as_str().into()),
        _ => parse(kind(OPERATOR), &name, &body)?,
    };
    caller.check_policy(target(&node.catalog(), &vhost)?, &change)?;
    let preview = Preview::of(node.catalog(), in_vhost(&vhost, change)).await?;
    let mut answer = preview.describe(&node).await?;
    let judged = offload(move || {
        let vhost = preview.after.vhost_named(&vhost)?;
        let queues = vhost.queues().map(|queue| &queue.applied);
        let mut all = queues.chain(vhost.exchanges().map(|exchange| &exchange.applied));
        let applies = all.any(|applied| applied.includes(kind(OPERATOR), &name));
        Some((on_policy(vhost, vhost.policy(kind(OPERATOR), &name)?), applies))
    });
    let (remarks, applies) = judged.await?.unwrap_or_default();
    answer["remarks"] = remarks.into();
    answer["applies"] = applies.into();
    Ok(Json(answer))
}

pub async fn delete<const OPERATOR: bool>(
    State(node): State<Arc<Node>>,
    condition: Condition,
    Path((vhost, name)): Path<(String, String)>,
) -> Answer<StatusCode> {
    node.catalog().vhost_named(&vhost).ok_or(ApiError::NotFound)?;
    let change = Change::DeletePolicy(kind(OPERATOR), name.into());
    delete_status(condition.commit(&node, in_vhost(&vhost, change)).await?)
}
