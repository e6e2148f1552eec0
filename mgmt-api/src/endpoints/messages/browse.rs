//! `/api/queues/V/Q/messages` and `/api/exchanges/V/X/messages`

use std::sync::Arc;

use axum::extract::State;
use lebre_broker::Node;
use lebre_broker::operator::Browse;
use lebre_engine::data::Message;
use memchr::memmem::Finder;
use serde_json::{Value, json};

use super::source::SourcePath;
use crate::http::access::Caller;
use crate::http::error::{Answer, ApiError};
use crate::http::offload::message_permit;
use crate::http::query::Query;
use crate::json::content::{self, Rendering};
use crate::json::listing::Page;
use crate::json::tables;

const DEFAULT_COUNT: usize = 20;
const MAX_COUNT: usize = 1000;

pub async fn browse(
    State(node): State<Arc<Node>>,
    path: SourcePath,
    caller: Caller,
    query: Query,
) -> Answer {
    let rendering =
        Rendering::new(query.text("encoding").unwrap_or("auto"), query.number("truncate")?)?;
    let count = query.number("count")?.unwrap_or(DEFAULT_COUNT);
    if !(1..=MAX_COUNT).contains(&count) {
        return Err(ApiError::bad(format_args!("'count' must be from 1 to {MAX_COUNT}")));
    }
    let finder = query.text("contains").map(Finder::new);
    let header = Header::parse(&query)?;
    let filter = |message: &Message<'_>| {
        let parts = [message.body, message.properties, message.address];
        finder.as_ref().is_none_or(|finder| parts.iter().any(|part| finder.find(part).is_some()))
            && header.as_ref().is_none_or(|header| header.is_on(message))
    };
    let from = query.number("from")?;
    let skip = query.number("skip")?.unwrap_or(0);
    let state = query.text("state").map(|name| serde_json::from_value(name.into())).transpose();
    let state = state.map_err(|error| ApiError::bad(format_args!("'state' is an {error}")))?;
    let browse = Browse { from, skip, count, state, filter };
    let permit = message_permit().await;
    let browsed = path.operator(&node, &caller)?.browse(path.source, browse).await?;
    // Ids are strings, because they outgrow the integers of JavaScript.
    let summary =
        json!({ "next": browsed.next.map(|id| id.to_string()), "skipped": browsed.skipped });
    let answer = Page::whole(browsed.items).within(summary).answer(move |message, out| {
        let _held = &permit;
        out.put("id", message.id.to_string());
        out.put("state", message.state);
        out.put("enqueued_at", message.enqueued_at);
        if let Some(due_at) = message.due_at {
            out.put("due_at", due_at);
        }
        content::describe(message, rendering, out);
    });
    answer.await
}

struct Header<'a> {
    name: &'a str,
    /// The value to look for, both as text and as JSON. A header that is not a string is compared
    /// with the JSON.
    value: Option<(&'a str, Option<Value>)>,
}

impl<'a> Header<'a> {
    fn parse(query: &'a Query) -> Answer<Option<Self>> {
        let value =
            query.text("header_value").map(|value| (value, serde_json::from_str(value).ok()));
        match query.text("header") {
            None if value.is_some() => {
                Err(ApiError::bad("a header's value needs the header's name"))
            }
            name => Ok(name.map(|name| Self { name, value })),
        }
    }

    fn is_on(&self, message: &Message<'_>) -> bool {
        let headers = lebre_engine::message::properties(message).headers;
        headers.and_then(|headers| headers.get(self.name)).is_some_and(|found| {
            self.value.as_ref().is_none_or(|(text, json)| match tables::decode(found) {
                Value::String(found) => found == *text,
                found => json.as_ref() == Some(&found),
            })
        })
    }
}
