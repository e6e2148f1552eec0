use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use lebre_broker::Node;
use lebre_broker::catalog::{Command, Outcome, VhostUpdate};

use crate::error::ApiError;

pub async fn declare(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
) -> Result<StatusCode, ApiError> {
    match node
        .commit(Command::PutVhost(VhostUpdate {
            name: name.into(),
            creator: Some("guest".into()),
            ..VhostUpdate::default()
        }))
        .await?
    {
        Outcome::Unchanged => Ok(StatusCode::NO_CONTENT),
        _ => Ok(StatusCode::CREATED),
    }
}

pub async fn delete(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
) -> Result<StatusCode, ApiError> {
    match node.commit(Command::DeleteVhost(name.into())).await? {
        Outcome::Unchanged => Err(ApiError::NotFound),
        _ => Ok(StatusCode::NO_CONTENT),
    }
}
