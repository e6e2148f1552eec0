//! The HTTP API, with RabbitMQ's paths, status codes and JSON.

mod access;
mod error;
mod health;
mod vhosts;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::routing::{get, put};
use axum::{Router, middleware};
use lebre_broker::Node;
use tokio::net::TcpListener;

use crate::error::ApiError;

/// Serves the API until the future is dropped.
pub async fn serve(listener: TcpListener, node: Arc<Node>) -> io::Result<()> {
    // Probes carry no credentials. Every other route needs an administrator.
    let probes = Router::new()
        .route("/api/health/checks/is-in-service", get(health::in_service))
        .route("/api/health/checks/ready-to-serve-clients", get(health::in_service));
    let routes = Router::new()
        .route("/api/vhosts/{vhost}", put(vhosts::declare).delete(vhosts::delete))
        .route_layer(middleware::from_fn_with_state(node.clone(), access::require_administrator))
        .merge(probes)
        .fallback(async || ApiError::NotFound)
        .with_state(node);
    axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await
}
