//! `/api/health/checks` and `/api/aliveness-test`. A check fails while the node is out of service,
//! as it is once it is stopping or its store has failed, and while a cluster's node is not ready.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{StatusCode, Uri};
use lebre_broker::Node;
use lebre_broker::peers::MemberState;
use lebre_engine::catalog::{Name, Pattern, Vhost};
use lebre_engine::status::Alarms;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::nodes;
use crate::context::Context;
use crate::http::access::Caller;
use crate::http::error::{Answer, ApiError, failed_check};
use crate::http::offload::offload;
use crate::http::scope::Scope;

type CheckResponse = (StatusCode, Json<Value>);

fn success(mut details: Value) -> CheckResponse {
    details["status"] = "ok".into();
    (StatusCode::OK, Json(details))
}

fn respond(node: &Node, error: Option<&str>, details: Value) -> CheckResponse {
    match node.not_ready_reason().as_deref().or(error) {
        Some(reason) => failed_check(reason, details),
        None => success(details),
    }
}

/// This also serves the checks that pass whenever a node is in service.
pub async fn in_service(State(node): State<Arc<Node>>) -> CheckResponse {
    respond(&node, None, json!({}))
}

/// Operators ask this before they stop a node, so a drained node gives a true answer too, although
/// it is out of service.
pub async fn quorum_critical(State(node): State<Arc<Node>>) -> CheckResponse {
    let status = node.cluster_status().await;
    if status.nodes.len() == 1 {
        return respond(&node, None, json!({ "reason": "single node cluster" }));
    }
    let groups: Vec<_> = status.groups_that_need(&status.node).map(|group| &group.name).collect();
    let is_drained =
        status.member(&status.node).is_some_and(|member| member.state == MemberState::Drained);
    if !groups.is_empty() {
        let reason = "There are queues that would lose their quorum if this node is shut down";
        failed_check(reason, json!({ "groups": groups }))
    } else if is_drained {
        success(json!({}))
    } else {
        respond(&node, None, json!({}))
    }
}

pub async fn below_connection_limit(State(node): State<Arc<Node>>) -> CheckResponse {
    let mut failure = None;
    if let Some(limit) = node.options().caps.connections {
        let churn = node.traffic().await.churn;
        let is_full = churn.connections_opened.saturating_sub(churn.connections_closed) >= limit;
        failure = is_full.then_some("node connection limit is reached");
    }
    respond(&node, failure, json!({}))
}

/// `which` is `all-vhosts` or `vhost/V`, and may go on with `/pattern/P`.
pub async fn queues_without_leaders(
    State(node): State<Arc<Node>>,
    scope: Scope,
    uri: Uri,
) -> Answer<CheckResponse> {
    // A name may hold a slash, so the path is split before it is decoded.
    let which = uri.path().split('/').skip(5);
    let which: Vec<_> =
        which.map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
    let (vhost, rest) = match &which[..] {
        [kind, vhost, rest @ ..] if kind == "vhost" => (Some(vhost.to_string()), rest),
        other => (None, other.get(1..).unwrap_or_default()),
    };
    let pattern = rest.get(1).map(ToString::to_string).unwrap_or_default();
    let mut leaderless = node.layout().placements;
    leaderless.retain(|_, mirror| mirror.leader.is_none());
    if leaderless.is_empty() {
        return Ok(respond(&node, None, json!({})));
    }
    let queues = offload(move || {
        let pattern = Pattern::new(&pattern).map_err(ApiError::bad)?;
        let is_selected =
            |candidate: &&Vhost| vhost.as_ref().is_none_or(|name| *candidate.record.name == **name);
        let queues = scope.vhosts().filter(is_selected).flat_map(|vhost| {
            let own = vhost.queues().map(|queue| &queue.record);
            own.filter(|queue| leaderless.contains_key(&queue.key.shard))
                .filter(|queue| pattern.matches(queue.name.as_bytes()).unwrap_or(true))
                .map(|queue| json!({ "name": queue.name, "virtual_host": vhost.record.name }))
        });
        Answer::Ok(queues.collect::<Vec<_>>())
    });
    let queues = queues.await??;
    if queues.is_empty() {
        return Ok(respond(&node, None, json!({})));
    }
    let reason = "Detected queues without an elected leader";
    Ok(respond(&node, Some(reason), json!({ "queues": queues })))
}

pub async fn alarms(State(node): State<Arc<Node>>) -> CheckResponse {
    check_alarms(
        &node,
        node.layout().nodes.into_iter().map(|(name, presence)| (name, presence.alarms)),
    )
}

pub async fn local_alarms(State(node): State<Arc<Node>>) -> CheckResponse {
    check_alarms(&node, [(node.options().node_name.clone(), node.resources().alarms())])
}

fn check_alarms(node: &Node, nodes: impl IntoIterator<Item = (Name, Alarms)>) -> CheckResponse {
    let of_node = |(name, alarms): (Name, Alarms)| {
        let raised = [("memory", alarms.memory), ("disk", alarms.disk)].into_iter();
        raised
            .filter(|alarm| alarm.1)
            .map(move |alarm| json!({ "node": name, "resource": alarm.0 }))
    };
    let raised: Vec<_> = nodes.into_iter().flat_map(of_node).collect();
    if raised.is_empty() {
        return respond(node, None, json!({}));
    }
    respond(node, Some("resource alarm(s) in effect"), json!({ "alarms": raised }))
}

pub async fn alarms_of_node(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
) -> Answer<CheckResponse> {
    let (name, presence) = node.layout().nodes.remove_entry(&*name).ok_or(ApiError::NotFound)?;
    if !presence.is_heard {
        return Ok(respond(&node, Some(&format!("node {name} is down")), json!({})));
    }
    Ok(check_alarms(&node, [(name, presence.alarms)]))
}

/// Passes if the caller may open the vhost, and no alarm would block a publish.
pub async fn aliveness(
    State(node): State<Arc<Node>>,
    scope: Scope,
    caller: Caller,
) -> Answer<CheckResponse> {
    caller.check_may_open(scope.vhost()?)?;
    Ok(alarms(State(node)).await)
}

pub async fn port_listener(
    State(node): State<Arc<Node>>,
    Path(port): Path<String>,
) -> Answer<CheckResponse> {
    let port: u16 = port.parse().map_err(|_| ApiError::bad("Invalid port"))?;
    let ports: BTreeSet<_> =
        node.listeners().iter().map(|listener| listener.address.port()).collect();
    Ok(if ports.contains(&port) {
        respond(&node, None, json!({ "port": port }))
    } else {
        respond(&node, Some("No active listener"), json!({ "missing": port, "ports": ports }))
    })
}

pub async fn protocol_listener(
    State(node): State<Arc<Node>>,
    Path(wanted): Path<String>,
) -> CheckResponse {
    let protocols: BTreeSet<_> =
        node.listeners().into_iter().map(|listener| listener.protocol).collect();
    let wanted = wanted.to_lowercase();
    let wanted = wanted.split(',').map(|name| match name.trim() {
        "amqp091" | "amqp0-9-1" | "amqp0_9_1" | "amqp0.9.1" => "amqp",
        "amqps" | "amqp/tls" => "amqp/ssl",
        "http_api" | "management" | "management_ui" | "ui" => "http",
        "prometheus" => "http/prometheus",
        name => name,
    });
    let missing: Vec<_> = wanted.filter(|name| !protocols.contains(*name)).collect();
    if missing.is_empty() {
        return respond(&node, None, json!({ "protocols": protocols }));
    }
    let details = json!({ "missing": missing, "protocols": protocols });
    respond(&node, Some("No active listener"), details)
}

pub async fn certificate_expiration(
    State(Context { node, settings, .. }): State<Context>,
    Path((count, unit)): Path<(String, String)>,
) -> Answer<CheckResponse> {
    let count: u16 = count.parse().map_err(|_| ApiError::bad("Invalid period"))?;
    let units = [("days", 1), ("weeks", 7), ("months", 30), ("years", 365)];
    let (_, days) =
        units.into_iter().find(|known| unit.eq_ignore_ascii_case(known.0)).ok_or_else(|| {
            ApiError::bad("Time unit not recognised. Supported units: days, weeks, months, years.")
        })?;
    let until = SystemTime::now() + Duration::from_hours(u64::from(count) * days * 24);
    let mut expiring = node.listeners();
    expiring.retain(|listener| {
        let expiry = (settings.certificate_expiry)(&listener.protocol);
        nodes::is_tls(listener) && expiry.is_none_or(|expiry| expiry <= until)
    });
    if expiring.is_empty() {
        return Ok(respond(&node, None, json!({})));
    }
    let name = &node.options().node_name;
    let expiring = expiring.iter().map(|listener| {
        let interface = listener.address.ip();
        let port = listener.address.port();
        json!({ "node": name, "protocol": listener.protocol, "interface": interface, "port": port })
    });
    let details = json!({ "expired": expiring.collect::<Value>() });
    Ok(respond(&node, Some("Certificates expiring"), details))
}
