//! `/api/queues/V/Q/get`

use std::sync::Arc;

use axum::extract::{Path, State};
use lebre_broker::Node;
use lebre_broker::operator::{GetMode, Operator};

use super::existing;
use crate::endpoints::changes::target;
use crate::http::access::Caller;
use crate::http::error::{Answer, ApiError};
use crate::http::offload::message_permit;
use crate::json::content::{self, Rendering};
use crate::json::document::Document;
use crate::json::listing::Page;

pub async fn get(
    State(node): State<Arc<Node>>,
    Path((vhost, queue)): Path<(String, String)>,
    caller: Caller,
    fields: Document,
) -> Answer {
    let mode = match fields.required("ackmode", Document::text)? {
        // Looking is not delivery: it moves nothing, and counts towards no limit.
        "ack_requeue_true" | "reject_requeue_true" => GetMode::Peek,
        "ack_requeue_false" => GetMode::Ack,
        "reject_requeue_false" => GetMode::Reject,
        _ => {
            return Err(ApiError::bad(
                "Invalid ackmode value. Valid values are: ack_requeue_true, ack_requeue_false, \
                 reject_requeue_true, reject_requeue_false",
            ));
        }
    };
    let count = fields.required("count", Document::natural)?;
    let encoding = fields.required("encoding", Document::text)?;
    let rendering = Rendering::new(encoding, fields.natural("truncate")?)?;
    let found = existing(target(&node.catalog(), &vhost)?, &queue).map(drop);
    found.map_err(|_| ApiError::MissingTarget("queue_not_found".into()))?;
    let permit = message_permit().await;
    let messages =
        Operator::new(&node, &vhost, caller.principal())?.get(&queue, count, mode).await?;
    let answer = Page::whole(messages).answer(move |message, out| {
        let _held = &permit;
        content::describe(message, rendering, out);
        out.put("message_count", message.remaining);
    });
    answer.await
}
