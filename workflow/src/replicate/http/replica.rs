//! Applies the log to an HTTP server, a request at a time: a server may work on pipelined ones in any
//! order.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HOST, HeaderValue};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::child::Child;
use super::position_file::PositionFile;
use super::{Headers, Request, Response};
use crate::replicate::MAX_REPLY_BYTES;
use crate::replicate::cursor::{Halt, Outbox};
use crate::replicate::position::{Position, Work};
use crate::replicate::wire::{self, Reply};
use crate::{Error, Millis};

const POSITION: &str = "lebre-position";
const AFTER: &str = "lebre-after";
const TIME: &str = "lebre-time";
const MISDIRECTED: u16 = 421;
const CONNECT_WITHIN: Duration = Duration::from_secs(5);
const HEAD_WITHIN: Duration = Duration::from_mins(5);
const BODY_WITHIN: Duration = Duration::from_secs(30);
/// A server may close an idle connection just as a request is sent, which would leave that in doubt.
const REUSE_WITHIN: Duration = Duration::from_millis(500);

/// What knows an HTTP replica's position.
pub enum Keeper {
    /// The replica, which gives it at this path.
    Path(String),
    /// A file. The replica keeps all that it has answered.
    File(PathBuf),
    /// The cursor, which runs this command, and does so again whenever it is in doubt.
    Command(Vec<OsString>),
}

enum Keeping {
    Path(String),
    File(PositionFile),
    Command(Vec<OsString>, Option<Box<Child>>),
}

type Sender = SendRequest<Full<Bytes>>;

pub struct Replica {
    address: String,
    keeping: Keeping,
    /// As its keeper has it.
    position: Position,
    idle: Option<(Sender, Instant)>,
}

impl Replica {
    pub fn new(address: String, keeper: Keeper) -> Result<Self, Error> {
        let keeping = match keeper {
            Keeper::Path(path) if path.starts_with('/') && path.parse::<hyper::Uri>().is_ok() => {
                Keeping::Path(path)
            }
            Keeper::Path(_) => return Err(Error::invalid("the position's path is like /position")),
            Keeper::File(path) => Keeping::File(
                PositionFile::open(&path)
                    .map_err(|error| Error::Unable(format!("{}: {error}", path.display())))?,
            ),
            Keeper::Command(words) => Keeping::Command(words, None),
        };
        Ok(Self { address, keeping, position: Position::default(), idle: None })
    }

    pub async fn locate(&mut self) -> Result<Position, Halt> {
        self.position = match &mut self.keeping {
            Keeping::Path(_) => self.reported().await?,
            Keeping::File(file) => file.read()?,
            Keeping::Command(words, child) => {
                if child.as_mut().is_some_and(|it| it.is_running()) {
                    return Ok(self.position);
                }
                if let Some(child) = child.take() {
                    child.kill().await;
                }
                if TcpStream::connect(&self.address).await.is_ok() {
                    return Err(Halt::Unsafe(format!(
                        "a server that this cursor did not start is at {}. Stop it",
                        self.address
                    )));
                }
                tracing::info!("starting the replica, from empty");
                let started = Child::start(words)
                    .map_err(|error| Error::invalid(format!("cannot run the replica: {error}")));
                *child = Some(started?.into());
                Position::default()
            }
        };
        Ok(self.position)
    }

    pub fn set_position(&self, position: Position) -> Result<(), Halt> {
        let Keeping::File(file) = &self.keeping else {
            return Err(Error::invalid("only a position in Redis or in a file can be set").into());
        };
        file.write(&[position])
    }

    async fn reported(&mut self) -> Result<Position, Halt> {
        let Keeping::Path(path) = &self.keeping else { return Ok(self.position) };
        let ask = Request {
            method: "GET".into(),
            target: path.clone(),
            headers: Headers(Vec::new()),
            body: Bytes::new(),
        };
        let (ask, sender) = (
            self.prepare(ask).ok_or_else(|| Halt::passing("its path is malformed"))?,
            self.connect().await?,
        );
        let Response { status, body, .. } = self.exchange(sender, ask).await?.0;
        match (status, String::from_utf8_lossy(&body).parse()) {
            (200, Ok(position)) => Ok(position),
            (500.., _) => Err(Halt::passing(format_args!("it answers {status}"))),
            _ => Err(Halt::Unsafe(format!(
                "its position's path answers {status}, with no position. It must give the last Lebre-Position that it has applied, or 0"
            ))),
        }
    }

    /// With no work, it makes sure that the replica is still where it was.
    pub async fn apply(
        &mut self,
        group: &[Work],
        outbox: &mut Outbox<'_>,
        stop: &CancellationToken,
    ) -> Result<(), Halt> {
        if group.iter().all(|it| it.entry.requests.is_empty()) {
            self.check().await?;
        }
        for work in group {
            for (index, request) in work.entry.requests.iter().enumerate().skip(work.from) {
                if stop.is_cancelled() {
                    return Ok(());
                }
                let Response { status, headers, body } =
                    self.send(request, work.entry.at, work.position_after(index + 1)).await?;
                let digest = xxh3_64_with_seed(&body, status.into());
                let bytes = wire::encode(&Response { status, headers, body }).into();
                outbox.push(work, index, Reply { digest, bytes }).await;
                outbox.flush().await;
            }
        }
        Ok(())
    }

    async fn check(&mut self) -> Result<(), Halt> {
        if let Keeping::Command(_, child) = &mut self.keeping
            && !child.as_mut().is_some_and(|it| it.is_running())
        {
            return Err(Halt::passing("it has ended"));
        }
        if self.reported().await? != self.position {
            return Err(Halt::passing("its position has changed"));
        }
        let sender = self.connect().await?;
        self.idle = Some((sender, Instant::now()));
        Ok(())
    }

    async fn send(
        &mut self,
        request: &[u8],
        at: Millis,
        after_it: Position,
    ) -> Result<Response, Halt> {
        let Some(mut request) = wire::decode(request).and_then(|it| self.prepare(it)) else {
            return Ok(Response::error(400, "the request cannot be passed on"));
        };
        for (name, position) in [(AFTER, self.position), (POSITION, after_it)] {
            let value = HeaderValue::try_from(position.to_string()).map_err(Halt::passing)?;
            request.headers_mut().insert(name, value);
        }
        request.headers_mut().insert(TIME, at.into());
        // A new connection may be to a new process.
        if !self.has_connection() {
            self.check().await?;
        }
        let sender = self.connect().await?;
        if let Keeping::File(file) = &self.keeping {
            file.write(&[self.position, after_it])?;
        }
        let answered = self.exchange(sender, request).await;
        if let (Keeping::Command(_, child), Err(_)) = (&mut self.keeping, &answered)
            && let Some(child) = child.take()
        {
            child.kill().await;
        }
        let (response, echoed) = answered?;
        self.position = match &self.keeping {
            Keeping::File(file) => file.write(&[after_it]).map(|()| after_it)?,
            Keeping::Command(..) => after_it,
            Keeping::Path(_) if echoed == Some(after_it) && response.status != MISDIRECTED => {
                after_it
            }
            Keeping::Path(_) => match self.reported().await? {
                // A request that changes nothing need not be recorded.
                found if found == self.position => found,
                found if found == after_it && response.status != MISDIRECTED => found,
                _ => return Err(Halt::passing("its position has changed")),
            },
        };
        Ok(response)
    }

    fn prepare(
        &self,
        Request { method, target, headers, body }: Request,
    ) -> Option<hyper::Request<Full<Bytes>>> {
        let mut request =
            hyper::Request::builder().method(&*method).uri(target).body(Full::new(body)).ok()?;
        *request.headers_mut() = headers.into_map()?;
        request.headers_mut().entry(HOST).or_insert(self.address.parse().ok()?);
        Some(request)
    }

    fn has_connection(&self) -> bool {
        self.idle
            .as_ref()
            .is_some_and(|(sender, since)| !sender.is_closed() && since.elapsed() < REUSE_WITHIN)
    }

    async fn connect(&mut self) -> Result<Sender, Halt> {
        if let (true, Some((mut sender, _))) = (self.has_connection(), self.idle.take())
            && sender.ready().await.is_ok()
        {
            return Ok(sender);
        }
        let socket = timeout(CONNECT_WITHIN, TcpStream::connect(&self.address))
            .await
            .map_err(Halt::passing)?;
        let socket =
            socket.and_then(|it| it.set_nodelay(true).map(|()| it)).map_err(Halt::passing)?;
        let (sender, connection) =
            http1::handshake(TokioIo::new(socket)).await.map_err(Halt::passing)?;
        tokio::spawn(connection);
        Ok(sender)
    }

    /// Also gives the position that the reply names. Once a reply has begun, its request counts as applied.
    async fn exchange(
        &mut self,
        mut sender: Sender,
        request: hyper::Request<Full<Bytes>>,
    ) -> Result<(Response, Option<Position>), Halt> {
        let response = timeout(HEAD_WITHIN, sender.send_request(request))
            .await
            .map_err(|_| Halt::passing("it does not answer"))?;
        let (head, body) = response.map_err(Halt::passing)?.into_parts();
        let echoed = head.headers.get(POSITION).and_then(|it| it.to_str().ok()?.parse().ok());
        let Ok(Ok(body)) =
            timeout(BODY_WITHIN, Limited::new(body, MAX_REPLY_BYTES).collect()).await
        else {
            let why = "the request is applied, but its reply was cut off, or took more than 8 MiB or 30 seconds";
            return Ok((Response::error(502, why), echoed));
        };
        self.idle = Some((sender, Instant::now()));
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
