//! Definitions: everything but messages, as one JSON file in RabbitMQ's format.

mod export;
mod file;
mod plan;
mod startup;

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{FromRequest, Path, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse};
use axum::{Json, RequestExt};
use bytes::Bytes;
use futures_lite::{future, stream};
use lebre_broker::Node;
use lebre_engine::catalog::{Command, Name};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use self::plan::{ImportOptions, Plan};
pub use self::startup::load_definitions;
use crate::context::Context;
use crate::endpoints::changes;
use crate::endpoints::previews::Preview;
use crate::http::access::Caller;
use crate::http::body::RawBody;
use crate::http::error::{Answer, ApiError};
use crate::http::notices::{Notices, one_line};
use crate::http::offload::offload;
use crate::http::query::Query;

const ESCAPED_IN_FILE_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub async fn export(
    State(node): State<Arc<Node>>,
    vhost: Option<Path<String>>,
    query: Query,
) -> Answer {
    let text = offload(move || {
        let catalog = node.catalog();
        let default_kind = node.options().default_queue_kind;
        match vhost {
            None => Some(export::node(&catalog, &node.cluster_name(), default_kind)),
            Some(name) => Some(export::vhost(&catalog, catalog.vhost_named(&name)?, default_kind)),
        }
    });
    let text = text.await?.ok_or_else(|| ApiError::bad("vhost_not_found"))?;
    let download = query
        .text("download")
        .map(|file_name| (header::CONTENT_DISPOSITION, attachment(file_name)));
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

/// An uploaded definitions file, and the user who sent it.
pub struct Upload {
    plan: Plan,
    user: Option<Name>,
}

impl FromRequest<Context> for Upload {
    type Rejection = ApiError;

    async fn from_request(mut request: Request, context: &Context) -> Answer<Self> {
        let vhost = request.extract_parts::<Option<Path<String>>>().await.map_err(ApiError::bad)?;
        let user = request.extract_parts::<Caller>().await?.name().cloned();
        let headers = request.headers().clone();
        let RawBody(body) = RawBody::from_request(request, context).await?;
        if let Some(vhost) = &vhost {
            changes::target(&context.node.catalog(), vhost)?;
        }
        let vhost = vhost.map(|Path(name)| name);
        let options =
            ImportOptions { vhost, importer: user.clone(), ..ImportOptions::of(&context.node) };
        let plan = offload(move || Plan::of(&uploaded_file(&headers, body)?, &options)).await??;
        Ok(Self { plan, user })
    }
}

pub async fn import(State(node): State<Arc<Node>>, Upload { plan, user }: Upload) -> Answer {
    let notices = commit_plan(&node, plan, user.as_deref()).await?;
    Ok(notices.answer(StatusCode::NO_CONTENT))
}

/// Shows what the import would change, including the importer's own password and tags.
pub async fn preview(
    State(node): State<Arc<Node>>,
    Upload { plan, user }: Upload,
) -> Answer<Json<Value>> {
    let is_empty = plan.steps.is_empty();
    let preview = Preview::of(node.catalog(), Command::All(plan.steps)).await;
    let preview = preview.map_err(|refusal| ApiError::bad(one_line(&refusal.into_reason())))?;
    let mut answer = preview.describe(&node).await?;
    answer["contents"] = (!is_empty).then_some(plan.contents).into();
    let remarks = offload({
        let preview = preview.clone();
        move || preview.remarks()
    });
    answer["remarks"] = remarks.await?.into();
    let own = user.and_then(|name| preview.before.user(&name).zip(preview.after.user(&name)));
    answer["changes_own_password"] =
        own.is_some_and(|(old, new)| old.password != new.password).into();
    answer["own_tags"] =
        json!(own.filter(|(old, new)| old.tags != new.tags).map(|(_, new)| &new.tags));
    Ok(Json(answer))
}

/// Returns the body or, if the body is a form, its field `file`.
fn uploaded_file(headers: &HeaderMap, body: Bytes) -> Answer<Bytes> {
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|header| header.to_str().ok());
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

async fn commit_plan(node: &Arc<Node>, plan: Plan, user: Option<&str>) -> Answer<Notices> {
    let Plan { steps, notices, contents } = plan;
    let node = node.clone();
    let user = user.map(one_line);
    // The import runs as a task of its own, so that the log tells the outcome even if the client
    // hangs up.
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
