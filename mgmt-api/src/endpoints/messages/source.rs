//! The queue or the delayed exchange that a path names.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use lebre_broker::Node;
use lebre_broker::operator::{Operator, Source};
use lebre_engine::catalog::Name;
use serde::Deserialize;

use crate::http::access::Caller;
use crate::http::error::{Answer, ApiError};

pub struct SourcePath {
    pub vhost: String,
    pub source: Source,
}

#[derive(Deserialize)]
struct Segments {
    vhost: String,
    queue: Option<Name>,
    exchange: Option<Name>,
}

impl SourcePath {
    pub fn operator(&self, node: &Arc<Node>, caller: &Caller) -> Answer<Operator> {
        Ok(Operator::new(node, &self.vhost, caller.principal())?)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for SourcePath {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let Path(Segments { vhost, queue, exchange }) =
            Path::from_request_parts(parts, state).await.map_err(ApiError::bad)?;
        let source = queue.map(Source::Queue).or(exchange.map(Source::Exchange));
        Ok(Self { vhost, source: source.ok_or(ApiError::NotFound)? })
    }
}
