//! `/api/queues/V/Q/move` and `/replay`, and `/api/exchanges/V/X/move`

use std::ops::Range;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use lebre_broker::Node;
use lebre_broker::operator::{Destination, MessageId, MessageState, Moved, Selection, Source};
use serde::Deserialize;
use serde_json::{Value, json};

use super::source::SourcePath;
use crate::http::access::Caller;
use crate::http::body::RawBody;
use crate::http::error::{Answer, ApiError};
use crate::json::document::parse_json;

/// An unknown key is refused: a misspelt `ids` would otherwise move the whole queue.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    to: Option<String>,
    /// Whether a replay goes to where each message first died, instead of where it last did.
    #[serde(default)]
    first: bool,
    ids: Option<Vec<String>>,
    state: Option<MessageState>,
    count: Option<u64>,
    /// Ranges of ids, as `START-END,START-END`.
    resume: Option<String>,
}

impl Request {
    fn selection(&self) -> Answer<Selection> {
        let range = |text: &str| {
            let (start, end) = text.split_once('-')?;
            Some(start.parse().ok()?..end.parse().ok()?)
        };
        let one =
            |id: &String| id.parse().ok().and_then(|id: MessageId| Some(id..id.checked_add(1)?));
        let ranges: Option<Option<Vec<Range<MessageId>>>> = match (&self.resume, &self.ids) {
            (Some(token), _) => Some(token.split(',').map(range).collect()),
            (None, ids) => ids.as_ref().map(|ids| ids.iter().map(one).collect()),
        };
        let refusal = || ApiError::bad("'ids' and 'resume' must be as the broker gave them");
        let ranges = ranges.map(|ranges| ranges.ok_or_else(refusal)).transpose()?;
        Ok(Selection { ranges, state: self.state, max_count: self.count.unwrap_or(u64::MAX) })
    }
}

pub async fn move_to(
    State(node): State<Arc<Node>>,
    path: SourcePath,
    caller: Caller,
    RawBody(body): RawBody,
) -> Answer<Json<Value>> {
    let request: Request = parse_json(&body)?;
    if request.first {
        return Err(ApiError::bad("a move takes no 'first': each message goes to 'to'"));
    }
    let target = request.to.as_deref().ok_or_else(|| ApiError::bad("'to' is missing"))?;
    relocate(&node, path, &caller, &request, Destination::Queue(target.into())).await
}

pub async fn replay(
    State(node): State<Arc<Node>>,
    path: SourcePath,
    caller: Caller,
    RawBody(body): RawBody,
) -> Answer<Json<Value>> {
    let request: Request = parse_json(&body)?;
    if request.to.is_some() {
        return Err(ApiError::bad("a replay takes no 'to': each message goes to where it died"));
    }
    let destination = if request.first { Destination::FirstDeath } else { Destination::LastDeath };
    relocate(&node, path, &caller, &request, destination).await
}

async fn relocate(
    node: &Arc<Node>,
    path: SourcePath,
    caller: &Caller,
    request: &Request,
    destination: Destination,
) -> Answer<Json<Value>> {
    let operator = path.operator(node, caller)?;
    let Moved { moved, left, reason, rest } =
        operator.relocate(path.source.clone(), request.selection()?, destination).await?;
    let (queue, exchange) = match &path.source {
        Source::Queue(name) => (Some(&**name), None),
        Source::Exchange(name) => (None, Some(&**name)),
    };
    tracing::info!(
        user = caller.name().map(|name| &**name),
        vhost = path.vhost,
        queue,
        exchange,
        to = request.to,
        moved,
        left,
        "moved messages"
    );
    let rest: Vec<_> = rest.iter().map(|range| format!("{}-{}", range.start, range.end)).collect();
    let resume = (!rest.is_empty()).then(|| rest.join(","));
    Ok(Json(json!({ "moved": moved, "left": left, "reason": reason, "resume": resume })))
}
