//! The management API.

use base64::prelude::{BASE64_STANDARD, Engine};
use minreq::{Method, Request, Response};

use crate::PATIENCE;

pub struct Http {
    address: String,
    credentials: Option<String>,
}

impl Http {
    /// A client that logs in as guest.
    pub fn new(address: &str) -> Self {
        Self { address: address.to_owned(), credentials: Some("guest:guest".to_owned()) }
    }

    /// Logs in with `user:password` instead, or not at all.
    #[must_use]
    pub fn with_credentials(self, credentials: Option<&str>) -> Self {
        Self { credentials: credentials.map(str::to_owned), ..self }
    }

    /// Returns the status code.
    pub fn put_vhost(&self, name: &str) -> i32 {
        self.answer(Method::Put, &vhost_path(name)).status_code
    }

    /// Returns the status code.
    pub fn delete_vhost(&self, name: &str) -> i32 {
        self.answer(Method::Delete, &vhost_path(name)).status_code
    }

    /// Returns the status code and the body.
    pub fn health_check(&self, check: &str) -> (i32, String) {
        let response = self.answer(Method::Get, &format!("health/checks/{check}"));
        let body = String::from_utf8_lossy(response.as_bytes()).into_owned();
        (response.status_code, body)
    }

    /// For clean-up, which must not panic while a failed test unwinds.
    pub(crate) fn discard_vhost(&self, name: &str) {
        if let Err(error) = self.send(Method::Delete, &vhost_path(name)) {
            eprintln!("vhost {name} was left behind: {error}");
        }
    }

    fn answer(&self, method: Method, path: &str) -> Response {
        self.send(method, path)
            .unwrap_or_else(|error| panic!("no answer for {path} from {}: {error}", self.address))
    }

    fn send(&self, method: Method, path: &str) -> Result<Response, minreq::Error> {
        let mut request = Request::new(method, format!("http://{}/api/{path}", self.address))
            .with_timeout(PATIENCE.as_secs());
        if let Some(credentials) = &self.credentials {
            let encoded = BASE64_STANDARD.encode(credentials);
            request = request.with_header("Authorization", format!("Basic {encoded}"));
        }
        request.send()
    }
}

fn vhost_path(name: &str) -> String {
    format!("vhosts/{}", name.replace('/', "%2F"))
}
