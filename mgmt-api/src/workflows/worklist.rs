//! `/api/worklist/V` and `/api/worklist/V/ROLE`

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use lebre_broker::QueueKey;
use lebre_broker::catalog::Right;
use lebre_codec::Properties;
use lebre_workflow::names::{ROLES, exchange_of, worklist_of};
use lebre_workflow::{Brief, Item, Request, Worklist};
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, sleep};

use super::Streams;
use crate::access::Caller;
use crate::body::{RawBody, parse_json};
use crate::error::{Answer, ApiError};
use crate::listing::Listing;
use crate::query::Query;
use crate::scope::Scope;
use crate::server::Context;

/// A worklist that nobody has asked for in this time is read anew.
const KEPT_FOR: Duration = Duration::from_mins(1);
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// The worklists that are in use, so that each request reads only the notices that are new.
#[derive(Default)]
pub struct Worklists(Mutex<HashMap<QueueKey, Weak<tokio::sync::Mutex<Followed>>>>);

#[derive(Default)]
struct Followed {
    worklist: Worklist,
    next_offset: u64,
    held_until: Option<Instant>,
}

impl Worklists {
    /// The role's worklist as it is now, if it has one.
    async fn update(
        &self,
        streams: &Streams,
        role: &str,
    ) -> Answer<Option<OwnedMutexGuard<Followed>>> {
        let Some(mut stream) = streams.open(&worklist_of(role)).await? else { return Ok(None) };
        let shared = {
            let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            all.retain(|_, followed| followed.strong_count() > 0);
            let shared = all.get(&stream.key()).and_then(Weak::upgrade).unwrap_or_default();
            all.insert(stream.key(), Arc::downgrade(&shared));
            shared
        };
        let mut followed = shared.clone().lock_owned().await;
        if followed.held_until.is_none_or(|until| until < Instant::now() + KEPT_FOR) {
            let until = *followed.held_until.insert(Instant::now() + 2 * KEPT_FOR);
            tokio::spawn(async move {
                tokio::time::sleep_until(until).await;
                drop(shared);
            });
        }
        let read = stream.read(followed.next_offset..u64::MAX, |offset, message| {
            followed.worklist.hear(message.body);
            followed.next_offset = offset + 1;
        });
        read.await?;
        Ok(Some(followed))
    }
}

struct Task {
    brief: Arc<Brief>,
    /// What the caller sees of its state.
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
    let user = caller.name().map(|name| &**name);
    let wants_own = query.text("mine").map(|_| query.condition("mine")).transpose()?;
    let mut tasks = Vec::new();
    for role in roles {
        let followed = match context.worklists.update(&streams, &role).await {
            Ok(Some(followed)) => followed,
            Ok(None) | Err(ApiError::NotAuthorised(_)) => continue,
            Err(error) => return Err(error),
        };
        let exchange = exchange_of(&role);
        let may_ask = vhost.access(user).check(Right::Write, vhost.exchange_resource(&exchange));
        let user = user.unwrap_or_default();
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

/// Sends a request and waits for its verdict. One that is sent again gets the verdict of the first.
pub async fn ask(
    State(context): State<Context>,
    streams: Streams,
    Path((_, role)): Path<(String, String)>,
    caller: Caller,
    RawBody(body): RawBody,
) -> Answer<Json<Value>> {
    let request: Request = parse_json(&body)?;
    request.check().map_err(ApiError::bad)?;
    let user = caller.name().ok_or_else(|| ApiError::bad("a request needs a user"))?;
    context.worklists.update(&streams, &role).await?.ok_or(ApiError::NotFound)?;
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
    let deadline = Instant::now() + ANSWER_WITHIN;
    while Instant::now() < deadline {
        let followed = context.worklists.update(&streams, &role).await?;
        let verdict = followed.ok_or(ApiError::NotFound)?.worklist.verdict(&request);
        match verdict {
            Some(Ok(())) => return Ok(Json(json!({ "outcome": "applied" }))),
            Some(Err(why)) => return Ok(Json(json!({ "outcome": "refused", "reason": why }))),
            None => sleep(LOOK_EVERY).await,
        }
    }
    Ok(Json(json!({ "outcome": "unanswered" })))
}
