//! A service that is an HTTP endpoint.

use std::error::Error as _;

use percent_encoding::{CONTROLS, utf8_percent_encode};
use reqwest::{RequestBuilder, StatusCode};
use serde_json::Value;

use super::command::MAX_READ_BYTES;
use super::service::{parse_output, too_large};
use crate::{Call, Failure};

const SHOWN_BODY_BYTES: usize = 500;

/// The URL may hold a secret, and errors go into the history.
fn failure(error: reqwest::Error) -> Failure {
    let error = error.without_url();
    let cause = std::iter::successors(error.source(), |it| (*it).source()).last();
    Failure::passing(cause.map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}")))
}

pub async fn post(request: RequestBuilder, call: Call) -> Result<Value, Failure> {
    let request = request
        .header("content-type", "application/json")
        .header("idempotency-key", utf8_percent_encode(&call.key, CONTROLS).to_string());
    let mut response =
        request.body(Value::Object(call.input).to_string()).send().await.map_err(failure)?;
    let (status, mut body) = (response.status(), Vec::new());
    while body.len() <= MAX_READ_BYTES
        && let Some(piece) = response.chunk().await.map_err(failure)?
    {
        body.extend(piece);
    }
    let error = format!(
        "HTTP {status}: {}",
        String::from_utf8_lossy(&body[..body.len().min(SHOWN_BODY_BYTES)]).trim()
    );
    match status {
        _ if status.is_success() && body.len() > MAX_READ_BYTES => Err(too_large()),
        _ if status.is_success() => parse_output(&body),
        StatusCode::REQUEST_TIMEOUT | StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS => {
            Err(Failure::passing(error))
        }
        _ if status.is_server_error() => Err(Failure::passing(error)),
        _ => Err(Failure::for_good(error)),
    }
}
