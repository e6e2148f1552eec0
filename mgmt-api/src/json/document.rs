//! Request bodies as JSON. As in RabbitMQ, the content type of the request is ignored.

use std::sync::Arc;

use axum::extract::{FromRef, FromRequest, Request};
use bytes::Bytes;
use lebre_engine::catalog::Name;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::tables;
use crate::http::body::RawBody;
use crate::http::error::{Answer, ApiError, invalid};
use crate::http::settings::Settings;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Reads JSON that may start with a byte-order mark. An empty body stands for `{}`.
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

impl<S: Sync> FromRequest<S> for Document
where
    Arc<Settings>: FromRef<S>,
{
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        match parse_json(&RawBody::from_request(request, state).await?.0)? {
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

    /// Reads text that fits in an AMQP short string.
    pub fn short_text(&self, key: &str) -> Answer<Option<&str>> {
        self.read(key, "a string of up to 255 bytes", |value| {
            value.as_str().filter(|text| text.len() <= 255)
        })
    }

    /// Reads a boolean, which may be written as a string.
    pub fn flag(&self, key: &str) -> Answer<Option<bool>> {
        self.read(key, "true or false", |value| {
            value.as_bool().or_else(|| value.as_str()?.parse().ok())
        })
    }

    /// Reads an integer, which may be written as a string.
    pub fn integer(&self, key: &str) -> Answer<Option<i64>> {
        self.read(key, "an integer", |value| {
            value.as_i64().or_else(|| value.as_str()?.parse().ok())
        })
    }

    /// Reads an integer that must fit in an unsigned type.
    pub fn natural<T: TryFrom<i64>>(&self, key: &str) -> Answer<Option<T>> {
        let refusal = |_| ApiError::bad(format_args!("'{key}' is negative or too large"));
        self.integer(key)?.map(|integer| integer.try_into().map_err(refusal)).transpose()
    }

    /// Reads the entries of an AMQP table. An absent key gives an empty table.
    pub fn table(&self, key: &str) -> Answer<Bytes> {
        let table = self.get(key).map_or(Ok(Bytes::new()), tables::from_json);
        table.map_err(|reason| ApiError::bad(format_args!("'{key}' {reason}")))
    }

    /// Reads a key that must be present, as in `body.required("type", Document::text)`.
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

/// Reads `tags`, which is a list or one string with commas.
pub fn tags(body: &Document) -> Answer<Option<Vec<Name>>> {
    let tags: Option<Vec<_>> = match body.get("tags") {
        None => return Ok(None),
        Some(Value::String(tags)) => Some(tags.split(',').collect()),
        Some(Value::Array(tags)) => tags.iter().map(Value::as_str).collect(),
        Some(_) => None,
    };
    let tags = tags.ok_or_else(|| ApiError::bad("'tags' must be a string or a list of strings"))?;
    Ok(Some(
        tags.into_iter().map(str::trim).filter(|tag| !tag.is_empty()).map(Name::from).collect(),
    ))
}

/// Reads the object under `key`. An absent key gives an empty object, and so does `[]`, which
/// RabbitMQ writes for one.
pub fn nested(body: &Document, key: &str) -> Answer<Document> {
    match body.get(key) {
        None => Ok(Document::default()),
        Some(Value::Array(items)) if items.is_empty() => Ok(Document::default()),
        Some(Value::Object(fields)) => Ok(Document(fields.clone())),
        Some(_) => Err(ApiError::bad(format_args!("'{key}' must be an object"))),
    }
}

/// Reads the `value` of a parameter or a limit. Here a null is a value, unlike an absent key.
pub fn value_of(body: &Document) -> Answer<&Value> {
    body.0.get("value").ok_or_else(|| ApiError::bad("'value' is missing"))
}

/// Reads a priority or a limit, which RabbitMQ does not accept as a string.
pub fn whole_number(name: &str, value: &Value) -> Answer<i64> {
    let with_point = || value.to_string().strip_suffix(".0")?.parse().ok();
    let refusal = || invalid(format_args!("{name} should be a whole number, without quotes"));
    value.as_i64().or_else(with_point).ok_or_else(refusal)
}
