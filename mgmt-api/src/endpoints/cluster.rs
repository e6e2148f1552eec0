//! `/api/cluster`. A change is answered once it is decided, and the status tells when it is done.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use lebre_broker::Node;
use lebre_broker::peers::{ClusterStatus, MembershipRequest, Refusal};

use crate::http::body::RawBody;
use crate::http::error::{Answer, ApiError};
use crate::http::notices;
use crate::json::document::{Document, parse_json};

const MAX_REPLICAS: u8 = u8::MAX;

pub async fn show(State(node): State<Arc<Node>>) -> Json<ClusterStatus> {
    Json(node.cluster_status().await)
}

pub async fn join(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
    body: Document,
) -> Answer {
    let address = body.required("address", Document::text)?.into();
    change_membership(&node, MembershipRequest::Join { node: name, address }).await
}

pub async fn remove(State(node): State<Arc<Node>>, Path(name): Path<String>) -> Answer {
    change_membership(&node, MembershipRequest::Remove(name.into())).await
}

pub async fn drain(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
    method: Method,
) -> Answer {
    change_membership(&node, MembershipRequest::Drain(name.into(), method == Method::PUT)).await
}

pub async fn rebalance(State(node): State<Arc<Node>>, RawBody(body): RawBody) -> Answer {
    let body = if body.is_empty() { Document::default() } else { Document(parse_json(&body)?) };
    let replicas = body.natural::<usize>("replicas")?;
    if replicas.is_some_and(|count| count > MAX_REPLICAS.into()) {
        return Err(ApiError::bad(format_args!("'replicas' may be up to {MAX_REPLICAS}")));
    }
    change_membership(&node, MembershipRequest::Rebalance { replicas }).await
}

async fn change_membership(node: &Node, request: MembershipRequest) -> Answer {
    let peers = node.peers().ok_or_else(|| {
        ApiError::bad("this is a single node; restart it with --peers to make it a cluster's")
    })?;
    let warning = peers.change_membership(request).await.map_err(|refusal| match refusal {
        Refusal::NoSuchNode(why) => ApiError::MissingTarget(why),
        Refusal::Invalid(why) => ApiError::BadRequest(why),
        Refusal::Unavailable(why) => ApiError::Unavailable(why),
    })?;
    Ok((StatusCode::NO_CONTENT, warning.as_deref().map(notices::header), ()).into_response())
}
