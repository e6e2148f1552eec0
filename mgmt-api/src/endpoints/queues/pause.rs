//! `/api/queues/V/Q/pause`

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use lebre_broker::Node;
use lebre_engine::catalog::Change;

use crate::http::access::Caller;
use crate::http::error::Answer;

/// PUT pauses, and DELETE resumes.
pub async fn set(
    State(node): State<Arc<Node>>,
    Path((vhost, queue)): Path<(String, String)>,
    caller: Caller,
    method: Method,
) -> Answer<StatusCode> {
    let is_paused = method == Method::PUT;
    node.commit(
        caller.command(&vhost, Change::SetPaused { queue: queue.as_str().into(), is_paused }),
    )
    .await?;
    tracing::info!(
        user = caller.name().map(|name| &**name),
        vhost,
        queue,
        "{} a queue",
        if is_paused { "paused" } else { "resumed" }
    );
    Ok(StatusCode::NO_CONTENT)
}
