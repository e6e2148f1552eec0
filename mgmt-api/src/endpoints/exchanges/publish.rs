//! `/api/exchanges/V/X/publish`

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lebre_amqp091::Exception;
use lebre_broker::Node;
use lebre_broker::operator::{Operator, Publication};
use lebre_codec::Properties;
use lebre_engine::{Error, ErrorKind};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::from_path;
use crate::endpoints::changes::target;
use crate::http::access::Caller;
use crate::http::body::{BodyLimit, RawBody};
use crate::http::error::{Answer, ApiError};
use crate::http::offload::offload;
use crate::http::query::Query;
use crate::json::content::properties_from_json;
use crate::json::document::{Document, parse_json};

/// The body may be large, so none of it becomes a tree of values before its size is known.
#[derive(Deserialize)]
struct Request {
    routing_key: String,
    properties: Box<RawValue>,
    payload: String,
    payload_encoding: String,
}

struct Message {
    routing_key: String,
    properties: Vec<u8>,
    body: Vec<u8>,
}

impl Message {
    fn parse(json: &[u8]) -> Answer<Self> {
        let Request { routing_key, properties, payload, payload_encoding } = parse_json(json)?;
        if routing_key.len() > usize::from(u8::MAX) {
            return Err(ApiError::bad("'routing_key' must be a string of up to 255 bytes"));
        }
        let BodyLimit(limit_bytes) = BodyLimit::SMALL;
        if properties.get().len() > limit_bytes {
            return Err(ApiError::bad(format_args!("'properties' is over {limit_bytes} bytes")));
        }
        let properties = match parse_json(properties.get().as_bytes())? {
            Value::Object(fields) => Document(fields),
            // RabbitMQ's `get` writes this for none, and scripts send it back.
            Value::Array(items) if items.is_empty() => Document::default(),
            _ => return Err(ApiError::bad("'properties' must be an object")),
        };
        let body = match payload_encoding.as_str() {
            "string" => payload.into(),
            "base64" => decode_base64(payload)?,
            _ => return Err(ApiError::bad("'payload_encoding' must be string or base64")),
        };
        Ok(Self { routing_key, properties: properties_from_json(&properties)?, body })
    }
}

/// The `base64` command breaks its lines.
fn decode_base64(mut text: String) -> Answer<Vec<u8>> {
    text.retain(|character| !character.is_ascii_whitespace());
    BASE64_STANDARD.decode(text).map_err(|_| ApiError::bad("'payload' is not base64"))
}

pub async fn publish(
    State(node): State<Arc<Node>>,
    Path((vhost, exchange)): Path<(String, String)>,
    caller: Caller,
    query: Query,
    RawBody(json): RawBody,
) -> Answer<Json<Value>> {
    caller.check_may_open(target(&node.catalog(), &vhost)?)?;
    let operator = Operator::new(&node, &vhost, caller.principal())?;
    let Message { routing_key, properties, body } =
        offload(move || Message::parse(&json)).await??;
    let properties = Properties::parse(&properties).map_err(ApiError::bad)?;
    let exchange = from_path(&exchange);
    let publication = operator.publish(exchange, &routing_key, &properties, &body).await;
    let publication = publication.map_err(refusal)?;
    let Publication { is_routed, is_refused, full, duplicate_in, others } = &publication;
    // A refusal whose queue is not known, after a failover, has only RabbitMQ's answer.
    if query.condition("details")? && (!is_refused || !full.is_empty()) {
        let others = (full.len() + duplicate_in.len() > 0).then_some(others);
        return Ok(Json(
            json!({ "routed": is_routed, "full": full, "duplicate_in": duplicate_in, "others": others }),
        ));
    }
    Ok(Json(json!({ "routed": publication.confirmed().map_err(refusal)? })))
}

/// RabbitMQ answers 400 with the close of the channel that it published on.
fn refusal(error: Error) -> ApiError {
    match error.kind {
        ErrorKind::AccessRefused | ErrorKind::PreconditionFailed => {
            let close = Exception::from(error);
            ApiError::bad(format_args!("{} {}", close.code as u16, close.reply_text()))
        }
        ErrorKind::NotFound => ApiError::MissingTarget("exchange_not_found".into()),
        _ => error.into(),
    }
}
