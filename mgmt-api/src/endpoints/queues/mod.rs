//! `/api/queues`

pub mod get;
pub mod holders;
pub mod pause;
pub mod settings;
mod view;

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use lebre_broker::Node;
use lebre_broker::operator::{Operator, Source};
use lebre_engine::catalog::{Change, QueueDeclaration, QueueEntry, QueueKind, Vhost};

pub use self::view::arguments;
use self::view::{Detail, View};
use super::changes::{clean_name, target};
use crate::http::access::Caller;
use crate::http::error::{Answer, ApiError, put_status};
use crate::http::offload::offload;
use crate::http::query::Query;
use crate::http::scope::Scope;
use crate::json::document::Document;
use crate::json::listing::{BY_NAME, Listing};

pub async fn list(scope: Scope, listing: Listing, view: View) -> Answer {
    // Unless the order depends on statuses, the shards are asked only about the queues on the page.
    let needs_all = listing.sorts_by_more_than(View::FROM_CATALOG);
    let view = if needs_all { view.with_statuses(None).await } else { view };
    let (page, keys, view) = offload(move || {
        let queues = scope.vhosts().flat_map(Vhost::queues).cloned().collect();
        let page = listing.select(BY_NAME, queues, |queue, out| view.describe(queue, out))?;
        let keys: Vec<_> =
            page.rows.iter().map(|queue: &Arc<QueueEntry>| queue.record.key).collect();
        Answer::Ok((page, keys, view))
    })
    .await??;
    let mut view = view;
    if page.columns.wants_more_than(View::FROM_CATALOG) {
        if !needs_all {
            view = view.with_statuses(Some(&keys)).await;
        }
        view = view.with_clients(&page.rows).await?;
    }
    page.answer(move |queue, out| view.describe(queue, out)).await
}

pub async fn list_detailed(scope: Scope, listing: Listing, view: View) -> Answer {
    list(scope, listing, view.at(Detail::Detailed)).await
}

pub async fn show(
    Path((_, name)): Path<(String, String)>,
    scope: Scope,
    listing: Listing,
    view: View,
) -> Answer {
    let key = existing(scope.vhost()?, &name)?.record.key;
    let queue = scope.catalog.queue(key).ok_or(ApiError::NotFound)?.clone();
    let view = view.at(Detail::Full).with_statuses(Some(&[key])).await;
    let view = view.with_clients(std::slice::from_ref(&queue)).await?;
    offload(move || listing.one(|out| view.describe(&queue, out))).await
}

pub fn existing<'a>(vhost: &'a Vhost, name: &str) -> Answer<&'a QueueEntry> {
    vhost.queue(name).filter(|queue| !queue.is_hidden()).ok_or(ApiError::NotFound)
}

/// As in RabbitMQ, `exclusive` and `type` are ignored.
pub fn declaration(
    name: &str,
    fields: &Document,
    default_durable: bool,
    fallback_kind: QueueKind,
) -> Answer<QueueDeclaration> {
    Ok(QueueDeclaration {
        name: name.into(),
        server_named: false,
        durable: fields.flag("durable")?.unwrap_or(default_durable),
        exclusive: false,
        auto_delete: fields.flag("auto_delete")?.unwrap_or(false),
        arguments: fields.table("arguments")?,
        fallback_kind,
    })
}

pub async fn declare(
    State(node): State<Arc<Node>>,
    Path((vhost, name)): Path<(String, String)>,
    caller: Caller,
    fields: Document,
) -> Answer<StatusCode> {
    target(&node.catalog(), &vhost)?;
    let queue = declaration(&clean_name(&name), &fields, false, node.options().default_queue_kind)?;
    Ok(put_status(node.commit(caller.command(&vhost, Change::DeclareQueue(queue))).await?))
}

pub async fn delete(
    State(node): State<Arc<Node>>,
    Path((vhost, name)): Path<(String, String)>,
    scope: Scope,
    caller: Caller,
    query: Query,
) -> Answer<StatusCode> {
    existing(scope.vhost()?, &name)?;
    let if_unused = query.condition("if-unused")?;
    let if_empty = query.condition("if-empty")?;
    Operator::new(&node, &vhost, caller.principal())?
        .delete_queue(&name, if_unused, if_empty)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn purge(
    State(node): State<Arc<Node>>,
    Path((vhost, name)): Path<(String, String)>,
    scope: Scope,
    caller: Caller,
    query: Query,
) -> Answer<StatusCode> {
    existing(scope.vhost()?, &name)?;
    let operator = Operator::new(&node, &vhost, caller.principal())?;
    if query.condition("dead-lettered")? {
        operator.purge_dead_letters(&name).await?;
    } else {
        operator.purge(Source::Queue(name.into())).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// The only actions were those of mirrored classic queues. RabbitMQ 4 refuses them too.
pub async fn act(
    Path((_, name)): Path<(String, String)>,
    scope: Scope,
    fields: Document,
) -> Answer {
    existing(scope.vhost()?, &name)?;
    let action = fields.required("action", Document::short_text)?;
    Err(ApiError::bad(format_args!("unknown action '{action}'")))
}
