//! `/api/queues/V/Q/dependents` and `/api/exchanges/V/X/dependents`: what else a deletion touches.

use std::collections::{HashMap, HashSet};

use axum::Json;
use axum::extract::Path;
use lebre_codec::Table;
use lebre_engine::catalog::settings::DeadLetter;
use lebre_engine::catalog::{Catalog, Change, Command, Destination, Name, QueueEntry, Vhost};
use serde_json::{Value, json};

use super::{Preview, sample};
use crate::endpoints::changes::in_vhost;
use crate::endpoints::queues::existing;
use crate::http::error::{Answer, ApiError};
use crate::http::offload::offload;
use crate::http::scope::Scope;

pub async fn of_queue(
    Path((_, name)): Path<(String, String)>,
    scope: Scope,
) -> Answer<Json<Value>> {
    let key = existing(scope.vhost()?, &name)?.record.key;
    let preview = Preview::of(scope.catalog.clone(), Command::DeleteQueue(key)).await?;
    offload(move || {
        let vhost = scope.vhost()?;
        let mut reaches = HashMap::new();
        let queue = existing(vhost, &name)?;
        let upstream = upstream_of(vhost, Destination::Queue(key));
        Ok(describe(&preview, vhost, None, |target| {
            let address = (target.exchange.clone(), target.routing_key.clone());
            *reaches
                .entry(address)
                .or_insert_with(|| leads_to(&scope.catalog, vhost, target, queue, &upstream))
        }))
    })
    .await?
}

pub async fn of_exchange(
    Path((vhost, name)): Path<(String, String)>,
    scope: Scope,
) -> Answer<Json<Value>> {
    scope.vhost()?.exchange(&name).ok_or(ApiError::NotFound)?;
    let deletion = Change::DeleteExchange { name: name.as_str().into(), if_unused: false };
    let preview = Preview::of(scope.catalog.clone(), in_vhost(&vhost, deletion)).await?;
    offload(move || {
        let vhost = scope.vhost()?;
        let mut upstream = upstream_of(vhost, Destination::Exchange(name.as_str().into()));
        upstream.insert(name.as_str().into());
        Ok(describe(&preview, vhost, Some(&name), |target| {
            upstream.contains(&*String::from_utf8_lossy(&target.exchange))
        }))
    })
    .await?
}

/// `own` is the exchange whose deletion is asked about.
fn describe(
    preview: &Preview,
    vhost: &Vhost,
    own: Option<&str>,
    mut is_reached: impl FnMut(&DeadLetter) -> bool,
) -> Json<Value> {
    let remains = |name: &str| {
        preview.after.vhost(vhost.record.id).is_some_and(|after| after.exchange(name).is_some())
    };
    let exchanges = vhost.exchanges().map(|exchange| &exchange.record.name);
    let deleted = exchanges.filter(|name| !remains(name) && Some(&***name) != own);
    let sources = vhost.queues().filter(|queue| {
        preview.after.queue(queue.record.key).is_some()
            && queue.settings.dead_letter.as_ref().is_some_and(&mut is_reached)
    });
    Json(json!({
        "auto_deleted_exchanges": sorted(deleted.collect()),
        "dead_letter_sources": sorted(sources.map(|queue| &queue.record.name).collect()),
    }))
}

fn sorted(mut names: Vec<&Name>) -> Value {
    names.sort();
    sample(names.into_iter().map(|name| json!(name)))
}

/// Finds the exchanges from which some message can reach the destination.
fn upstream_of(vhost: &Vhost, destination: Destination) -> HashSet<Name> {
    let mut by_alternate = HashMap::<&Name, Vec<&Name>>::new();
    for exchange in vhost.exchanges() {
        if let Some(alternate) = &exchange.alternate {
            by_alternate.entry(alternate).or_default().push(&exchange.record.name);
        }
    }
    let mut found = HashSet::new();
    let mut pending = vec![destination];
    while let Some(destination) = pending.pop() {
        let fallbacks = match &destination {
            Destination::Exchange(name) => by_alternate.get(name).map_or(&[][..], Vec::as_slice),
            Destination::Queue(_) => &[],
        };
        let sources = vhost.bindings_to(&destination).map(|binding| &binding.source);
        for source in sources.chain(fallbacks.iter().copied()) {
            if found.insert(source.clone()) {
                pending.push(Destination::Exchange(source.clone()));
            }
        }
    }
    found
}

/// Whether dead letters sent to `target` can reach `queue`. If the target sets no routing key, they
/// may have any.
fn leads_to(
    catalog: &Catalog,
    vhost: &Vhost,
    target: &DeadLetter,
    queue: &QueueEntry,
    upstream: &HashSet<Name>,
) -> bool {
    let exchange = String::from_utf8_lossy(&target.exchange);
    match &target.routing_key {
        Some(key) => {
            lebre_engine::routing::explain(catalog, vhost, &exchange, key, Table::default())
                .is_ok_and(|route| route.queues.contains(&queue.record.name))
        }
        None => upstream.contains(&*exchange),
    }
}
