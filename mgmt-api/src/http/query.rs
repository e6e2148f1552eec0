//! The parameters after the `?`.

use std::convert::Infallible;
use std::str::FromStr;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::error::{Answer, ApiError};

#[derive(Clone, Debug, Default)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    /// An empty value is the same as none.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(name, value)| name == key && !value.is_empty())
            .map(|(_, value)| &**value)
    }

    /// Whether any occurrence of `key`, which may be repeated, has this value.
    pub fn has(&self, key: &str, value: &str) -> bool {
        self.0.iter().any(|(name, given)| name == key && given == value)
    }

    /// Reads a flag in either case, since Python's clients write `True`.
    pub fn flag(&self, key: &str) -> bool {
        self.text(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Reads a flag strictly. One that guards a delete must not be misread as false.
    pub fn condition(&self, key: &str) -> Answer<bool> {
        let refusal = |_| ApiError::bad(format_args!("'{key}' must be true or false"));
        let value = self.0.iter().find(|(name, _)| name == key);
        value.map_or(Ok(false), |(_, value)| value.to_lowercase().parse().map_err(refusal))
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Answer<Option<T>> {
        let refusal = |_| ApiError::bad(format_args!("'{key}' must be a whole number"));
        self.text(key).map(|value| value.parse().map_err(refusal)).transpose()
    }
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::parse(parts.uri.query().unwrap_or_default()))
    }
}
