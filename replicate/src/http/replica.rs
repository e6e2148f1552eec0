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
use crate::error::CursorError;
use crate::position::{Position, RequestId, Work};
use crate::replies::ReplyBatcher;
use crate::wire::{self, Reply};

const AFTER: &str = "lebre-after";
const TIME: &str = "lebre-time";
const MISDIRECTED: u16 = 421;
/// After one of these statuses a request is sent again, since another replica may have done it.
const TRANSIENT_STATUSES: [u16; 7] = [408, 429, 500, 502, 503, 504, 507];

/// Where a cursor learns an HTTP replica's position.
pub enum PositionSource {
    /// The replica reports its position at this path.
    Path(String),
    /// The cursor keeps the position in this file. The replica must keep all that it has answered.
    File(PathBuf),
    /// The cursor runs the replica with this command, and restarts it from empty whenever it is in
    /// doubt.
    Command(Vec<OsString>),
}

enum PositionStore {
    Path(String),
    File(PositionFile),
    Command(Vec<OsString>, Option<Box<Child>>),
}

pub struct Replica {
    connection: Connection,
    pub skipped: Vec<RequestId>,
    store: PositionStore,
    /// The position as `store` has it.
    position: Position,
}

impl Replica {
    pub fn new(address: String, source: PositionSource) -> Result<Self, Error> {
        let store = match source {
            PositionSource::Path(path)
                if path.starts_with('/') && path.parse::<hyper::Uri>().is_ok() =>
            {
                PositionStore::Path(path)
            }
            PositionSource::Path(_) => {
                return Err(Error::invalid("the position's path is like /position"));
            }
            PositionSource::File(path) => PositionStore::File(
                PositionFile::open(&path)
                    .map_err(|error| Error::Unable(format!("{}: {error}", path.display())))?,
            ),
            PositionSource::Command(words) => PositionStore::Command(words, None),
        };
        Ok(Self {
            connection: Connection::to(address),
            skipped: Vec::new(),
            store,
            position: Position::default(),
        })
    }

    pub async fn locate(&mut self) -> Result<Position, CursorError> {
        self.position = match &mut self.store {
            PositionStore::Path(_) => self.reported().await?,
            PositionStore::File(file) => file.read()?,
            PositionStore::Command(words, child) => {
                if child.as_mut().is_some_and(|child| child.is_running()) {
                    return Ok(self.position);
                }
                if let Some(child) = child.take() {
                    child.kill().await;
                }
                if TcpStream::connect(&self.connection.address).await.is_ok() {
                    return Err(CursorError::Unsafe(format!(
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
        match &self.store {
            PositionStore::File(file) => Ok(file),
            _ => Err(Error::invalid("this takes --position-file")),
        }
    }

    async fn reported(&mut self) -> Result<Position, CursorError> {
        let PositionStore::Path(path) = &self.store else { return Ok(self.position) };
        let ask = Request {
            method: "GET".into(),
            target: path.clone(),
            headers: Headers(Vec::new()),
            body: Bytes::new(),
        };
        let ask = self
            .connection
            .prepare(ask)
            .ok_or_else(|| CursorError::transient("its path is malformed"))?;
        let sender = self.connection.connect().await?;
        let Response { status, body, .. } = self.connection.exchange(sender, ask).await?.0;
        match (status, String::from_utf8_lossy(&body).parse()) {
            (200, Ok(position)) => Ok(position),
            (500.., _) => Err(CursorError::transient(format_args!("it answers {status}"))),
            _ => Err(CursorError::Unsafe(format!(
                "its position's path answers {status}, with no position. It must give the last Lebre-Position that it has applied, or 0"
            ))),
        }
    }

    /// Applies the entries. If they have no requests, this checks that the replica has not moved.
    pub async fn apply(
        &mut self,
        group: &[Work],
        batcher: &mut ReplyBatcher<'_>,
        stop: &CancellationToken,
    ) -> Result<(), CursorError> {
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
                batcher.push(work, index, Reply { digest, bytes }).await;
                batcher.flush().await;
            }
        }
        Ok(())
    }

    async fn check(&mut self) -> Result<(), CursorError> {
        if let PositionStore::Command(_, child) = &mut self.store
            && !child.as_mut().is_some_and(|child| child.is_running())
        {
            return Err(CursorError::transient("it has ended"));
        }
        if self.reported().await? != self.position {
            return Err(CursorError::transient("its position has changed"));
        }
        self.connection.open().await
    }

    async fn send(&mut self, work: &Work, index: usize) -> Result<Response, CursorError> {
        let request = wire::decode(&work.entry.requests[index])
            .and_then(|request| self.connection.prepare(request));
        let Some(mut request) =
            request.filter(|_| !self.skipped.contains(&RequestId(work.offset, index)))
        else {
            return Ok(Response::error(502, "the request is skipped, and not applied"));
        };
        let position_after = work.position_after(index + 1);
        let method = request.method().clone();
        request.headers_mut().insert(TIME, work.entry.at.into());
        if let PositionStore::Path(_) = self.store {
            for (name, position) in [(AFTER, self.position), (POSITION, position_after)] {
                let value =
                    HeaderValue::try_from(position.to_string()).map_err(CursorError::transient)?;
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
            CursorError::Other(Error::Unable(format!("{why}, at {method} {path:.200}. {advice}")))
        };
        if let PositionStore::File(file) = &self.store {
            file.write(&[self.position, position_after])?;
        }
        let answered = self.connection.exchange(sender, request).await;
        if let (PositionStore::Command(_, child), Err(_)) = (&mut self.store, &answered)
            && let Some(child) = child.take()
        {
            child.kill().await;
        }
        let (response @ Response { status, .. }, echoed) = answered.map_err(|why| stuck(&why))?;
        self.position = match &self.store {
            PositionStore::File(file) => file.write(&[position_after]).map(|()| position_after)?,
            PositionStore::Command(..) => position_after,
            PositionStore::Path(_) if echoed == Some(position_after) && status != MISDIRECTED => {
                position_after
            }
            PositionStore::Path(_) => match self.reported().await? {
                found if found == position_after && status != MISDIRECTED => found,
                found if found != self.position => {
                    return Err(CursorError::transient("its position has changed"));
                }
                // A request that changes nothing need not be recorded.
                found if status != MISDIRECTED && method.is_safe() => found,
                found
                    if status >= 300
                        && status != MISDIRECTED
                        && !TRANSIENT_STATUSES.contains(&status) =>
                {
                    found
                }
                _ if status < 300 || status == MISDIRECTED => {
                    return Err(CursorError::Unsafe(format!(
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
