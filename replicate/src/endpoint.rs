//! The protocol and the address of a gateway or a replica.

use std::fmt::{self, Display};
use std::str::FromStr;

use lebre_client_common::Error;
use percent_encoding::percent_decode_str;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Redis,
    Http,
}

/// Where a gateway or a replica listens: `redis://[[USER]:PASSWORD@]HOST:PORT` or `http://HOST:PORT`.
#[derive(Clone)]
pub struct Endpoint {
    pub(crate) protocol: Protocol,
    pub(crate) address: String,
    pub(crate) user: String,
    pub(crate) password: Option<String>,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Redis => "redis",
            Self::Http => "http",
        }
    }
}

impl Endpoint {
    /// Sets the password, unless the URL had one.
    #[must_use]
    pub fn or_password(self, password: Option<String>) -> Self {
        Self { password: self.password.or(password), ..self }
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    /// No error quotes the URL, which may hold a password.
    fn from_str(text: &str) -> Result<Self, Error> {
        let wrong =
            || Error::invalid("expected redis://[[USER]:PASSWORD@]HOST:PORT or http://HOST:PORT");
        let url = url::Url::parse(text).map_err(|_| wrong())?;
        let (protocol, usual_port) = match url.scheme() {
            "redis" => (Protocol::Redis, 6379),
            "http" if url.username().is_empty() && url.password().is_none() => (Protocol::Http, 80),
            _ => return Err(wrong()),
        };
        let is_bare = ["", "/"].contains(&url.path()) && url.query().is_none();
        let host = url.host_str().filter(|_| is_bare).ok_or_else(wrong)?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Ok(Self {
            protocol,
            address: format!("{host}:{}", url.port().unwrap_or(usual_port)),
            user: decode(url.username()),
            password: url.password().map(decode),
        })
    }
}

impl Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}://{}", self.protocol.name(), self.address)
    }
}
