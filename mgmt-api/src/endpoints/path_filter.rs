//! Shows the objects of the catalog that a path selects.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use lebre_engine::catalog::{Catalog, Vhost};
use serde::Deserialize;
use serde_json::Value;

use crate::context::Context;
use crate::http::error::{Answer, ApiError};
use crate::json::listing::{Listing, Order};

/// How far a listing's path narrows it. A vhost or user that it names exists. What the caller may
/// see of it differs from one kind of object to the next, so each handler decides that.
pub struct Extent {
    pub catalog: Arc<Catalog>,
    path: ExtentPath,
}

#[derive(Deserialize)]
struct ExtentPath {
    vhost: Option<String>,
    user: Option<String>,
    component: Option<String>,
}

impl FromRequestParts<Context> for Extent {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, context: &Context) -> Answer<Self> {
        let path = Path::<ExtentPath>::from_request_parts(parts, context).await;
        let Path(path) = path.map_err(ApiError::bad)?;
        let catalog = context.node.catalog();
        let exists = path.vhost.as_ref().is_none_or(|name| catalog.vhost_named(name).is_some())
            && path.user.as_ref().is_none_or(|name| catalog.user(name).is_some());
        exists.then_some(Self { catalog, path }).ok_or(ApiError::NotFound)
    }
}

impl Extent {
    pub fn component(&self) -> Option<&str> {
        self.path.component.as_deref()
    }

    pub fn has_user(&self, name: &str) -> bool {
        self.path.user.as_ref().is_none_or(|user| user == name)
    }

    /// Lists what `rows` finds in each of its vhosts.
    pub async fn list(
        self,
        listing: Listing,
        order: Order,
        rows: impl Fn(&Self, &Vhost) -> Vec<Value> + Send + 'static,
    ) -> Answer {
        let gather = move || {
            let vhosts: Vec<_> = match &self.path.vhost {
                Some(name) => self.catalog.vhost_named(name).into_iter().collect(),
                None => self.catalog.vhosts().collect(),
            };
            let rows_of = |vhost| rows(&self, vhost).into_iter().map(move |it| located(it, vhost));
            vhosts.into_iter().flat_map(rows_of).collect()
        };
        listing.unpaged().answer(order, gather, |row, out| out.put_all(row)).await
    }
}

/// Renderers leave the vhost out, since one vhost's export has none.
pub fn located(mut object: Value, vhost: &Vhost) -> Value {
    object["vhost"] = (*vhost.record.name).into();
    object
}

pub fn show(listing: &Listing, object: Option<Value>) -> Answer {
    object.map(|object| listing.one(|out| out.put_all(&object))).ok_or(ApiError::NotFound)
}
