//! A request to the API, before it is known where that is.

use std::fmt::Display;

use hyper::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::failure::{Code, Outcome};

pub struct Request {
    pub method: Method,
    path: Outcome<String>,
    query: Vec<String>,
    pub body: Vec<u8>,
    /// The reason to give a connection that this request closes.
    pub reason: Option<String>,
}

pub fn get(route: &str, names: &[&str]) -> Request {
    Request::new(Method::GET, route, names)
}

pub fn put(route: &str, names: &[&str]) -> Request {
    Request::new(Method::PUT, route, names)
}

pub fn post(route: &str, names: &[&str]) -> Request {
    Request::new(Method::POST, route, names)
}

pub fn delete(route: &str, names: &[&str]) -> Request {
    Request::new(Method::DELETE, route, names)
}

impl Request {
    /// Each `{}` in the route takes one of the names.
    fn new(method: Method, route: &str, names: &[&str]) -> Self {
        let fill = |path: String, name: &&str| path.replacen("{}", &encode(name), 1);
        // An empty name is refused, because a path without its last name often means all objects of
        // a kind.
        let path = if names.contains(&"") {
            Err(Code::Usage.because("a name cannot be empty"))
        } else {
            Ok(names.iter().fold(format!("/api/{route}"), fill))
        };
        Self { method, path, query: Vec::new(), body: Vec::new(), reason: None }
    }

    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        self.query.push(format!("{key}={}", encode(&value.to_string())));
        self
    }

    pub fn with_any(self, key: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |request, value| request.with(key, value))
    }

    pub fn json(self, body: &Value) -> Self {
        self.bytes(body.to_string().into())
    }

    pub fn bytes(self, body: Vec<u8>) -> Self {
        Self { body, ..self }
    }

    pub fn because(self, reason: &str) -> Self {
        Self { reason: Some(reason.replace(char::is_control, " ")), ..self }
    }

    pub fn path_and_query(&self) -> Outcome<String> {
        let separator = if self.query.is_empty() { "" } else { "?" };
        Ok(format!("{}{separator}{}", self.path.clone()?, self.query.join("&")))
    }
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
