//! Applies the log to a Redis server.
//!
//! Each group of entries is one transaction, which also sets the position. So the position is saved
//! and lost with the data. The position is watched, so the transaction fails if anyone else has
//! moved it, as the last transaction of a cursor that was killed still can.

use std::io;
use std::time::Duration;

use lebre_client_common::Error;
use tokio::time::timeout;

use super::connection::Connection;
use super::frontend::ABORTED;
use super::request::Request;
use super::resp::{self, write_command};
use super::{OWN_DATABASE, expiry, watch};
use crate::endpoint::Endpoint;
use crate::error::CursorError;
use crate::log::Service;
use crate::position::{Position, RequestId, Work};
use crate::replies::ReplyBatcher;
use crate::seed;

const KEY: &str = "lebre:position";
/// How many of the cursor's own commands end each transaction.
const CLOSING_COMMANDS: usize = 3;
const REPLY_WITHIN: Duration = Duration::from_mins(1);
const SILENT: &str = "it does not answer";
const MOVED: &str = "something else has changed its position";

pub struct Replica {
    endpoint: Endpoint,
    /// A connection that is in the cursor's own database and watches the position key, and the
    /// position that the key had.
    open: Option<(Connection, Position)>,
    /// Whether clients may be watching keys. If not, writes need not look for watches.
    has_watches: bool,
    pub skipped: Vec<RequestId>,
}

/// The lines of INFO for the databases that have keys.
fn databases(info: &str) -> impl Iterator<Item = &str> {
    info.lines().filter(|line| line.starts_with("db") && line.contains(":keys="))
}

async fn with_timeout<T>(work: impl Future<Output = io::Result<T>>) -> Result<T, CursorError> {
    timeout(REPLY_WITHIN, work)
        .await
        .map_err(|_| CursorError::transient(SILENT))?
        .map_err(CursorError::transient)
}

impl Replica {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, open: None, has_watches: false, skipped: Vec::new() }
    }

    async fn connect(&self) -> io::Result<Connection> {
        let mut connection = Connection::open(&self.endpoint.address).await?;
        match (&*self.endpoint.user, &self.endpoint.password) {
            (_, None) => {}
            ("", Some(password)) => drop(connection.call(&["AUTH", password]).await?),
            (user, Some(password)) => drop(connection.call(&["AUTH", user, password]).await?),
        }
        let selected = connection.call(&["SELECT", &OWN_DATABASE.to_string()]).await;
        selected.map_err(|error| {
            io::Error::other(format!("cannot select database {OWN_DATABASE}: {error}"))
        })?;
        Ok(connection)
    }

    pub async fn locate(&mut self) -> Result<Position, CursorError> {
        self.open = None;
        let (connection, text, info, watches) = with_timeout(async {
            let mut connection = self.connect().await?;
            // Another cursor may write the first data and the position at any moment. INFO is read
            // before the position, so that such data is never seen without it.
            let info = connection.call(&["INFO"]).await?;
            connection.call(&["WATCH", KEY]).await?;
            let text = connection.call(&["GET", KEY]).await?;
            let watches = connection.call(&["ZRANGE", watch::KEY, "0", "0"]).await?;
            Ok((connection, text, info, watches))
        })
        .await?;
        self.has_watches = !watches.is_empty();
        let has = |line| info.lines().any(|other| other == line);
        let version = info
            .lines()
            .find_map(|line| line.strip_prefix("redis_version:")?.split('.').next()?.parse().ok());
        let fault = if !has("maxmemory:0") && !has("maxmemory_policy:noeviction") {
            "it would evict keys on its own. Set its maxmemory-policy to noeviction"
        } else if version < Some(7_u32) {
            "it is older than Redis 7. Upgrade it"
        } else if text.is_empty() && databases(&info).next().is_some() {
            "it has data, and no position. Empty it to rebuild it from the log; or, if the service is to begin with this data, use `lebre replicate seed`"
        } else if let Ok(position) = text.parse() {
            self.open = Some((connection, position));
            return Ok(position);
        } else {
            "its position cannot be read. Empty it to rebuild it from the log"
        };
        Err(CursorError::Unsafe(fault.into()))
    }

    pub async fn seed(&self, service: &Service) -> Result<(), CursorError> {
        let mut connection = with_timeout(self.connect()).await?;
        let old = with_timeout(connection.call(&["GET", KEY])).await?;
        let info = with_timeout(connection.call(&["INFO"])).await?;
        if databases(&info).any(|line| !line.contains(",expires=0,")) {
            with_timeout(connection.call(&expiry::audit())).await?;
        }
        let position = seed::position(service, old.parse().unwrap_or_default()).await?.to_string();
        with_timeout(connection.call(&["SET", KEY, &position])).await.map(drop)
    }

    /// Applies the entries. If there are none, this checks that the replica has not moved.
    pub async fn apply(
        &mut self,
        group: &[Work],
        replies: &mut ReplyBatcher<'_>,
    ) -> Result<(), CursorError> {
        let (mut connection, mut position) =
            self.open.take().ok_or_else(|| CursorError::transient(MOVED))?;
        let mut requests = Request::all_of(group, &mut self.has_watches)?;
        for request in &mut requests {
            if self.skipped.contains(&RequestId(request.work.offset, request.index)) {
                request.rejection =
                    Some(resp::error("ERR", "the request is skipped, and not applied"));
            }
        }
        // Whether a request with watches runs must be known before its transaction is sent, and
        // depends on all that goes before it.
        let mut batches = requests.chunk_by_mut(|_, next| next.condition.is_none()).peekable();
        loop {
            let batch = batches.next().unwrap_or_default();
            let is_last = batches.peek().is_none();
            let end = match batch.last() {
                Some(last) if !is_last => Some(last.work.position_after(last.index + 1)),
                _ => group.last().map(Work::end),
            };
            let applied = apply_batch(&mut connection, batch, (position, end), replies).await;
            position = applied.map_err(|error| with_advice(error, batch))?;
            if is_last {
                self.open = Some((connection, position));
                return Ok(());
            }
        }
    }
}

/// Adds advice on `--skip` to a timeout, since a script can keep Redis busy for good in one of
/// Lua's own functions.
fn with_advice(error: CursorError, requests: &[Request<'_>]) -> CursorError {
    match (error, requests.iter().find(|request| request.has_script)) {
        (CursorError::Other(Error::Unable(why)), Some(request)) if why.ends_with(SILENT) => {
            CursorError::Other(Error::Unable(format!(
                "{why}. If the script of a request never ends, restart the replica, and give every cursor --skip with that request. The first that was under way is {}.{}",
                request.work.offset, request.index
            )))
        }
        (error, _) => error,
    }
}

/// Takes the replica from `position` to `end`, if there is one, and returns where the replica then
/// is.
async fn apply_batch(
    connection: &mut Connection,
    requests: &mut [Request<'_>],
    (mut position, mut end): (Position, Option<Position>),
    replies: &mut ReplyBatcher<'_>,
) -> Result<Position, CursorError> {
    if let Some(first) = requests.first_mut()
        && let Some(check) = &first.condition
        && with_timeout(connection.call(check)).await? != watch::UNCHANGED
    {
        first.abort();
    }
    Request::link(requests);
    loop {
        let found = with_timeout(async {
            let mut commands = end.map(|end| transaction(requests, end)).unwrap_or_default();
            write_command(&mut commands, &["WATCH", KEY]);
            write_command(&mut commands, &["GET", KEY]);
            connection.send(&commands).await?;
            if end.is_some() && conclude(connection, requests, replies).await? {
                position = end.take().unwrap_or(position);
            }
            connection.read_text().await?;
            connection.read_text().await
        });
        if found.await?.parse() != Ok(position) {
            return Err(CursorError::transient(MOVED));
        }
        if end.is_none() {
            return Ok(position);
        }
    }
}

fn transaction(requests: &[Request<'_>], end: Position) -> Vec<u8> {
    let mut out = Vec::new();
    write_command(&mut out, &["MULTI"]);
    for words in
        requests.iter().flat_map(|request| request.prelude.iter().chain(request.commands()))
    {
        write_command(&mut out, words);
    }
    write_command(&mut out, &["SELECT", &OWN_DATABASE.to_string()]);
    write_command(&mut out, &["HELLO", "2"]);
    write_command(&mut out, &["SET", KEY, &end.to_string()]);
    write_command(&mut out, &["EXEC"]);
    out
}

/// Reads the replies to a transaction. Returns false if Redis has dropped it for requests that it
/// would never take, which are then left out of the next.
async fn conclude(
    connection: &mut Connection,
    requests: &mut [Request<'_>],
    replies: &mut ReplyBatcher<'_>,
) -> io::Result<bool> {
    let mut line = Vec::new();
    let mut rejections = Vec::new();
    let failure = |line: &[u8]| {
        io::Error::other(String::from_utf8_lossy(line).trim().trim_start_matches('-'))
    };
    connection.read_text().await?;
    for (index, request) in requests.iter().enumerate() {
        for _ in 0..request.prelude.len() + request.commands().count() {
            line.clear();
            connection.read_line(&mut line).await?;
            if line.starts_with(b"-ERR wrong number of arguments") {
                rejections.push((
                    index,
                    if request.is_transaction { ABORTED } else { line.clone().into() },
                ));
            } else if line.starts_with(b"-OOM") {
                return Err(io::Error::other(
                    "it is out of memory, and takes nothing until its maxmemory is raised",
                ));
            } else if line != b"+QUEUED\r\n" {
                return Err(failure(&line));
            }
        }
    }
    for _ in 0..CLOSING_COMMANDS {
        connection.read_text().await?;
    }
    line.clear();
    connection.read_line(&mut line).await?;
    if line.starts_with(b"-EXECABORT") && !rejections.is_empty() {
        for (index, reply) in rejections {
            requests[index].rejection = Some(reply);
        }
        return Ok(false);
    }
    match &line[..] {
        b"*-1\r\n" => return Err(io::Error::other(MOVED)),
        [b'*', ..] => {}
        _ => return Err(failure(&line)),
    }
    for request in requests {
        replies.push(request.work, request.index, request.reply(connection).await?).await;
    }
    for _ in 0..CLOSING_COMMANDS {
        connection.read_text().await?;
    }
    Ok(true)
}
