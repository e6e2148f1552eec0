//! Request bodies. As in RabbitMQ, they are JSON whatever their content type says.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::body::HttpBody;
use axum::extract::{FromRequest, Request};
use bytes::Bytes;
use futures_lite::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use crate::error::{Answer, ApiError};
use crate::server::Context;
use crate::tables;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A body must grow by this much within the server's patience, and takes a share of the room for
/// each such step but the first.
const STEP_BYTES: usize = 64 * 1024;
/// For all the bodies that are arriving. One that has all of it may grow to its route's limit.
const ROOM_STEPS: usize = 128 * 1024 * 1024 / STEP_BYTES;
static ROOM: Semaphore = Semaphore::const_new(ROOM_STEPS);

/// The most that a route takes, in bytes.
#[derive(Clone, Copy)]
pub struct BodyLimit(pub usize);

impl BodyLimit {
    pub const SMALL: Self = Self(1024 * 1024);
}

/// Whether some of a request's body has not been read.
#[derive(Clone)]
pub struct Unread(Arc<AtomicBool>);

impl Unread {
    pub fn watch(request: &mut Request<impl HttpBody>) -> Self {
        let unread = Self(Arc::new((!request.body().is_end_stream()).into()));
        request.extensions_mut().insert(unread.clone());
        unread
    }

    pub fn remains(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// A whole body, within its route's limit.
pub struct RawBody(pub Bytes);

impl FromRequest<Context> for RawBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, context: &Context) -> Answer<Self> {
        let BodyLimit(limit_bytes) = *request.extensions().get().unwrap_or(&BodyLimit::SMALL);
        if request.body().size_hint().lower() > limit_bytes as u64 {
            return Err(ApiError::TooLarge { limit_bytes });
        }
        let unread = request.extensions().get::<Unread>().cloned();
        let mut pieces = request.into_body().into_data_stream();
        let mut bytes = Vec::new();
        let patience = context.settings.patience;
        let mut deadline = Instant::now() + patience;
        let mut shares = Vec::new();
        while let Some(piece) =
            timeout_at(deadline, pieces.next()).await.map_err(|_| ApiError::BodyStalled)?
        {
            let piece = piece.map_err(|_| ApiError::bad("the body is incomplete"))?;
            if bytes.len() + piece.len() > limit_bytes {
                return Err(ApiError::TooLarge { limit_bytes });
            }
            let steps = (bytes.len() + piece.len()) / STEP_BYTES;
            if steps > bytes.len() / STEP_BYTES {
                deadline = Instant::now() + patience;
            }
            while shares.len() < steps.min(ROOM_STEPS) {
                let busy = |_| {
                    ApiError::Unavailable("too many large requests are arriving at once".into())
                };
                shares.push(ROOM.try_acquire().map_err(busy)?);
            }
            bytes.extend_from_slice(&piece);
        }
        if let Some(Unread(remains)) = unread {
            remains.store(false, Ordering::Relaxed);
        }
        Ok(Self(bytes.into()))
    }
}

/// Reads JSON that may start with a byte-order mark. Nothing at all stands for `{}`.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Answer<T> {
    let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    if bytes.starts_with(&[0xff, 0xfe]) || bytes.starts_with(&[0xfe, 0xff]) {
        return Err(ApiError::bad("not_json: the text is UTF-16; save it as UTF-8"));
    }
    let bytes = if bytes.trim_ascii().is_empty() { b"{}" } else { bytes };
    serde_json::from_slice(bytes).map_err(|error| {
        ApiError::bad(if error.is_data() {
            error.to_string()
        } else {
            format!("not_json: {error}")
        })
    })
}

/// A JSON object, read as leniently as RabbitMQ reads it. A null is the same as an absent key.
#[derive(Debug, Default)]
pub struct Document(pub Map<String, Value>);

impl FromRequest<Context> for Document {
    type Rejection = ApiError;

    async fn from_request(request: Request, context: &Context) -> Answer<Self> {
        match parse_json(&RawBody::from_request(request, context).await?.0)? {
            Value::Object(fields) => Ok(Self(fields)),
            _ => Err(ApiError::bad("the body must be a JSON object")),
        }
    }
}

impl Document {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    pub fn text(&self, key: &str) -> Answer<Option<&str>> {
        self.read(key, "a string", Value::as_str)
    }

    /// One that fits in an AMQP short string.
    pub fn short_text(&self, key: &str) -> Answer<Option<&str>> {
        self.read(key, "a string of up to 255 bytes", |it| it.as_str().filter(|it| it.len() <= 255))
    }

    /// It may be written as a string.
    pub fn flag(&self, key: &str) -> Answer<Option<bool>> {
        self.read(key, "true or false", |it| it.as_bool().or_else(|| it.as_str()?.parse().ok()))
    }

    /// It may be written as a string.
    pub fn integer(&self, key: &str) -> Answer<Option<i64>> {
        self.read(key, "an integer", |it| it.as_i64().or_else(|| it.as_str()?.parse().ok()))
    }

    /// An integer that fits in an unsigned type.
    pub fn natural<T: TryFrom<i64>>(&self, key: &str) -> Answer<Option<T>> {
        let refusal = |_| ApiError::bad(format_args!("'{key}' is negative or too large"));
        self.integer(key)?.map(|integer| integer.try_into().map_err(refusal)).transpose()
    }

    /// The entries of an AMQP table, which has none if the key is absent.
    pub fn table(&self, key: &str) -> Answer<Bytes> {
        let table = self.get(key).map_or(Ok(Bytes::new()), tables::from_json);
        table.map_err(|reason| ApiError::bad(format_args!("'{key}' {reason}")))
    }

    /// For a key that must be there: `body.required("type", Document::text)`.
    pub fn required<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Self, &str) -> Answer<Option<T>>,
    ) -> Answer<T> {
        read(self, key)?.ok_or_else(|| ApiError::bad(format_args!("'{key}' is missing")))
    }

    fn read<'a, T>(
        &'a self,
        key: &str,
        expected: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Answer<Option<T>> {
        let refusal = || ApiError::bad(format_args!("'{key}' must be {expected}"));
        self.get(key).map(|value| convert(value).ok_or_else(refusal)).transpose()
    }
}
