//! The vhosts that a request is about.

use std::sync::Arc;

use axum::extract::{FromRef, FromRequestParts, RawPathParams};
use axum::http::request::Parts;
use lebre_broker::Node;
use lebre_engine::catalog::{Catalog, Vhost, VhostId};

use super::access::Caller;
use super::error::{Answer, ApiError};

/// The vhost in the path, or else all vhosts, narrowed to those that the caller may enter. The
/// extractor answers 404 for a vhost that does not exist.
#[derive(Clone)]
pub struct Scope {
    pub catalog: Arc<Catalog>,
    ids: Vec<VhostId>,
}

impl Scope {
    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.ids.iter().filter_map(|id| self.catalog.vhost(*id))
    }

    /// Returns the vhost of a path that names one.
    pub fn vhost(&self) -> Answer<&Vhost> {
        self.vhosts().next().ok_or(ApiError::NotFound)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Scope
where
    Arc<Node>: FromRef<S>,
{
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let caller = Caller::from_request_parts(parts, state).await?;
        let path = RawPathParams::from_request_parts(parts, state).await;
        let catalog = Arc::<Node>::from_ref(state).catalog();
        let vhosts = match path.map_err(ApiError::bad)?.iter().find(|(key, _)| *key == "vhost") {
            Some((_, name)) => vec![catalog.vhost_named(name).ok_or(ApiError::NotFound)?],
            None => catalog.vhosts().collect(),
        };
        let vhosts = vhosts.into_iter().filter(|vhost| caller.may_enter(vhost));
        let ids = vhosts.map(|vhost| vhost.record.id).collect();
        Ok(Self { catalog, ids })
    }
}
