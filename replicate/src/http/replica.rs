//! Applies the log to an HTTP server, a request at a time: a server may work on pipelined ones in any
//! order.

use std::ffi::OsString;
use std::path::PathBuf;

use bytes::Bytes;
use hyper::header::HeaderValue;
use lebre_client_common::Error;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::child::Child;
use super::connection::{Connection, UNREADABLE};
use super::position_file::PositionFile;
use super::{Headers, POSITION, Request, Response};
use crate::cursor::{Halt, Outbox};
use crate::position::{Position, RequestId, Work};
use crate::wire::{self, Reply};

const AFTER: &str = "lebre-after";
const TIME: &str = "lebre-time";
const MISDIRECTED: u16 = 421;
/// Another replica may have done what this one could not.
const PASSING_TROUBLE: [u16; 7] = [408, 429, 500, 502, 503, 504, 507];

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

pub struct Replica {
    connection: Connection,
    pub skipped: Vec<RequestId>,
    keeping: Keeping,
    /// As its keeper has it.
    position: Position,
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
        Ok(Self {
            connection: Connection::to(address),
            skipped: Vec::new(),
            keeping,
            position: Position::default(),
        })
    }

    pub async fn locate(&mut self) -> Result<Position, Halt> {
        self.position = match &mut self.keeping {
            Keeping::Path(_) => self.reported().await?,
            Keeping::File(file) => file.read()?,
            Keeping::Command(words, child) => {
                if child.as_mut().is_some_and(|child| child.is_running()) {
                    return Ok(self.position);
                }
                if let Some(child) = child.take() {
                    child.kill().await;
                }
                if TcpStream::connect(&self.connection.address).await.is_ok() {
                    return Err(Halt::Unsafe(format!(
                        "a server that this cursor did not start is at {}. Stop it",
                        self.connection.address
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

    pub fn position_file(&self) -> Result<&PositionFile, Error> {
        match &self.keeping {
            Keeping::File(file) => Ok(file),
            _ => Err(Error::invalid("this takes --position-file")),
        }
    }

    async fn reported(&mut self) -> Result<Position, Halt> {
        let Keeping::Path(path) = &self.keeping else { return Ok(self.position) };
        let ask = Request {
            method: "GET".into(),
            target: path.clone(),
            headers: Headers(Vec::new()),
            body: Bytes::new(),
        };
        let ask =
            self.connection.prepare(ask).ok_or_else(|| Halt::passing("its path is malformed"))?;
        let sender = self.connection.connect().await?;
        let Response { status, body, .. } = self.connection.exchange(sender, ask).await?.0;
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
        if group.iter().all(|work| work.entry.requests.is_empty()) {
            self.check().await?;
        }
        for work in group {
            for index in work.from..work.entry.requests.len() {
                if stop.is_cancelled() {
                    return Ok(());
                }
                let Response { status, headers, body } = self.send(work, index).await?;
                let digest = if status == UNREADABLE {
                    Reply::NO_DIGEST
                } else {
                    xxh3_64_with_seed(&body, status.into())
                };
                let bytes = wire::encode(&Response { status, headers, body }).into();
                outbox.push(work, index, Reply { digest, bytes }).await;
                outbox.flush().await;
            }
        }
        Ok(())
    }

    async fn check(&mut self) -> Result<(), Halt> {
        if let Keeping::Command(_, child) = &mut self.keeping
            && !child.as_mut().is_some_and(|child| child.is_running())
        {
            return Err(Halt::passing("it has ended"));
        }
        if self.reported().await? != self.position {
            return Err(Halt::passing("its position has changed"));
        }
        self.connection.open().await
    }

    async fn send(&mut self, work: &Work, index: usize) -> Result<Response, Halt> {
        let request = wire::decode(&work.entry.requests[index])
            .and_then(|request| self.connection.prepare(request));
        let Some(mut request) =
            request.filter(|_| !self.skipped.contains(&RequestId(work.offset, index)))
        else {
            return Ok(Response::error(502, "the request is skipped, and not applied"));
        };
        let after_it = work.position_after(index + 1);
        let method = request.method().clone();
        request.headers_mut().insert(TIME, work.entry.at.into());
        if let Keeping::Path(_) = self.keeping {
            for (name, position) in [(AFTER, self.position), (POSITION, after_it)] {
                let value = HeaderValue::try_from(position.to_string()).map_err(Halt::passing)?;
                request.headers_mut().insert(name, value);
            }
        }
        // A new connection may be to a new process.
        if !self.connection.is_open() {
            self.check().await?;
        }
        let sender = self.connection.connect().await?;
        let path = request.uri().path().to_owned();
        let stuck = |why: &dyn std::fmt::Display| {
            let advice = format!(
                "If no replica can ever do it, give every cursor --skip {}.{index}",
                work.offset
            );
            Halt::Other(Error::Unable(format!("{why}, at {method} {path:.200}. {advice}")))
        };
        if let Keeping::File(file) = &self.keeping {
            file.write(&[self.position, after_it])?;
        }
        let answered = self.connection.exchange(sender, request).await;
        if let (Keeping::Command(_, child), Err(_)) = (&mut self.keeping, &answered)
            && let Some(child) = child.take()
        {
            child.kill().await;
        }
        let (response @ Response { status, .. }, echoed) = answered.map_err(|why| stuck(&why))?;
        self.position = match &self.keeping {
            Keeping::File(file) => file.write(&[after_it]).map(|()| after_it)?,
            Keeping::Command(..) => after_it,
            Keeping::Path(_) if echoed == Some(after_it) && status != MISDIRECTED => after_it,
            Keeping::Path(_) => match self.reported().await? {
                found if found == after_it && status != MISDIRECTED => found,
                found if found != self.position => {
                    return Err(Halt::passing("its position has changed"));
                }
                // A request that changes nothing need not be recorded.
                found if status != MISDIRECTED && method.is_safe() => found,
                found
                    if status >= 300
                        && status != MISDIRECTED
                        && !PASSING_TROUBLE.contains(&status) =>
                {
                    found
                }
                _ if status < 300 || status == MISDIRECTED => {
                    return Err(Halt::Unsafe(format!(
                        "it answers {status} to {method} {path:.200}, and stays at position {}. Make it keep its position as the manual says, and empty it",
                        self.position
                    )));
                }
                _ => {
                    return Err(stuck(&format_args!(
                        "the replica answers {status}, and has not moved on"
                    )));
                }
            },
        };
        Ok(response)
    }
}
