//! `/api/worklist/V` and `/api/worklist/V/ROLE`

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use lebre_codec::Properties;
use lebre_engine::catalog::Right;
use lebre_workflow::names::{ROLES, exchange_of, worklist_of};
use lebre_workflow::{Brief, Item, Request};
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, sleep};

use super::Streams;
use crate::context::Context;
use crate::http::access::Caller;
use crate::http::body::RawBody;
use crate::http::error::{Answer, ApiError};
use crate::http::query::Query;
use crate::http::scope::Scope;
use crate::json::document::parse_json;
use crate::json::listing::Listing;
use crate::worklists::Followed;

const OUTCOME_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The role's worklist as it is now, if the role has one.
async fn current(
    context: &Context,
    streams: &Streams,
    role: &str,
) -> Answer<Option<OwnedMutexGuard<Followed>>> {
    let Some(stream) = streams.open(&worklist_of(role)).await? else { return Ok(None) };
    context.worklists.update(stream).await.map(Some)
}

struct Task {
    brief: Arc<Brief>,
    /// The task's state, as the caller may see it.
    view: Value,
}

/// The open tasks of the roles that the caller may read. `mine` picks those in which they have a part.
pub async fn list(
    State(context): State<Context>,
    streams: Streams,
    scope: Scope,
    caller: Caller,
    query: Query,
    listing: Listing,
) -> Answer {
    let mut roles = BTreeSet::new();
    let mut names = streams.existing(ROLES).await?;
    let read = names.read(0..u64::MAX, |_, message| {
        roles.extend(serde_json::from_slice::<String>(message.body));
    });
    read.await?;
    let vhost = scope.vhost()?;
    let principal = caller.principal();
    let user = caller.name().map_or("", |name| name);
    let wants_own = query.text("mine").map(|_| query.condition("mine")).transpose()?;
    let mut tasks = Vec::new();
    for role in roles {
        let followed = match current(&context, &streams, &role).await {
            Ok(Some(followed)) => followed,
            Ok(None) | Err(ApiError::NotAuthorised(_)) => continue,
            Err(error) => return Err(error),
        };
        let exchange = exchange_of(&role);
        let may_ask =
            vhost.access(&principal).check(Right::Write, vhost.exchange_resource(&exchange));
        for (brief, item) in followed.worklist.open() {
            if wants_own.is_none_or(|own| own == item.lease_of(user).is_some()) {
                tasks.push(Task { brief: brief.clone(), view: view(item, user, may_ask.is_ok()) });
            }
        }
    }
    let listing = listing.searching(&["node", "instance", "process", "role.name"]);
    listing
        .answer(
            &["since", "id"],
            || tasks,
            |Task { brief, view }, out| {
                out.put_with("id", || brief.id());
                out.put("instance", &brief.instance);
                out.put("node", &brief.node);
                out.put("round", brief.round);
                out.put("process", &brief.process);
                out.put("role", &brief.role);
                out.put("input", &brief.input);
                out.put("outputs", &brief.outputs);
                out.put("undoes", &brief.undoes);
                out.put("since", brief.since);
                out.put("overdue_at", brief.overdue_at);
                out.put_all(view);
            },
        )
        .await
}

fn view(item: &Item, user: &str, may_ask: bool) -> Value {
    json!({
        "leases": item.state.leases,
        "lease": item.lease_of(user).and_then(|lease| lease.id.as_ref()),
        "actions": if may_ask { item.actions_of(user) } else { Vec::new() },
    })
}

/// Sends a request and waits for its outcome. A repeated request gets the outcome of the first.
pub async fn submit(
    State(context): State<Context>,
    streams: Streams,
    Path((_, role)): Path<(String, String)>,
    caller: Caller,
    RawBody(body): RawBody,
) -> Answer<Json<Value>> {
    let request: Request = parse_json(&body)?;
    request.check().map_err(ApiError::bad)?;
    let user = caller.name().ok_or_else(|| ApiError::bad("a request needs a user"))?;
    current(&context, &streams, &role).await?.ok_or(ApiError::NotFound)?;
    let properties = Properties {
        content_type: Some(b"application/json"),
        delivery_mode: Some(2),
        user_id: Some(user.as_bytes()),
        ..Properties::default()
    };
    let json = serde_json::to_vec(&request).map_err(ApiError::bad)?;
    let publication = streams.operator.publish(&exchange_of(&role), "", &properties, &json).await?;
    if !publication.confirmed()? {
        return Err(ApiError::bad("the request reached no queue"));
    }
    let deadline = Instant::now() + OUTCOME_TIMEOUT;
    while Instant::now() < deadline {
        let followed = current(&context, &streams, &role).await?;
        let verdict = followed.ok_or(ApiError::NotFound)?.worklist.outcome(&request);
        match verdict {
            Some(Ok(())) => return Ok(Json(json!({ "outcome": "applied" }))),
            Some(Err(why)) => return Ok(Json(json!({ "outcome": "refused", "reason": why }))),
            None => sleep(POLL_INTERVAL).await,
        }
    }
    Ok(Json(json!({ "outcome": "unanswered" })))
}
