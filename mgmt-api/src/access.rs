//! Who may call the API.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};
use lebre_broker::{Node, auth};

use crate::error::ApiError;

pub async fn require_administrator(
    State(node): State<Arc<Node>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let login: Authorization<Basic> =
        request.headers().typed_get().ok_or(ApiError::BadCredentials)?;
    let (name, password) = (login.username(), login.password().as_bytes());
    match node
        .options()
        .login
        .authenticate(&node.catalog(), name, password, peer.ip())
        .map(|user| auth::Tag::Administrator.is_on(user))
    {
        None => return Err(ApiError::BadCredentials),
        Some(false) => return Err(ApiError::NotAdministrator),
        Some(true) => {}
    }
    Ok(next.run(request).await)
}
