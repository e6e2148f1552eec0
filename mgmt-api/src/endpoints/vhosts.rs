//! Vhosts and their metadata.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use lebre_broker::Node;
use lebre_engine::catalog::{
    Command, QueueKind, VhostId, VhostRecord, VhostUpdate, queue_kind_name, queue_kind_named,
};
use serde_json::{Value, json};

use super::changes::{label, put_with_notices};
use super::path_filter::PathFilter;
use crate::context::Context;
use crate::http::access::Caller;
use crate::http::conditional::Condition;
use crate::http::error::{Answer, ApiError, delete_status};
use crate::http::notices::{Notice, Notices};
use crate::http::offload::offload;
use crate::http::query::Query;
use crate::json::document::{Document, nested, tags};
use crate::json::fields::Fields;
use crate::json::listing::{BY_NAME, Listing};
use crate::stats::history::{Subject, Trends};
use crate::stats::metric;
use crate::stats::totals::{ClusterStats, Totals};

const QUEUE_TYPE: &str = "default_queue_type";
const PROTECTED: &str = "protected_from_deletion";

/// As in RabbitMQ, a description, tags or type that the body leaves out go back to the default.
fn parse(name: &str, body: &Document, node_default: QueueKind) -> Answer<VhostUpdate> {
    let kind = match body.text(QUEUE_TYPE)?.or(body.text("defaultqueuetype")?) {
        None | Some("" | "undefined") => node_default,
        Some(kind) => {
            let short = kind.strip_prefix("rabbit_").and_then(|rest| rest.strip_suffix("_queue"));
            queue_kind_named(short.unwrap_or(kind)).ok_or_else(|| {
                ApiError::bad(format_args!("'{QUEUE_TYPE}' must be classic, quorum or stream"))
            })?
        }
    };
    Ok(VhostUpdate {
        name: name.into(),
        description: Some(body.text("description")?.unwrap_or_default().into()),
        tags: Some(tags(body)?.unwrap_or_default()),
        default_queue_kind: Some(kind),
        ..VhostUpdate::default()
    })
}

/// In definitions the settings are in `metadata`. Only the description and tags may be outside it.
pub fn parse_definition(
    name: &str,
    entry: &Document,
    node_default: QueueKind,
    notices: &mut Notices,
) -> Answer<VhostUpdate> {
    let mut metadata = nested(entry, "metadata")?;
    for key in ["description", "tags"] {
        if let Some(outer) = entry.get(key) {
            metadata.0.entry(key).or_insert_with(|| outer.clone());
        }
    }
    let update = parse(name, &metadata, node_default)?;
    let outer_kind = entry.get(QUEUE_TYPE).and_then(Value::as_str).and_then(queue_kind_named);
    if outer_kind.is_some() && outer_kind != update.default_queue_kind {
        notices.add(Notice::MisplacedQueueType, &label("vhost", name, None));
    }
    Ok(VhostUpdate { is_protected: metadata.flag(PROTECTED)?, ..update })
}

/// Renders a vhost as a definitions file holds it.
pub fn render(vhost: &VhostRecord, node_default: QueueKind) -> Value {
    let VhostRecord { name, description, tags, .. } = vhost;
    let kind = queue_kind_name(vhost.default_queue_kind.unwrap_or(node_default));
    let mut metadata = json!({ "description": description, "tags": tags, QUEUE_TYPE: kind });
    if vhost.is_protected {
        metadata[PROTECTED] = true.into();
    }
    json!({ "name": name, "description": description, "tags": tags, "metadata": metadata })
}

/// The figures in the description of a vhost.
struct VhostFigures {
    totals: HashMap<VhostId, Totals>,
    trends: Trends,
}

impl VhostFigures {
    async fn gather(context: &Context, query: &Query) -> Answer<Self> {
        let trends = Trends::new(context.history.clone(), query)?;
        let mut totals = HashMap::new();
        if trends.is_enabled() {
            let stats = ClusterStats::gather(&context.node).await;
            totals = offload(move || stats.by_vhost()).await?;
        }
        Ok(Self { totals, trends })
    }

    fn describe(&self, vhost: VhostId, out: &mut Fields<'_>) {
        let totals = self.totals.get(&vhost).copied().unwrap_or_default();
        let subject = Subject::Vhost(vhost);
        let readings = totals.lengths().into_iter().chain(totals.data());
        self.trends.put(out, std::slice::from_ref(&subject), readings);
        self.trends.put_message_stats(out, subject, metric::messages(&totals.counters));
    }
}

fn describe(vhost: &VhostRecord, node: &Node, figures: &VhostFigures, out: &mut Fields<'_>) {
    let options = node.options();
    let definition = render(vhost, options.default_queue_kind);
    out.put_all(&definition);
    out.put(QUEUE_TYPE, &definition["metadata"][QUEUE_TYPE]);
    out.put(PROTECTED, vhost.is_protected);
    out.put("tracing", false);
    out.put_object("cluster_state", |out| {
        for (name, presence) in node.layout().nodes {
            out.put(&name, if presence.is_heard { "running" } else { "nodedown" });
        }
    });
    figures.describe(vhost.id, out);
}

pub async fn list(
    State(context): State<Context>,
    caller: Caller,
    query: Query,
    listing: Listing,
) -> Answer {
    let figures = VhostFigures::gather(&context, &query).await?;
    let catalog = context.node.catalog();
    let may_see = if query.flag("permitted") { Caller::may_enter } else { Caller::may_observe };
    let rows = move || {
        catalog
            .vhosts()
            .filter(|vhost| may_see(&caller, vhost))
            .map(|vhost| vhost.record.clone())
            .collect()
    };
    listing.answer(BY_NAME, rows, move |row, out| describe(row, &context.node, &figures, out)).await
}

pub async fn get(
    State(context): State<Context>,
    Path(name): Path<String>,
    query: Query,
    listing: Listing,
) -> Answer {
    let catalog = context.node.catalog();
    let vhost = catalog.vhost_named(&name).ok_or(ApiError::NotFound)?;
    let figures = VhostFigures::gather(&context, &query).await?;
    Ok(listing.one(|out| describe(&vhost.record, &context.node, &figures, out)))
}

pub async fn put(
    State(node): State<Arc<Node>>,
    condition: Condition,
    Path(name): Path<String>,
    caller: Caller,
    body: Document,
) -> Answer {
    let update = parse(&name, &body, node.options().default_queue_kind)?;
    let command = Command::PutVhost(VhostUpdate { creator: caller.name().cloned(), ..update });
    let label = label("vhost", &name, None);
    let mut notices = Notices::default();
    if body.flag("tracing")? == Some(true) {
        notices.add(Notice::Tracing, &label);
    }
    let is_new = node.catalog().vhost_named(&name).is_none();
    put_with_notices(&node, condition, &label, vec![command], is_new, notices).await
}

pub async fn delete(
    State(node): State<Arc<Node>>,
    condition: Condition,
    Path(name): Path<String>,
) -> Answer<StatusCode> {
    delete_status(condition.commit(&node, Command::DeleteVhost(name.into())).await?)
}

pub async fn protect(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
) -> Answer<StatusCode> {
    let reason = format!(
        "Cannot enable deletion protection of virtual host '{name}' because it does not exist"
    );
    set_protection(&node, &name, true, ApiError::MissingTarget(reason)).await
}

pub async fn unprotect(
    State(node): State<Arc<Node>>,
    Path(name): Path<String>,
) -> Answer<StatusCode> {
    set_protection(&node, &name, false, ApiError::NotFound).await
}

async fn set_protection(
    node: &Node,
    name: &str,
    is_protected: bool,
    if_missing: ApiError,
) -> Answer<StatusCode> {
    node.catalog().vhost_named(name).ok_or(if_missing)?;
    let update =
        VhostUpdate { name: name.into(), is_protected: Some(is_protected), ..Default::default() };
    node.commit(Command::PutVhost(update)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// A vhost that exists is always running.
pub async fn start(_: PathFilter) -> StatusCode {
    StatusCode::NO_CONTENT
}
