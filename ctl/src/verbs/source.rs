//! The queue or the delayed exchange whose messages a verb works on.

use std::fmt;

use crate::context::Context;
use crate::failure::{Code, Failure};
use crate::request::Request;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Queue(&'a str),
    Exchange(&'a str),
}

impl<'a> Source<'a> {
    pub fn name(self) -> &'a str {
        let (Self::Queue(name) | Self::Exchange(name)) = self;
        name
    }

    /// Makes a request for the path of this queue or exchange, followed by `suffix`.
    pub fn request(
        self,
        context: &Context,
        method: fn(&str, &[&str]) -> Request,
        suffix: &str,
    ) -> Request {
        let route = match self {
            Self::Queue(_) => "queues/{}/{}",
            Self::Exchange(_) => "exchanges/{}/{}",
        };
        method(&format!("{route}{suffix}"), &[&context.vhost, self.name()])
    }

    pub fn missing(self, context: &Context) -> Failure {
        let kind = match self {
            Self::Queue(_) => "Queue",
            Self::Exchange(_) => "Exchange",
        };
        let reason = format!("{kind} '{}' was not found in vhost '{}'", self.name(), context.vhost);
        context.missing(Code::Data.because(reason))
    }
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(name) => write!(f, "queue '{name}'"),
            Self::Exchange(name) => write!(f, "exchange '{name}'"),
        }
    }
}
