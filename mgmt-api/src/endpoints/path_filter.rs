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

/// The vhost, user and component to which a path narrows a listing. The extractor answers 404 if
/// the vhost or the user does not exist. Each handler decides what the caller may see, because that
/// differs between kinds of objects.
pub struct PathFilter {
    pub catalog: Arc<Catalog>,
    path: Segments,
}

#[derive(Deserialize)]
struct Segments {
    vhost: Option<String>,
    user: Option<String>,
    component: Option<String>,
}

impl FromRequestParts<Context> for PathFilter {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, context: &Context) -> Answer<Self> {
        let path = Path::<Segments>::from_request_parts(parts, context).await;
        let Path(path) = path.map_err(ApiError::bad)?;
        let catalog = context.node.catalog();
        let exists = path.vhost.as_ref().is_none_or(|name| catalog.vhost_named(name).is_some())
            && path.user.as_ref().is_none_or(|name| catalog.user(name).is_some());
        exists.then_some(Self { catalog, path }).ok_or(ApiError::NotFound)
    }
}

impl PathFilter {
    pub fn component(&self) -> Option<&str> {
        self.path.component.as_deref()
    }

    pub fn has_user(&self, name: &str) -> bool {
        self.path.user.as_ref().is_none_or(|user| user == name)
    }

    /// Lists what `rows` finds in each of the selected vhosts.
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
            let rows_of =
                |vhost| rows(&self, vhost).into_iter().map(move |row| located(row, vhost));
            vhosts.into_iter().flat_map(rows_of).collect()
        };
        listing.unpaged().answer(order, gather, |row, out| out.put_all(row)).await
    }
}

/// Adds the field `vhost`. The `render` functions leave it out, since the export of one vhost has
/// none.
pub fn located(mut object: Value, vhost: &Vhost) -> Value {
    object["vhost"] = (*vhost.record.name).into();
    object
}

pub fn show(listing: &Listing, object: Option<Value>) -> Answer {
    object.map(|object| listing.one(|out| out.put_all(&object))).ok_or(ApiError::NotFound)
}
