//! The management API. Paths are relative to `/api/`, unless they begin with a slash.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use minreq::{Method, Request};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::PATIENCE;

#[derive(Clone)]
pub struct Http {
    address: String,
    credentials: Option<String>,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: i32,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Answer {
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
    pub fn get(&self, path: &str) -> Answer {
        self.request("GET", path, "")
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Answer {
        self.request("PUT", path, body.to_string())
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Answer {
        self.request("POST", path, body.to_string())
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Answer {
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
    pub fn request(&self, method: &str, path: &str, body: impl Into<Vec<u8>>) -> Answer {
        self.send(method, path, body.into()).unwrap_or_else(|error| {
            panic!("no answer to {method} {path} from {}: {error}", self.address)
        })
    }

    /// Returns the status code.
    pub fn put_vhost(&self, name: &str) -> i32 {
        self.request("PUT", &format!("vhosts/{}", segment(name)), "").status
    }

    /// Returns the status code.
    pub fn delete_vhost(&self, name: &str) -> i32 {
        self.delete(&format!("vhosts/{}", segment(name))).status
    }

    /// Returns the status code and the body.
    pub fn health_check(&self, check: &str) -> (i32, String) {
        let answer = self.get(&format!("health/checks/{check}"));
        (answer.status, answer.body)
    }

    /// For clean-up, which must not panic while a failed test unwinds.
    pub(crate) fn discard(&self, path: &str) {
        if let Err(error) = self.send("DELETE", path, Vec::new()) {
            eprintln!("{path} was left behind: {error}");
        }
    }

    /// For a broker that may be down.
    pub fn send(&self, method: &str, path: &str, body: Vec<u8>) -> Result<Answer, minreq::Error> {
        let root = if path.starts_with('/') { "" } else { "/api/" };
        let method = match method {
            "HEAD" => Method::Head,
            other => Method::Custom(other.to_owned()),
        };
        let mut request = Request::new(method, format!("http://{}{root}{path}", self.address))
            .with_timeout(PATIENCE.as_secs())
            .with_header("Content-Type", "application/json")
            .with_headers(self.headers.clone())
            .with_body(body);
        if let Some(credentials) = &self.credentials {
            let encoded = BASE64_STANDARD.encode(credentials);
            request = request.with_header("Authorization", format!("Basic {encoded}"));
        }
        let response = request.send()?;
        let body = String::from_utf8_lossy(response.as_bytes()).into_owned();
        Ok(Answer { status: response.status_code, headers: response.headers, body })
    }
}
