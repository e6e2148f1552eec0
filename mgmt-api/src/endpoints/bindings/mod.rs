//! `/api/bindings`, and the bindings of one queue or exchange.

mod borrowed;
mod key;
mod term_hash;

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use lebre_broker::Node;
use lebre_engine::catalog::{BindingRequest, BindingTarget, Catalog, Change, Name, Vhost};
use serde::Deserialize;

use self::borrowed::BindingRef;
use super::{changes, exchanges};
use crate::http::access::Caller;
use crate::http::error::{Answer, ApiError, delete_status};
use crate::http::offload::offload;
use crate::http::query::Query;
use crate::http::scope::Scope;
use crate::json::document::Document;
use crate::json::fields::Fields;
use crate::json::listing::{Listing, Order};
use crate::json::tables;

const ORDER: Order =
    &["vhost", "source", "destination", "routing_key", "properties_key", "destination_type"];

/// A vhost's name, and a binding in it.
type Row = (Name, BindingRequest);

fn describe((vhost, binding): &Row, out: &mut Fields<'_>) {
    let (kind, destination) = match &binding.target {
        BindingTarget::Queue(name) => ("queue", name),
        BindingTarget::Exchange(name) => ("exchange", name),
    };
    out.put("vhost", vhost);
    out.put("source", &binding.source);
    out.put("destination", destination);
    out.put("destination_type", kind);
    out.put_with("routing_key", || tables::text(&binding.routing_key));
    out.put_with("arguments", || tables::to_json(&binding.arguments));
    out.put_with("properties_key", || key::of(binding));
}

async fn answer(
    scope: Scope,
    listing: Listing,
    find: impl for<'a> Fn(&'a Catalog, &'a Vhost) -> Vec<BindingRef<'a>> + Send + 'static,
) -> Answer {
    let listing = listing.unpaged().searching(&["source", "destination", "routing_key"]);
    let select = move || {
        let found: Vec<_> = scope.vhosts().flat_map(|vhost| find(&scope.catalog, vhost)).collect();
        let row = |found: BindingRef<'_>| (found.vhost.clone(), found.request());
        if listing.is_paged() {
            Ok(listing.select_texts(ORDER, found, |found, name| found.field(name))?.map(row))
        } else {
            listing.select(ORDER, found.into_iter().map(row).collect(), describe)
        }
    };
    offload(select).await??.answer(describe).await
}

pub async fn list(scope: Scope, listing: Listing, query: Query) -> Answer {
    let with_default = !query.flag("explicit");
    answer(scope, listing, move |catalog, vhost| {
        let sources = vhost.exchanges().map(Some).chain(with_default.then_some(None));
        sources.flat_map(|source| BindingRef::from(catalog, vhost, source)).collect()
    })
    .await
}

type Named = Path<(String, String)>;

pub async fn list_from(Path((_, name)): Named, scope: Scope, listing: Listing) -> Answer {
    answer(scope, listing, move |catalog, vhost| {
        let source = exchanges::existing(vhost, exchanges::from_path(&name));
        source.map(|source| BindingRef::from(catalog, vhost, source)).unwrap_or_default()
    })
    .await
}

pub async fn list_to_exchange(Path((_, name)): Named, scope: Scope, listing: Listing) -> Answer {
    let target = BindingTarget::Exchange(exchanges::from_path(&name).into());
    answer(scope, listing, move |catalog, vhost| BindingRef::to(catalog, vhost, &target)).await
}

pub async fn list_to_queue(Path((_, name)): Named, scope: Scope, listing: Listing) -> Answer {
    let target = BindingTarget::Queue(name.into());
    answer(scope, listing, move |catalog, vhost| BindingRef::to(catalog, vhost, &target)).await
}

/// The parts of a binding that a request's path names.
pub struct BindingPath {
    vhost: String,
    source: Name,
    target: BindingTarget,
    key: String,
}

impl<S: Send + Sync> FromRequestParts<S> for BindingPath {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        #[derive(Deserialize)]
        struct Segments {
            vhost: String,
            source: String,
            kind: String,
            target: String,
            #[serde(default)]
            key: String,
        }
        let path = Path::from_request_parts(parts, state).await.map_err(ApiError::bad)?;
        let Segments { vhost, source, kind, target, key } = path.0;
        let target = match kind.as_str() {
            "q" => BindingTarget::Queue(target.into()),
            "e" => BindingTarget::Exchange(exchanges::from_path(&target).into()),
            _ => return Err(ApiError::NotFound),
        };
        Ok(Self { vhost, source: exchanges::from_path(&source).into(), target, key })
    }
}

impl BindingPath {
    fn between<'a>(&self, catalog: &'a Catalog, vhost: &'a Vhost) -> Vec<BindingRef<'a>> {
        let mut bindings = BindingRef::to(catalog, vhost, &self.target);
        bindings.retain(|binding| binding.source() == &*self.source);
        bindings
    }

    async fn find(self, scope: Scope) -> Answer<Row> {
        offload(move || {
            let between = self.between(&scope.catalog, scope.vhost()?);
            let binding =
                key::find(&self.key, between.into_iter().map(BindingRef::request).collect());
            Ok((self.vhost.into(), binding.ok_or(ApiError::NotFound)?))
        })
        .await?
    }
}

pub async fn list_between(binding_path: BindingPath, scope: Scope, listing: Listing) -> Answer {
    answer(scope, listing, move |catalog, vhost| binding_path.between(catalog, vhost)).await
}

pub async fn show(binding_path: BindingPath, scope: Scope, listing: Listing) -> Answer {
    let row = binding_path.find(scope).await?;
    Ok(listing.one(|out| describe(&row, out)))
}

pub fn request(source: Name, target: BindingTarget, fields: &Document) -> Answer<BindingRequest> {
    let routing_key = fields.short_text("routing_key")?.unwrap_or_default().to_owned().into();
    Ok(BindingRequest { source, target, routing_key, arguments: fields.table("arguments")? })
}

pub async fn bind(
    State(node): State<Arc<Node>>,
    binding_path: BindingPath,
    caller: Caller,
    fields: Document,
) -> Answer {
    changes::target(&node.catalog(), &binding_path.vhost)?;
    let binding = request(binding_path.source, binding_path.target, &fields)?;
    let location = key::location(&binding);
    node.commit(caller.command(&binding_path.vhost, Change::Bind(binding))).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, location)]).into_response())
}

pub async fn unbind(
    State(node): State<Arc<Node>>,
    binding_path: BindingPath,
    scope: Scope,
    caller: Caller,
) -> Answer<StatusCode> {
    let (vhost, binding) = binding_path.find(scope).await?;
    delete_status(node.commit(caller.command(&vhost, Change::Unbind(binding))).await?)
}
