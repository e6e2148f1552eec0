//! `/api/connections`

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use lebre_broker::Node;
use lebre_codec::{Table, Value};
use lebre_engine::auth::Tag;
use lebre_engine::catalog::Vhost;
use lebre_engine::status::{ConnectionState, ConnectionStatus, TlsSession};

use crate::http::access::Caller;
use crate::http::error::{Answer, ApiError};
use crate::http::offload::offload;
use crate::http::scope::Scope;
use crate::json::fields::Fields;
use crate::json::listing::{BY_NAME, Listing};
use crate::json::tables;
use crate::stats::history::{Subject, Trends};
use crate::stats::metric;

/// Lists the caller's own connections or, with the `monitoring` tag, everyone's.
pub async fn visible(node: &Node, caller: &Caller, vhost: Option<&Vhost>) -> Vec<ConnectionStatus> {
    let mut connections = node.all_connections().await;
    connections.retain(|connection| {
        caller.is_or_has(&connection.user, Tag::Monitoring)
            && vhost.is_none_or(|vhost| vhost.record.name == connection.vhost)
    });
    connections
}

/// Finds a connection by its name. The caller needs `tag` if the connection is another user's.
pub async fn named(
    node: &Node,
    name: String,
    caller: &Caller,
    tag: Tag,
) -> Answer<ConnectionStatus> {
    let connections = node.all_connections().await;
    let found = offload(move || {
        connections.into_iter().find(|connection| connection.endpoints.name() == name)
    });
    let connection = found.await?.ok_or(ApiError::NotFound)?;
    caller.check_is_or_has(&connection.user, tag)?;
    Ok(connection)
}

async fn answer(connections: Vec<ConnectionStatus>, listing: Listing, trends: Trends) -> Answer {
    let listing = listing.searching(&["name", "user_provided_name", "user"]);
    listing
        .answer(BY_NAME, || connections, move |connection, out| describe(connection, &trends, out))
        .await
}

pub async fn list(
    State(node): State<Arc<Node>>,
    caller: Caller,
    listing: Listing,
    trends: Trends,
) -> Answer {
    let connections = visible(&node, &caller, None).await;
    answer(connections, listing, trends).await
}

pub async fn list_in_vhost(
    State(node): State<Arc<Node>>,
    caller: Caller,
    scope: Scope,
    listing: Listing,
    trends: Trends,
) -> Answer {
    let connections = visible(&node, &caller, Some(scope.vhost()?)).await;
    answer(connections, listing.unpaged(), trends).await
}

pub async fn list_of_user(
    State(node): State<Arc<Node>>,
    Path(user): Path<String>,
    caller: Caller,
    listing: Listing,
    trends: Trends,
) -> Answer {
    caller.check_is_or_has(&user, Tag::Monitoring)?;
    let mut connections = node.all_connections().await;
    connections.retain(|connection| *connection.user == user);
    answer(connections, listing.unpaged(), trends).await
}

pub async fn show(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
    caller: Caller,
    listing: Listing,
    trends: Trends,
) -> Answer {
    let connection = named(&node, name, &caller, Tag::Monitoring).await?;
    Ok(listing.one(|out| describe(&connection, &trends, out)))
}

pub async fn close(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
    caller: Caller,
    headers: HeaderMap,
) -> Answer<StatusCode> {
    let connection = named(&node, name, &caller, Tag::Administrator).await?;
    close_all(&node, &[connection], &headers).await
}

pub async fn close_of_user(
    State(node): State<Arc<Node>>,
    Path(user): Path<String>,
    caller: Caller,
    headers: HeaderMap,
) -> Answer<StatusCode> {
    caller.check_is_or_has(&user, Tag::Administrator)?;
    // Every node must answer, or the user's connections on a silent node would stay open.
    let mut connections = node.every_connection().await.map_err(|node| unanswered(&node))?;
    connections.retain(|connection| *connection.user == user);
    close_all(&node, &connections, &headers).await
}

async fn close_all(
    node: &Node,
    which: &[ConnectionStatus],
    headers: &HeaderMap,
) -> Answer<StatusCode> {
    let reason = headers.get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()));
    let reason = reason.as_deref().unwrap_or("Closed via management plugin");
    let closed = node.close_connections(which, reason).await;
    closed.map_err(|node| unanswered(&node))?;
    Ok(StatusCode::NO_CONTENT)
}

fn unanswered(node: &str) -> ApiError {
    ApiError::Unavailable(format!("node {node} does not answer"))
}

pub fn describe_remote(connection: &ConnectionStatus, out: &mut Fields<'_>) {
    out.put("peer_host", connection.endpoints.remote.ip().to_canonical());
    out.put("peer_port", connection.endpoints.remote.port());
}

pub fn describe_briefly(connection: &ConnectionStatus, out: &mut Fields<'_>) {
    out.put_with("name", || connection.endpoints.name());
    describe_remote(connection, out);
}

fn describe(connection: &ConnectionStatus, trends: &Trends, out: &mut Fields<'_>) {
    describe_briefly(connection, out);
    out.put("host", connection.endpoints.local.ip().to_canonical());
    out.put("port", connection.endpoints.local.port());
    out.put("node", &connection.node);
    out.put("type", "network");
    out.put("protocol", "AMQP 0-9-1");
    out.put("vhost", &connection.vhost);
    out.put("user", &connection.user);
    out.put("user_who_performed_action", &connection.user);
    out.put("auth_mechanism", connection.mechanism.name());
    out.put("connected_at", connection.connected_at);
    out.put("timeout", connection.heartbeat_seconds);
    out.put("frame_max", connection.frame_max);
    out.put("channel_max", connection.channel_max);
    out.put("channels", connection.channels.len());
    out.put("send_pend", connection.unsent_bytes);
    let state = match connection.state {
        ConnectionState::Running => "running",
        ConnectionState::Flow => "flow",
        ConnectionState::Blocking => "blocking",
        ConnectionState::Blocked => "blocked",
    };
    out.put("state", state);
    out.put_with("client_properties", || tables::to_json(&connection.client_properties));
    let name = Table::trusted(&connection.client_properties).get("connection_name");
    if let Some(name) = name.and_then(Value::as_string) {
        out.put_with("user_provided_name", || tables::text(name));
    }
    describe_tls(connection.endpoints.tls.as_deref(), out);
    let data = metric::data(connection.received_bytes, connection.sent_bytes);
    trends.put(out, &[Subject::Connection(connection.session)], data);
}

fn describe_tls(tls: Option<&TlsSession>, out: &mut Fields<'_>) {
    out.put("ssl", tls.is_some());
    out.put("ssl_protocol", tls.map(|tls| &tls.protocol));
    // The name of the cipher suite includes the key exchange and the hash.
    out.put("ssl_cipher", tls.map(|tls| &tls.cipher));
    out.put("ssl_key_exchange", ());
    out.put("ssl_hash", ());
    let certificate = tls.and_then(|tls| tls.certificate.as_ref());
    out.put("peer_cert_subject", certificate.map(|certificate| &certificate.subject));
    out.put("peer_cert_issuer", certificate.map(|certificate| &certificate.issuer));
    out.put("peer_cert_validity", certificate.map(|certificate| &certificate.validity));
}
