//! A cursor's connection to an HTTP server, made again as needed.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Body;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{CONTENT_TYPE, HOST};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Headers, POSITION, Request, Response, is_event_stream};
use crate::error::CursorError;
use crate::limits::MAX_REPLY_BYTES;
use crate::position::Position;

/// The status that stands for a reply which cannot be passed on.
pub const UNREADABLE: u16 = 502;
const CONNECT_WITHIN: Duration = Duration::from_secs(5);
const HEAD_WITHIN: Duration = Duration::from_mins(5);
const BODY_WITHIN: Duration = Duration::from_secs(30);
/// A server may close an idle connection just as a request is sent, which would leave the request's
/// fate in doubt.
const REUSE_WITHIN: Duration = Duration::from_millis(500);

type Sender = SendRequest<Full<Bytes>>;

pub struct Connection {
    pub address: String,
    idle: Option<(Sender, Instant)>,
}

impl Connection {
    pub fn to(address: String) -> Self {
        Self { address, idle: None }
    }

    pub async fn open(&mut self) -> Result<(), CursorError> {
        self.idle = Some((self.connect().await?, Instant::now()));
        Ok(())
    }

    pub fn prepare(
        &self,
        Request { method, target, headers, body }: Request,
    ) -> Option<hyper::Request<Full<Bytes>>> {
        let mut request =
            hyper::Request::builder().method(&*method).uri(target).body(Full::new(body)).ok()?;
        *request.headers_mut() = headers.into_map()?;
        request.headers_mut().entry(HOST).or_insert(self.address.parse().ok()?);
        Some(request)
    }

    pub fn is_open(&self) -> bool {
        self.idle
            .as_ref()
            .is_some_and(|(sender, since)| !sender.is_closed() && since.elapsed() < REUSE_WITHIN)
    }

    pub async fn connect(&mut self) -> Result<Sender, CursorError> {
        if let (true, Some((mut sender, _))) = (self.is_open(), self.idle.take())
            && sender.ready().await.is_ok()
        {
            return Ok(sender);
        }
        let socket = timeout(CONNECT_WITHIN, TcpStream::connect(&self.address))
            .await
            .map_err(CursorError::transient)?;
        let socket = socket
            .and_then(|socket| socket.set_nodelay(true).map(|()| socket))
            .map_err(CursorError::transient)?;
        let (sender, connection) =
            http1::handshake(TokioIo::new(socket)).await.map_err(CursorError::transient)?;
        tokio::spawn(connection);
        Ok(sender)
    }

    /// Sends the request, and returns the reply with the position that it echoes. Once a reply has
    /// begun, its request counts as applied.
    pub async fn exchange(
        &mut self,
        mut sender: Sender,
        request: hyper::Request<Full<Bytes>>,
    ) -> Result<(Response, Option<Position>), CursorError> {
        let has_body = !request.body().is_end_stream();
        let response = timeout(HEAD_WITHIN, sender.send_request(request))
            .await
            .map_err(|_| CursorError::transient("it does not answer"))?;
        let (head, body) = response.map_err(CursorError::transient)?.into_parts();
        let echoed = head.headers.get(POSITION).and_then(|value| value.to_str().ok()?.parse().ok());
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if content_type.is_some_and(is_event_stream) && body.size_hint().exact().is_none() {
            let why = "the request is applied, but its reply is an event stream";
            return Ok((Response::error(UNREADABLE, why), echoed));
        }
        let Ok(Ok(body)) =
            timeout(BODY_WITHIN, Limited::new(body, MAX_REPLY_BYTES).collect()).await
        else {
            let why = "the request is applied, but its reply was cut off, or took more than 8 MiB or 30 seconds";
            return Ok((Response::error(UNREADABLE, why), echoed));
        };
        // A server that refuses a request may not have read its body, and would take that body for
        // the next request.
        self.idle = (!has_body || head.status.is_success()).then(|| (sender, Instant::now()));
        Ok((
            Response {
                status: head.status.as_u16(),
                headers: Headers::of(&head.headers),
                body: body.to_bytes(),
            },
            echoed,
        ))
    }
}
