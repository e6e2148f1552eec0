//! Definitions: everything but messages, as one JSON file in RabbitMQ's format.

mod export;
mod file;
mod plan;
mod startup;

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse};
use bytes::Bytes;
use futures_lite::{future, stream};
use lebre_broker::Node;
use lebre_broker::catalog::Command;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use self::plan::{Plan, Setting};
pub use self::startup::{DefinitionsError, load_definitions};
use crate::access::Caller;
use crate::admin::notices::Notices;
use crate::admin::{self, one_line};
use crate::body::RawBody;
use crate::error::{Answer, ApiError};
use crate::offload::offload;
use crate::query::Query;

const ESCAPED_IN_FILE_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub async fn export(
    State(node): State<Arc<Node>>,
    vhost: Option<Path<String>>,
    query: Query,
) -> Answer {
    let text = offload(move || {
        let (catalog, default_kind) = (node.catalog(), node.options().default_queue_kind);
        match vhost {
            None => Some(export::node(&catalog, &node.cluster_name(), default_kind)),
            Some(name) => Some(export::vhost(&catalog, catalog.vhost_named(&name)?, default_kind)),
        }
    });
    let text = text.await?.ok_or_else(|| ApiError::bad("vhost_not_found"))?;
    let download = query.text("download").map(|it| (header::CONTENT_DISPOSITION, attachment(it)));
    Ok(([(header::CONTENT_TYPE, "application/json")], AppendHeaders(download), text)
        .into_response())
}

fn attachment(file_name: &str) -> String {
    let encoded = utf8_percent_encode(file_name, ESCAPED_IN_FILE_NAMES).to_string();
    if encoded == file_name {
        format!("attachment; filename={file_name}")
    } else {
        format!("attachment; filename*=UTF-8''{encoded}")
    }
}

pub async fn import(
    State(node): State<Arc<Node>>,
    vhost: Option<Path<String>>,
    caller: Caller,
    headers: HeaderMap,
    RawBody(body): RawBody,
) -> Answer {
    if let Some(vhost) = &vhost {
        admin::target(&node.catalog(), vhost)?;
    }
    let user = caller.name().cloned();
    let setting =
        Setting { vhost: vhost.map(|it| it.0), importer: user.clone(), ..Setting::of(&node) };
    let plan = offload(move || Plan::of(&uploaded_file(&headers, body)?, &setting)).await??;
    let notices = carry_out(&node, plan, user.as_deref()).await?;
    Ok(notices.answer(StatusCode::NO_CONTENT))
}

/// The body or, if it is a form, its field `file`.
fn uploaded_file(headers: &HeaderMap, body: Bytes) -> Answer<Bytes> {
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let Some(Ok(boundary)) = content_type.map(multer::parse_boundary) else { return Ok(body) };
    let mut form = multer::Multipart::new(stream::once(Ok::<_, Infallible>(body)), boundary);
    let file = future::block_on(async {
        while let Some(field) = form.next_field().await? {
            if field.name() == Some("file") {
                return field.bytes().await.map(Some);
            }
        }
        Ok(None)
    });
    let file = file.map_err(|error| ApiError::bad(format_args!("the form is damaged: {error}")))?;
    file.ok_or_else(|| ApiError::bad("the form has no field named 'file'"))
}

async fn carry_out(node: &Arc<Node>, plan: Plan, user: Option<&str>) -> Answer<Notices> {
    let Plan { steps, notices, contents } = plan;
    let (node, user) = (node.clone(), user.map(one_line));
    // A task of its own, so that the log tells the outcome even if the client hangs up.
    let import = tokio::spawn(async move {
        tracing::info!(user, "importing definitions: {contents}");
        match node.commit(Command::All(steps)).await.map_err(ApiError::from) {
            Ok(_) => {
                notices.log();
                tracing::info!(user, "imported definitions");
                Ok(notices)
            }
            Err(ApiError::Unavailable(reason)) => Err(ApiError::Unavailable(reason)),
            Err(refusal) => {
                tracing::info!(user, "refused the definitions, and changed nothing");
                Err(ApiError::BadRequest(one_line(&refusal.into_reason())))
            }
        }
    });
    import.await.map_err(|_| ApiError::Unavailable("the broker is stopping".into()))?
}
