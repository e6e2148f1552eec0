//! HTTP, one blocking request at a time, with answers read as they arrive.

use std::error::Error;
use std::fmt;
use std::io::{self, BufReader, Read};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{StatusCode, header};
use hyper_util::rt::TokioIo;
use lebre_client_common::terminal::note;
use percent_encoding::percent_decode;
use serde::de::{self, DeserializeOwned, Deserializer, SeqAccess};
use serde_json::Value;
use tokio::runtime::{self, Runtime};

use crate::failure::{Code, Failure, Outcome};
use crate::local;
use crate::remote::{Remote, Stream};
use crate::request::Request;
use crate::terms::plain;

/// The timeout of a request that only reads. A change is awaited for as long as it takes, since
/// giving up would not undo it.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_mins(1);
const MAX_REFUSAL_BYTES: u64 = 64 * 1024;

pub enum Endpoint {
    Local(local::Broker),
    Remote(Remote),
}

pub struct Client {
    pub endpoint: Endpoint,
    timeout: Option<Duration>,
    runtime: Runtime,
}

impl Client {
    pub fn new(endpoint: Endpoint, timeout: Option<Duration>) -> Outcome<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { endpoint, timeout, runtime })
    }

    /// Sends a request. Any status but a success becomes a [`Failure`].
    pub fn send(&self, request: Request) -> Outcome<Answer<'_>> {
        let default = if request.method.is_safe() { DEFAULT_TIMEOUT } else { Duration::MAX };
        let timeout = self.timeout.unwrap_or(default);
        let (head, body) = self.wait(timeout, self.exchange(request))?.into_parts();
        let notice = head.headers.get("lebre-notice");
        let notice =
            notice.map(|text| percent_decode(text.as_bytes()).decode_utf8_lossy().into_owned());
        if let Some(notice) = &notice {
            note(format_args!("Note: {notice}"));
        }
        let answer = Answer { client: self, timeout, body, unread: Bytes::new(), notice };
        if head.status.is_success() { Ok(answer) } else { Err(refusal(head.status, answer)) }
    }

    async fn exchange(&self, request: Request) -> Outcome<hyper::Response<Incoming>> {
        let path = request.path_and_query()?;
        let head = hyper::Request::builder().method(request.method);
        let (mut head, stream): (_, Box<dyn Stream>) = match &self.endpoint {
            Endpoint::Local(broker) => (
                head.uri(path).header(header::HOST, "localhost"),
                Box::new(broker.connect().await?),
            ),
            Endpoint::Remote(remote) => (remote.address(head, &path), remote.connect().await?),
        };
        if let Some(reason) = request.reason {
            head = head.header("x-reason", reason.as_bytes());
        }
        let head = head.header(header::CONTENT_TYPE, "application/json");
        let request = head.body(Full::<Bytes>::from(request.body));
        let request = request.map_err(|error| Code::Usage.because(error))?;
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await;
        let (mut sender, connection) = handshake.map_err(|error| broken(&error))?;
        tokio::spawn(connection);
        sender.send_request(request).await.map_err(|error| broken(&error))
    }

    fn wait<T>(&self, timeout: Duration, work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        self.runtime.block_on(async {
            tokio::time::timeout(timeout, work).await.unwrap_or_else(|_| {
                let seconds = timeout.as_secs();
                Err(Code::TimedOut.because(format_args!("no answer within {seconds} seconds")))
            })
        })
    }
}

fn broken(error: &hyper::Error) -> Failure {
    if error.is_parse() {
        return Code::Unavailable.because(
            "the answer is not HTTP; give the management port, with https:// if it has TLS",
        );
    }
    let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
    Code::Unavailable.because(format_args!("the connection to the broker failed: {error}{cause}"))
}

fn refusal(status: StatusCode, answer: Answer<'_>) -> Failure {
    let body: Value = serde_json::from_reader(answer.take(MAX_REFUSAL_BYTES)).unwrap_or_default();
    let reason = plain(&body["reason"]);
    let reason = reason.trim().replacen("Validation failed\n\n", "Validation failed: ", 1);
    // Every refusal of the API has a reason, so this one is another server's. Its 404 must not be
    // taken to mean that the object is missing.
    if reason.is_empty() {
        return Code::Unavailable.because(format_args!("the server answered {status}"));
    }
    let mut failure = match status {
        StatusCode::UNAUTHORIZED if body["error"] == "not_authorized" => {
            Code::NoPermission.because("the broker refused the user name and password")
        }
        StatusCode::UNAUTHORIZED => Code::NoPermission.because(reason),
        _ => Code::Unavailable.because(reason),
    };
    failure.status = Some(status);
    failure
}

/// The body of a successful response.
pub struct Answer<'a> {
    client: &'a Client,
    timeout: Duration,
    body: Incoming,
    unread: Bytes,
    /// The broker's `lebre-notice` header, which warns about a change that it accepted.
    pub notice: Option<String>,
}

impl Answer<'_> {
    pub fn value(self) -> Outcome<Value> {
        self.parsed()
    }

    pub fn parsed<T: DeserializeOwned>(self) -> Outcome<T> {
        serde_json::from_reader(BufReader::new(self)).map_err(unreadable)
    }

    /// Hands over the items of a list one at a time, so that a long one takes no memory.
    pub fn each(self, take: impl FnMut(Value) -> Outcome) -> Outcome {
        let mut reader = serde_json::Deserializer::from_reader(BufReader::new(self));
        let mut stopped = Ok(());
        let read = reader.deserialize_seq(Items { take, stopped: &mut stopped });
        stopped.and(read.map_err(unreadable))
    }
}

fn unreadable(error: serde_json::Error) -> Failure {
    if error.is_io() {
        return io::Error::from(error).into();
    }
    Code::Unavailable.because(format_args!("the answer is not the management API's: {error}"))
}

impl Read for Answer<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let next =
                async { self.body.frame().await.transpose().map_err(|error| broken(&error)) };
            match self.client.wait(self.timeout, next).map_err(io::Error::other)? {
                Some(frame) => self.unread = frame.into_data().unwrap_or_default(),
                None => return Ok(0),
            }
        }
        (&mut self.unread).reader().read(buffer)
    }
}

struct Items<'a, F> {
    take: F,
    stopped: &'a mut Outcome,
}

impl<'de, F: FnMut(Value) -> Outcome> de::Visitor<'de> for Items<'_, F> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while self.stopped.is_ok()
            && let Some(item) = items.next_element()?
        {
            *self.stopped = (self.take)(item);
        }
        Ok(())
    }
}
