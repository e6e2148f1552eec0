//! A vhost's parameters. As in RabbitMQ, its policies and limits appear among them.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use lebre_broker::Node;
use lebre_engine::catalog::{Change, Command, Parameter, PolicyKind, Vhost};
use serde_json::{Value, json};

use super::changes::{self, in_vhost, target, together};
use super::path_filter::{PathFilter, located, show};
use super::{limits, policies};
use crate::http::access::{Caller, Rule};
use crate::http::conditional::Condition;
use crate::http::error::{Answer, ApiError, invalid};
use crate::http::notices::SHOVEL;
use crate::json::document::{Document, nested, value_of};
use crate::json::listing::Listing;

pub const LIMITS: &str = "vhost-limits";
const UPSTREAM: &str = "federation-upstream";
const UPSTREAM_SET: &str = "federation-upstream-set";
const OPERATOR_POLICY: &str = "operator_policy";
const POLICY: &str = "policy";
/// The name of the one parameter that holds a vhost's limits.
const LIMITS_NAME: &str = "limits";

pub fn label(component: &str, name: &str, vhost: &str) -> String {
    changes::label(component, name, Some(vhost))
}

/// No error quotes a value, since URIs hold passwords.
pub fn parse(component: &str, name: &str, body: &Document) -> Answer<Vec<Change>> {
    let value = value_of(body)?;
    let require = |object: &Value, keys: &[&str]| {
        let missing = keys.iter().find(|key| object.get(key).is_none());
        missing
            .map_or(Ok(()), |key| Err(invalid(format_args!("Key \"{key}\" not found in {name}"))))
    };
    match component {
        POLICY => return Err(not_as_parameter()),
        OPERATOR_POLICY => {
            return Ok(vec![policies::parse(PolicyKind::Operator, name, &nested(body, "value")?)?]);
        }
        LIMITS if name == LIMITS_NAME => {
            let values = limits::VHOST.parse(&nested(body, "value")?)?;
            return Ok(limits::VHOST
                .0
                .map(|limit| Change::SetLimit(limit, values.get(&limit).copied()))
                .into());
        }
        LIMITS => return Err(invalid(format_args!("its name must be '{LIMITS_NAME}'"))),
        SHOVEL => require(value, &["src-uri", "dest-uri"])?,
        UPSTREAM => require(value, &["uri"])?,
        UPSTREAM_SET => {
            let members = value.as_array().ok_or_else(|| invalid("'value' must be a list"))?;
            members.iter().try_for_each(|member| require(member, &["upstream"]))?;
        }
        _ => return Err(invalid(format_args!("component {component} not found"))),
    }
    let json = Some(value.to_string().into());
    Ok(vec![Change::SetParameter { component: component.into(), name: name.into(), json }])
}

fn not_as_parameter() -> ApiError {
    ApiError::bad("policies may not be set using this method")
}

pub fn removal(vhost: &str, component: &str, name: &str) -> Answer<Command> {
    let changes = match component {
        POLICY => return Err(not_as_parameter()),
        OPERATOR_POLICY => vec![Change::DeletePolicy(PolicyKind::Operator, name.into())],
        LIMITS => limits::VHOST.0.map(|limit| Change::SetLimit(limit, None)).into(),
        _ => {
            vec![Change::SetParameter {
                component: component.into(),
                name: name.into(),
                json: None,
            }]
        }
    };
    let commands = changes.into_iter().map(|change| in_vhost(vhost, change)).collect();
    Ok(together(&label(component, name, vhost), commands))
}

pub fn stored_value(parameter: &Parameter) -> Value {
    serde_json::from_str(&parameter.json).unwrap_or_default()
}

/// Lists the component, name and value of a vhost's parameters. User policies are among them only
/// if `component` asks for them.
pub fn of<'a>(vhost: &'a Vhost, component: Option<&str>) -> Vec<(&'a str, &'a str, Value)> {
    let (policy_component, kind) = match component {
        Some(POLICY) => (POLICY, PolicyKind::User),
        _ => (OPERATOR_POLICY, PolicyKind::Operator),
    };
    let policies = policies::of_kind(vhost, kind)
        .map(|policy| (policy_component, &*policy.name, policies::render_settings(policy)));
    let limits = &vhost.record.limits;
    let limits = (!limits.is_empty()).then(|| (LIMITS, LIMITS_NAME, limits::render(limits)));
    let kept = vhost
        .parameters()
        .map(|parameter| (&*parameter.component, &*parameter.name, stored_value(parameter)));
    let all = policies.chain(limits).chain(kept);
    all.filter(|(other, ..)| component.is_none_or(|component| component == *other)).collect()
}

pub fn render((component, name, value): (&str, &str, Value)) -> Value {
    json!({ "component": component, "name": name, "value": value })
}

pub fn find(vhost: &Vhost, component: &str, name: &str) -> Option<Value> {
    let value = match component {
        POLICY => policies::render_settings(vhost.policy(PolicyKind::User, name)?),
        OPERATOR_POLICY => policies::render_settings(vhost.policy(PolicyKind::Operator, name)?),
        LIMITS if name == LIMITS_NAME && !vhost.record.limits.is_empty() => {
            limits::render(&vhost.record.limits)
        }
        _ => stored_value(vhost.parameter(component, name)?),
    };
    Some(located(render((component, name, value)), vhost))
}

/// Operator policies and limits exist to restrict policymakers, who must not lift them through this
/// route.
fn check_may_write(caller: &Caller, component: &str) -> Answer<()> {
    match component {
        OPERATOR_POLICY | LIMITS => Rule::Administrator.check(caller, None),
        _ => Ok(()),
    }
}

pub async fn list(selected: PathFilter, caller: Caller, listing: Listing) -> Answer {
    let rows = move |selected: &PathFilter, vhost: &Vhost| {
        let all = caller.may_enter(vhost).then(|| of(vhost, selected.component()));
        all.into_iter().flatten().map(render).collect()
    };
    selected.list(listing, &["vhost", "component", "name"], rows).await
}

pub async fn get(
    State(node): State<Arc<Node>>,
    Path((component, vhost, name)): Path<(String, String, String)>,
    listing: Listing,
) -> Answer {
    show(
        &listing,
        node.catalog().vhost_named(&vhost).and_then(|vhost| find(vhost, &component, &name)),
    )
}

pub async fn put(
    State(node): State<Arc<Node>>,
    Path((component, vhost, name)): Path<(String, String, String)>,
    caller: Caller,
    body: Document,
) -> Answer {
    check_may_write(&caller, &component)?;
    let is_new = find(target(&node.catalog(), &vhost)?, &component, &name).is_none();
    let changes = parse(&component, &name, &body)?.into_iter();
    let commands = changes.map(|change| in_vhost(&vhost, change)).collect();
    changes::put(&node, Condition::default(), &label(&component, &name, &vhost), commands, is_new)
        .await
}

pub async fn delete(
    State(node): State<Arc<Node>>,
    Path((component, vhost, name)): Path<(String, String, String)>,
    caller: Caller,
) -> Answer<StatusCode> {
    check_may_write(&caller, &component)?;
    let found = node.catalog().vhost_named(&vhost).and_then(|vhost| find(vhost, &component, &name));
    found.ok_or(ApiError::NotFound)?;
    node.commit(removal(&vhost, &component, &name)?).await?;
    Ok(StatusCode::NO_CONTENT)
}
