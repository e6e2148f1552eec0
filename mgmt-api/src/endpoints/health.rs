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

type Verdict = (StatusCode, Json<Value>);

fn success(mut details: Value) -> Verdict {
    details["status"] = "ok".into();
    (StatusCode::OK, Json(details))
}

fn verdict(node: &Node, error: Option<&str>, details: Value) -> Verdict {
    match node.not_ready_reason().as_deref().or(error) {
        Some(reason) => failed_check(reason, details),
        None => success(details),
    }
}

/// Also for what holds whenever a node is in service.
pub async fn in_service(State(node): State<Arc<Node>>) -> Verdict {
    verdict(&node, None, json!({}))
}

/// It is asked before a node is stopped, so one that is drained gives a true answer too.
pub async fn quorum_critical(State(node): State<Arc<Node>>) -> Verdict {
    let status = node.cluster_status().await;
    if status.nodes.len() == 1 {
        return verdict(&node, None, json!({ "reason": "single node cluster" }));
    }
    let groups: Vec<_> = status.groups_that_need(&status.node).map(|it| &it.name).collect();
    let is_drained = status.member(&status.node).is_some_and(|it| it.state == MemberState::Drained);
    if !groups.is_empty() {
        let reason = "There are queues that would lose their quorum if this node is shut down";
        failed_check(reason, json!({ "groups": groups }))
    } else if is_drained {
        success(json!({}))
    } else {
        verdict(&node, None, json!({}))
    }
}

pub async fn below_connection_limit(State(node): State<Arc<Node>>) -> Verdict {
    let mut failure = None;
    if let Some(limit) = node.options().caps.connections {
        let churn = node.traffic().await.churn;
        let is_full = churn.connections_opened.saturating_sub(churn.connections_closed) >= limit;
        failure = is_full.then_some("node connection limit is reached");
    }
    verdict(&node, failure, json!({}))
}

/// `which` is `all-vhosts` or `vhost/V`, and may go on with `/pattern/P`.
pub async fn queues_without_leaders(
    State(node): State<Arc<Node>>,
    scope: Scope,
    uri: Uri,
) -> Answer<Verdict> {
    // A name may hold a slash, so the path is split before it is decoded.
    let which = uri.path().split('/').skip(5);
    let which: Vec<_> = which.map(|it| percent_decode_str(it).decode_utf8_lossy()).collect();
    let (vhost, rest) = match &which[..] {
        [kind, vhost, rest @ ..] if kind == "vhost" => (Some(vhost.to_string()), rest),
        other => (None, other.get(1..).unwrap_or_default()),
    };
    let pattern = rest.get(1).map(ToString::to_string).unwrap_or_default();
    let mut unled = node.layout().mirrors;
    unled.retain(|_, mirror| mirror.leader.is_none());
    if unled.is_empty() {
        return Ok(verdict(&node, None, json!({})));
    }
    let queues = offload(move || {
        let pattern = Pattern::new(&pattern).map_err(ApiError::bad)?;
        let is_meant = |it: &&Vhost| vhost.as_ref().is_none_or(|name| *it.record.name == **name);
        let queues = scope.vhosts().filter(is_meant).flat_map(|vhost| {
            let own = vhost.queues().map(|queue| &queue.record);
            own.filter(|it| unled.contains_key(&it.key.shard))
                .filter(|it| pattern.matches(it.name.as_bytes()).unwrap_or(true))
                .map(|it| json!({ "name": it.name, "virtual_host": vhost.record.name }))
        });
        Answer::Ok(queues.collect::<Vec<_>>())
    });
    let queues = queues.await??;
    if queues.is_empty() {
        return Ok(verdict(&node, None, json!({})));
    }
    let reason = "Detected queues without an elected leader";
    Ok(verdict(&node, Some(reason), json!({ "queues": queues })))
}

pub async fn alarms(State(node): State<Arc<Node>>) -> Verdict {
    judge_alarms(&node, node.layout().nodes.into_iter().map(|(name, it)| (name, it.alarms)))
}

pub async fn local_alarms(State(node): State<Arc<Node>>) -> Verdict {
    judge_alarms(&node, [(node.options().node_name.clone(), node.resources().alarms())])
}

fn judge_alarms(node: &Node, nodes: impl IntoIterator<Item = (Name, Alarms)>) -> Verdict {
    let of_node = |(name, alarms): (Name, Alarms)| {
        let raised = [("memory", alarms.memory), ("disk", alarms.disk)].into_iter();
        raised.filter(|it| it.1).map(move |it| json!({ "node": name, "resource": it.0 }))
    };
    let raised: Vec<_> = nodes.into_iter().flat_map(of_node).collect();
    if raised.is_empty() {
        return verdict(node, None, json!({}));
    }
    verdict(node, Some("resource alarm(s) in effect"), json!({ "alarms": raised }))
}

pub async fn alarms_of_node(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
) -> Answer<Verdict> {
    let (name, presence) = node.layout().nodes.remove_entry(&*name).ok_or(ApiError::NotFound)?;
    if !presence.is_heard {
        return Ok(verdict(&node, Some(&format!("node {name} is down")), json!({})));
    }
    Ok(judge_alarms(&node, [(name, presence.alarms)]))
}

/// Whether the caller could open the vhost, and a publish would be taken.
pub async fn aliveness(
    State(node): State<Arc<Node>>,
    scope: Scope,
    caller: Caller,
) -> Answer<Verdict> {
    caller.check_may_open(scope.vhost()?)?;
    Ok(alarms(State(node)).await)
}

pub async fn port_listener(
    State(node): State<Arc<Node>>,
    Path(port): Path<String>,
) -> Answer<Verdict> {
    let port: u16 = port.parse().map_err(|_| ApiError::bad("Invalid port"))?;
    let ports: BTreeSet<_> = node.listeners().iter().map(|it| it.address.port()).collect();
    Ok(if ports.contains(&port) {
        verdict(&node, None, json!({ "port": port }))
    } else {
        verdict(&node, Some("No active listener"), json!({ "missing": port, "ports": ports }))
    })
}

pub async fn protocol_listener(
    State(node): State<Arc<Node>>,
    Path(wanted): Path<String>,
) -> Verdict {
    let protocols: BTreeSet<_> = node.listeners().into_iter().map(|it| it.protocol).collect();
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
        return verdict(&node, None, json!({ "protocols": protocols }));
    }
    let details = json!({ "missing": missing, "protocols": protocols });
    verdict(&node, Some("No active listener"), details)
}

pub async fn certificate_expiration(
    State(Context { node, settings, .. }): State<Context>,
    Path((count, unit)): Path<(String, String)>,
) -> Answer<Verdict> {
    let count: u16 = count.parse().map_err(|_| ApiError::bad("Invalid period"))?;
    let units = [("days", 1), ("weeks", 7), ("months", 30), ("years", 365)];
    let (_, days) =
        units.into_iter().find(|it| unit.eq_ignore_ascii_case(it.0)).ok_or_else(|| {
            ApiError::bad("Time unit not recognised. Supported units: days, weeks, months, years.")
        })?;
    let until = SystemTime::now() + Duration::from_hours(u64::from(count) * days * 24);
    let mut expiring = node.listeners();
    expiring.retain(|listener| {
        let expiry = (settings.certificate_expiry)(&listener.protocol);
        nodes::is_tls(listener) && expiry.is_none_or(|expiry| expiry <= until)
    });
    if expiring.is_empty() {
        return Ok(verdict(&node, None, json!({})));
    }
    let name = &node.options().node_name;
    let expiring = expiring.iter().map(|it| {
        let interface = it.address.ip();
        let port = it.address.port();
        json!({ "node": name, "protocol": it.protocol, "interface": interface, "port": port })
    });
    let details = json!({ "expired": expiring.collect::<Value>() });
    Ok(verdict(&node, Some("Certificates expiring"), details))
}
