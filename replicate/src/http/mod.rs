//! HTTP/1.1, as a gateway serves it and as a cursor speaks it to a replica.

mod child;
mod connection;
mod front;
mod position_file;
mod replica;

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

pub use self::front::serve;
pub use self::replica::{PositionSource, Replica};

const POSITION: &str = "lebre-position";
/// These headers are about one connection and not about the message, so a proxy drops them.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "expect",
    "http2-settings",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

#[derive(Serialize, Deserialize)]
struct Request {
    method: String,
    target: String,
    headers: Headers,
    body: Bytes,
}

#[derive(Serialize, Deserialize)]
struct Response {
    status: u16,
    headers: Headers,
    body: Bytes,
}

#[derive(Serialize, Deserialize)]
struct Headers(Vec<(String, Bytes)>);

impl Headers {
    /// Keeps the headers that a proxy passes on, except for the cursor's own `lebre-` headers.
    fn of(headers: &HeaderMap) -> Self {
        let named: Vec<_> = headers
            .get_all(CONNECTION)
            .iter()
            .flat_map(|value| value.to_str().unwrap_or("").split(','))
            .collect();
        let is_passed = |name: &str| {
            !HOP_BY_HOP.contains(&name)
                && !name.starts_with("lebre-")
                && !named.iter().any(|listed| listed.trim().eq_ignore_ascii_case(name))
        };
        let passed = headers.iter().filter(|(name, _)| is_passed(name.as_str()));
        Self(
            passed
                .map(|(name, value)| (name.to_string(), Bytes::copy_from_slice(value.as_bytes())))
                .collect(),
        )
    }

    fn into_map(self) -> Option<HeaderMap> {
        let mut map = HeaderMap::new();
        for (name, value) in self.0 {
            map.try_append(
                HeaderName::try_from(name).ok()?,
                HeaderValue::from_maybe_shared(value).ok()?,
            )
            .ok()?;
        }
        Some(map)
    }
}

/// Whether a media type, which may have parameters, is that of server-sent events.
fn is_event_stream(media_type: &str) -> bool {
    let name = media_type.split(';').next().unwrap_or_default();
    name.trim().eq_ignore_ascii_case("text/event-stream")
}

impl Response {
    fn error(status: u16, why: &str) -> Self {
        let headers = Headers(vec![(CONTENT_TYPE.to_string(), "text/plain; charset=utf-8".into())]);
        Self { status, headers, body: format!("{why}\n").into() }
    }
}
