//! `/api/exchanges`

pub mod explain;
pub mod publish;

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use lebre_broker::operator::{Operator, Source};
use lebre_broker::{Node, QueueStats};
use lebre_engine::catalog::{Change, Exchange, ExchangeDeclaration, Name, Vhost, VhostId};
use lebre_engine::data::QueueKey;
use lebre_engine::status::Traffic;

use super::changes::{clean_name, target};
use crate::http::access::Caller;
use crate::http::error::{Answer, ApiError, delete_status, put_status};
use crate::http::offload::offload;
use crate::http::query::Query;
use crate::http::scope::Scope;
use crate::json::document::Document;
use crate::json::fields::Fields;
use crate::json::listing::{BY_NAME, Listing};
use crate::json::tables;
use crate::stats::history::{Subject, Trends};
use crate::stats::{drops, metric};

/// Returns the name of the exchange that a path means. Paths call the default exchange
/// `amq.default`.
pub fn from_path(name: &str) -> &str {
    if name == "amq.default" { "" } else { name }
}

/// Looks up an exchange. The default exchange exists, and is returned as `None`.
pub fn existing<'a>(vhost: &'a Vhost, name: &str) -> Answer<Option<&'a Exchange>> {
    match name {
        "" => Ok(None),
        _ => vhost.exchange(name).map(Some).ok_or(ApiError::NotFound),
    }
}

struct View {
    scope: Scope,
    traffic: Traffic,
    /// The statuses of the hidden queues in which delayed exchanges keep their messages.
    delay_queues: QueueStats,
    trends: Trends,
}

impl View {
    async fn new(
        node: &Arc<Node>,
        scope: Scope,
        trends: Trends,
        delay_queues: &[QueueKey],
    ) -> Self {
        let (traffic, delay_queues) = if trends.is_enabled() {
            tokio::join!(node.all_traffic(), QueueStats::of(node, Some(delay_queues)))
        } else {
            Default::default()
        };
        Self { scope, traffic, delay_queues, trends }
    }

    fn describe(&self, (id, name): &(VhostId, Name), out: &mut Fields<'_>) {
        let Some(vhost) = self.scope.catalog.vhost(*id) else { return };
        let exchange = vhost.exchange(name);
        let record = exchange.map(|exchange| &exchange.record);
        out.put("name", name);
        out.put("vhost", &vhost.record.name);
        out.put("type", exchange.map_or("direct", Exchange::kind_name));
        out.put("durable", record.is_none_or(|record| record.durable));
        out.put("auto_delete", record.is_some_and(|record| record.auto_delete));
        out.put("internal", record.is_some_and(|record| record.internal));
        out.put_with("arguments", || {
            tables::to_json(record.map_or(&[], |record| &record.arguments))
        });
        if let Some(policy) = exchange.and_then(|exchange| exchange.applied.policy.as_ref()) {
            out.put("policy", policy);
        }
        if !self.trends.is_enabled() {
            return;
        }
        let traffic = self.traffic.vhosts.get(id).and_then(|vhost| vhost.exchanges.get(name));
        let delay_queue = record.and_then(|record| self.delay_queues.get(&record.delay_queue?));
        if let Some(status) = &delay_queue {
            out.put("messages_delayed", status.total().count);
            out.put("message_bytes_delayed", status.total().body_bytes);
        }
        drops::describe(drops::of_exchange(traffic, delay_queue.as_ref()), out);
        if let Some(traffic) = traffic {
            let subject = Subject::Exchange(*id, name.clone());
            self.trends.put_message_stats(out, subject, metric::exchange_messages(*traffic));
        }
    }
}

pub async fn list(
    State(node): State<Arc<Node>>,
    scope: Scope,
    listing: Listing,
    trends: Trends,
) -> Answer {
    let visible = scope.clone();
    let delay_queues: Vec<_> = offload(move || {
        let exchanges = visible.vhosts().flat_map(Vhost::exchanges);
        exchanges.filter_map(|exchange| exchange.record.delay_queue).collect()
    })
    .await?;
    let view = View::new(&node, scope.clone(), trends, &delay_queues).await;
    let rows = move || {
        let rows = scope.vhosts().flat_map(|vhost| {
            let names = vhost.exchanges().map(|exchange| exchange.record.name.clone());
            names.chain([Name::default()]).map(|name| (vhost.record.id, name))
        });
        rows.collect()
    };
    listing.answer(BY_NAME, rows, move |row, out| view.describe(row, out)).await
}

pub async fn show(
    State(node): State<Arc<Node>>,
    Path((_, name)): Path<(String, String)>,
    scope: Scope,
    listing: Listing,
    trends: Trends,
) -> Answer {
    let vhost = scope.vhost()?;
    let name = from_path(&name);
    let delay_queue = existing(vhost, name)?.and_then(|exchange| exchange.record.delay_queue);
    let row = (vhost.record.id, name.into());
    let view = View::new(&node, scope, trends, delay_queue.as_slice()).await;
    Ok(listing.one(|out| {
        view.describe(&row, out);
        if view.trends.is_enabled() {
            out.put("incoming", [(); 0]);
            out.put("outgoing", [(); 0]);
        }
    }))
}

pub fn declaration(
    name: &str,
    fields: &Document,
    default_durable: bool,
) -> Answer<ExchangeDeclaration> {
    Ok(ExchangeDeclaration {
        name: name.into(),
        kind: fields.short_text("type")?.unwrap_or("direct").into(),
        durable: fields.flag("durable")?.unwrap_or(default_durable),
        auto_delete: fields.flag("auto_delete")?.unwrap_or(false),
        internal: fields.flag("internal")?.unwrap_or(false),
        arguments: fields.table("arguments")?,
    })
}

pub async fn declare(
    State(node): State<Arc<Node>>,
    Path((vhost, name)): Path<(String, String)>,
    caller: Caller,
    fields: Document,
) -> Answer<StatusCode> {
    target(&node.catalog(), &vhost)?;
    let exchange = declaration(from_path(&clean_name(&name)), &fields, false)?;
    let change = Change::DeclareExchange(exchange);
    Ok(put_status(node.commit(caller.command(&vhost, change)).await?))
}

/// Drops the messages that wait in a delayed exchange.
pub async fn purge(
    State(node): State<Arc<Node>>,
    Path((vhost, name)): Path<(String, String)>,
    caller: Caller,
) -> Answer<StatusCode> {
    Operator::new(&node, &vhost, caller.principal())?.purge(Source::Exchange(name.into())).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn delete(
    State(node): State<Arc<Node>>,
    Path((vhost, name)): Path<(String, String)>,
    scope: Scope,
    caller: Caller,
    query: Query,
) -> Answer<StatusCode> {
    let name = from_path(&name);
    let if_unused = query.condition("if-unused")?;
    existing(scope.vhost()?, name)?;
    let change = Change::DeleteExchange { name: name.into(), if_unused };
    delete_status(node.commit(caller.command(&vhost, change)).await?)
}
