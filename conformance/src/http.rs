//! A blocking HTTP client for the management API. Paths are relative to `/api/`, unless they begin with a slash.

use std::collections::HashMap;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderName};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::net::TcpStream;

use crate::runtime::wait_for;
use crate::wait::TIMEOUT;

#[derive(Clone)]
pub struct Http {
    address: String,
    credentials: Option<String>,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Response {
    /// An empty body is `null`.
    #[track_caller]
    pub fn json(&self) -> Value {
        if self.body.is_empty() {
            return Value::Null;
        }
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

/// A name as it goes into a path or a query.
pub fn segment(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

impl Http {
    /// A client that logs in as guest.
    pub fn new(address: &str) -> Self {
        let credentials = Some("guest:guest".to_owned());
        Self { address: address.to_owned(), credentials, headers: Vec::new() }
    }

    /// Logs in with `user:password` instead, or not at all.
    #[must_use]
    pub fn with_credentials(self, credentials: Option<&str>) -> Self {
        Self { credentials: credentials.map(str::to_owned), ..self }
    }

    /// Sends this header with every request. `Content-Type` is otherwise JSON's.
    #[must_use]
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.request("GET", path, "")
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Response {
        self.request("PUT", path, body.to_string())
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Response {
        self.request("POST", path, body.to_string())
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Response {
        self.request("DELETE", path, "")
    }

    /// A GET that must succeed.
    #[track_caller]
    pub fn read(&self, path: &str) -> Value {
        let answer = self.get(path);
        assert_eq!(answer.status, 200, "GET {path}: {}", answer.body);
        answer.json()
    }

    /// A PUT that must succeed.
    #[track_caller]
    pub fn write(&self, path: &str, body: &Value) {
        let answer = self.put(path, body);
        assert!(matches!(answer.status, 201 | 204), "PUT {path}: {answer:?}");
    }

    /// A DELETE that must succeed.
    #[track_caller]
    pub fn remove(&self, path: &str) {
        let answer = self.delete(path);
        assert_eq!(answer.status, 204, "DELETE {path}: {}", answer.body);
    }

    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: impl Into<Vec<u8>>) -> Response {
        self.send(method, path, body.into()).unwrap_or_else(|error| {
            panic!("no answer to {method} {path} from {}: {error:#}", self.address)
        })
    }

    /// Returns the status code.
    pub fn put_vhost(&self, name: &str) -> u16 {
        self.request("PUT", &format!("vhosts/{}", segment(name)), "").status
    }

    /// Returns the status code.
    pub fn delete_vhost(&self, name: &str) -> u16 {
        self.delete(&format!("vhosts/{}", segment(name))).status
    }

    /// Returns the status code and the body.
    pub fn health_check(&self, check: &str) -> (u16, String) {
        let answer = self.get(&format!("health/checks/{check}"));
        (answer.status, answer.body)
    }

    /// A DELETE for clean-up, which must not panic while a failed test unwinds.
    pub(crate) fn discard(&self, path: &str) {
        if let Err(error) = self.send("DELETE", path, Vec::new()) {
            eprintln!("{path} was left behind: {error:#}");
        }
    }

    /// A request that may get no response, as from a broker that is down.
    pub fn send(&self, method: &str, path: &str, body: Vec<u8>) -> Result<Response> {
        let root = if path.starts_with('/') { "" } else { "/api/" };
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{root}{path}"))
            .header(HOST, &self.address)
            .header(CONTENT_TYPE, "application/json")
            .body(Full::from(body))?;
        for (name, value) in &self.headers {
            request.headers_mut().insert(name.parse::<HeaderName>()?, value.parse()?);
        }
        if let Some(credentials) = &self.credentials {
            let encoded = BASE64_STANDARD.encode(credentials);
            request.headers_mut().insert(AUTHORIZATION, format!("Basic {encoded}").parse()?);
        }
        let response = round_trip(self.address.clone(), request);
        wait_for(async { tokio::time::timeout(TIMEOUT, response).await.context("timed out")? })
    }
}

/// Sends one request on a connection of its own.
async fn round_trip(address: String, request: Request<Full<Bytes>>) -> Result<Response> {
    let socket = TcpStream::connect(address).await?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let headers = head.headers.iter().map(|(name, value)| (name.to_string(), text(value.as_ref())));
    let headers = headers.collect();
    let body = text(&body.collect().await?.to_bytes());
    Ok(Response { status: head.status.as_u16(), headers, body })
}
