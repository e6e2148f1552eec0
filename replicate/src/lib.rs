//! Makes an unmodified, deterministic server fault-tolerant from outside.
//!
//! A [`Gateway`] appends its clients' requests to a stream. A [`Cursor`] feeds that stream to one
//! replica, and sends the replies back. The client gets the first, unless replicas are known to differ.

pub mod cli;
mod cursor;
mod gateway;
mod http;
mod ledger;
mod log;
mod position;
mod redis;
mod seed;
mod votes;
mod wire;

use std::fmt::{self, Display};
use std::str::FromStr;

use lebre_client_common::Error;
use percent_encoding::percent_decode_str;

pub use self::cursor::{Cursor, Halt};
pub use self::gateway::Gateway;
pub use self::http::Keeper;
pub use self::position::{Position, RequestId};

const MAX_REQUEST_BYTES: usize = 4 * 1024 * 1024;
const MAX_REPLY_BYTES: usize = 8 * 1024 * 1024;
/// Redis keeps all the replies of a transaction in memory at once.
const MAX_GROUP_REQUESTS: usize = 1000;
const REPLY_TOO_LARGE: &str = "the request is applied, but its reply is larger than 8 MiB";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Redis,
    Http,
}

/// Where a gateway or a replica listens: `redis://[[USER]:PASSWORD@]HOST:PORT` or `http://HOST:PORT`.
#[derive(Clone)]
pub struct Endpoint {
    protocol: Protocol,
    address: String,
    user: String,
    password: Option<String>,
}

impl Protocol {
    fn name(self) -> &'static str {
        match self {
            Self::Redis => "redis",
            Self::Http => "http",
        }
    }
}

impl Endpoint {
    /// For a Redis URL that has none.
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
