//! A service that is an HTTP endpoint.

use std::error::Error as _;
use std::time::{Duration, SystemTime};

use percent_encoding::{CONTROLS, utf8_percent_encode};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{RequestBuilder, StatusCode};
use serde_json::Value;

use super::command::MAX_READ_BYTES;
use super::service::{parse_output, too_large};
use crate::{Call, Failure};

const SHOWN_BODY_BYTES: usize = 500;

/// The URL may hold a secret, and errors go into the history.
fn failure(error: reqwest::Error) -> Failure {
    let is_sent = !error.is_connect();
    let error = error.without_url();
    let cause = std::iter::successors(error.source(), |it| (*it).source()).last();
    let text = cause.map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
    Failure { is_outcome_unknown: is_sent, ..Failure::passing(text) }
}

/// RFC 9110 allows a number of seconds, or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

pub async fn post(request: RequestBuilder, call: Call) -> Result<Value, Failure> {
    let encoded = |key| utf8_percent_encode(key, CONTROLS).to_string();
    let mut request = request
        .header("content-type", "application/json")
        .header("idempotency-key", encoded(&call.key));
    if let Some(undoes) = &call.undoes {
        request = request
            .header("lebre-undoes", encoded(&undoes.key))
            .header("lebre-outcome", undoes.outcome());
    }
    let mut response =
        request.body(Value::Object(call.input).to_string()).send().await.map_err(failure)?;
    let status = response.status();
    let mut body = Vec::new();
    while body.len() <= MAX_READ_BYTES
        && let Some(piece) = response.chunk().await.map_err(failure)?
    {
        body.extend(piece);
    }
    let error = format!(
        "HTTP {status}: {}",
        String::from_utf8_lossy(&body[..body.len().min(SHOWN_BODY_BYTES)]).trim()
    );
    let passing = || {
        Failure::passing(&error).retry_after(retry_after(response.headers()).unwrap_or_default())
    };
    match status {
        _ if status.is_success() && body.len() > MAX_READ_BYTES => Err(too_large()),
        _ if status.is_success() => parse_output(&body),
        StatusCode::REQUEST_TIMEOUT | StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS => {
            Err(passing())
        }
        // A proxy says so, and does not know what the service behind it has done.
        StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => {
            Err(passing().with_unknown_outcome())
        }
        _ if status.is_server_error() => Err(passing()),
        _ => Err(Failure::for_good(&error)),
    }
}
