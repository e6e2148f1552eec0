//! Applies the log to a Redis server.
//!
//! Each group of entries is one transaction, which also sets the position. So the position is saved
//! and lost with the data. It is watched, so the transaction fails if anyone else has moved it, as the
//! last transaction of a cursor that was killed still can.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::OWN_DATABASE;
use super::commands::{self, Order};
use super::connection::Connection;
use super::resp::{self, write_command};
use super::session::ABORTED;
use crate::replicate::cursor::{Halt, Outbox};
use crate::replicate::position::{Position, Work};
use crate::replicate::wire::Reply;
use crate::replicate::{Endpoint, REPLY_TOO_LARGE};

const KEY: &str = "lebre:position";
const PATIENCE: Duration = Duration::from_mins(1);
const MOVED: &str = "something else has changed its position";

pub struct Replica {
    endpoint: Endpoint,
    /// It is in its own database, and watches the position, which is this.
    open: Option<(Connection, Position)>,
}

struct Request<'a> {
    work: &'a Work,
    index: usize,
    database: u8,
    is_transaction: bool,
    commands: Vec<(Vec<Bytes>, Order)>,
    /// Its reply, if Redis would not even queue it.
    rejection: Option<Bytes>,
}

impl<'a> Request<'a> {
    fn read(work: &'a Work, index: usize) -> Result<Self, Halt> {
        let judged = |words: Vec<Bytes>| {
            let order = commands::judge(&words.first()?.to_ascii_lowercase(), &words).ok()?;
            Some((words, order))
        };
        let read = || {
            let (&[database, flag], rest) = work.entry.requests[index].split_first_chunk()?;
            let commands: Vec<_> =
                resp::commands(rest)?.into_iter().map(judged).collect::<Option<_>>()?;
            let is_sound = database < OWN_DATABASE && (flag == 1 || commands.len() == 1);
            is_sound.then_some(Self {
                work,
                index,
                database,
                is_transaction: flag == 1,
                commands,
                rejection: None,
            })
        };
        read().ok_or_else(|| {
            Halt::Unsafe(format!(
                "entry {} has a command that this lebre does not know; upgrade it",
                work.offset
            ))
        })
    }

    async fn reply(&self, connection: &mut Connection) -> io::Result<Reply> {
        if let Some(bytes) = self.rejection.clone() {
            return Ok(Reply { digest: xxh3_64(&bytes), bytes });
        }
        let (mut bytes, mut digest, mut is_whole) = (Vec::new(), 0, true);
        if self.is_transaction {
            resp::write_head(&mut bytes, '*', self.commands.len());
        }
        for (_, order) in &self.commands {
            let start = bytes.len();
            is_whole &= connection.read_reply(&mut bytes).await?;
            digest = digest_of(&bytes[start..], *order, digest);
        }
        Ok(if is_whole {
            Reply { digest, bytes: bytes.into() }
        } else {
            Reply { digest: 0, bytes: resp::error("ERR", REPLY_TOO_LARGE) }
        })
    }
}

fn digest_of(reply: &[u8], order: Order, seed: u64) -> u64 {
    let Order::Any(group) = order else { return xxh3_64_with_seed(reply, seed) };
    // An array of strings has the form of a command.
    match resp::commands(reply).filter(|_| reply.starts_with(b"*")).as_deref() {
        Some([elements]) => {
            let of_group =
                |words: &[Bytes]| words.iter().fold(seed, |seed, it| xxh3_64_with_seed(it, seed));
            elements.chunks(group).map(of_group).fold(0, u64::wrapping_add)
        }
        _ => xxh3_64_with_seed(reply, seed),
    }
}

async fn patiently<T>(work: impl Future<Output = io::Result<T>>) -> Result<T, Halt> {
    timeout(PATIENCE, work)
        .await
        .map_err(|_| Halt::passing("it does not answer"))?
        .map_err(Halt::passing)
}

impl Replica {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, open: None }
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

    pub async fn locate(&mut self) -> Result<Position, Halt> {
        self.open = None;
        let (connection, text, info) = patiently(async {
            let mut connection = self.connect().await?;
            connection.call(&["WATCH", KEY]).await?;
            let (text, info) =
                (connection.call(&["GET", KEY]).await?, connection.call(&["INFO"]).await?);
            Ok((connection, text, info))
        })
        .await?;
        let has = |line| info.lines().any(|it| it == line);
        let mut databases = info.lines().filter(|it| it.starts_with("db") && it.contains(":keys="));
        let fault = if !has("maxmemory:0") && !has("maxmemory_policy:noeviction") {
            "it would evict keys on its own. Set its maxmemory-policy to noeviction"
        } else if databases.clone().any(|it| !it.contains(",expires=0,")) {
            "it has keys that would expire by its own clock. PERSIST or delete them"
        } else if text.is_empty() && databases.next().is_some() {
            "it has data, and no position. Empty it to rebuild it from the log; or, if this is the data that every replica begins with, use `lebre replicate position` with `--set 0`"
        } else if let Ok(position) = text.parse() {
            self.open = Some((connection, position));
            return Ok(position);
        } else {
            "its position cannot be read. Empty it to rebuild it from the log"
        };
        Err(Halt::Unsafe(fault.into()))
    }

    pub async fn set_position(&self, position: Position) -> Result<(), Halt> {
        patiently(async { self.connect().await?.call(&["SET", KEY, &position.to_string()]).await })
            .await
            .map(drop)
    }

    /// With no work, it makes sure that the replica is still where it was.
    pub async fn apply(&mut self, group: &[Work], outbox: &mut Outbox<'_>) -> Result<(), Halt> {
        let (mut connection, mut position) =
            self.open.take().ok_or_else(|| Halt::passing(MOVED))?;
        let each = group.iter().flat_map(|work| {
            (work.from..work.entry.requests.len()).map(move |it| Request::read(work, it))
        });
        let mut requests = each.collect::<Result<Vec<_>, _>>()?;
        let mut end = group.last().map(Work::end);
        loop {
            let found = patiently(async {
                let mut commands = end.map(|it| transaction(&requests, it)).unwrap_or_default();
                write_command(&mut commands, &["WATCH", KEY]);
                write_command(&mut commands, &["GET", KEY]);
                connection.send(&commands).await?;
                if end.is_some() && conclude(&mut connection, &mut requests, outbox).await? {
                    position = end.take().unwrap_or(position);
                }
                connection.read_text().await?;
                connection.read_text().await
            });
            if found.await?.parse() != Ok(position) {
                return Err(Halt::passing(MOVED));
            }
            if end.is_none() {
                self.open = Some((connection, position));
                return Ok(());
            }
        }
    }
}

/// Each request, with the database to select before it if that is another.
fn switching<'r, 'a>(
    requests: &'r [Request<'a>],
) -> impl Iterator<Item = (Option<u8>, &'r Request<'a>)> {
    let mut selected = OWN_DATABASE;
    requests.iter().map(move |it| {
        ((std::mem::replace(&mut selected, it.database) != it.database).then_some(it.database), it)
    })
}

fn transaction(requests: &[Request<'_>], end: Position) -> Vec<u8> {
    let mut out = Vec::new();
    write_command(&mut out, &["MULTI"]);
    for (database, request) in switching(requests) {
        database.inspect(|it| write_command(&mut out, &["SELECT", &it.to_string()]));
        for (words, _) in request.commands.iter().filter(|_| request.rejection.is_none()) {
            write_command(&mut out, words);
        }
    }
    write_command(&mut out, &["SELECT", &OWN_DATABASE.to_string()]);
    write_command(&mut out, &["SET", KEY, &end.to_string()]);
    write_command(&mut out, &["EXEC"]);
    out
}

/// Reads the replies to a transaction. Returns false if Redis has dropped it for requests that it
/// would never take, which are then left out of the next.
async fn conclude(
    connection: &mut Connection,
    requests: &mut [Request<'_>],
    outbox: &mut Outbox<'_>,
) -> io::Result<bool> {
    let (mut line, mut rejections) = (Vec::new(), Vec::new());
    let failure = |line: &[u8]| {
        io::Error::other(String::from_utf8_lossy(line).trim().trim_start_matches('-'))
    };
    connection.read_text().await?;
    for (place, (database, request)) in switching(requests).enumerate() {
        if database.is_some() {
            connection.read_text().await?;
        }
        for _ in request.commands.iter().filter(|_| request.rejection.is_none()) {
            line.clear();
            connection.read_line(&mut line).await?;
            if line.starts_with(b"-ERR wrong number of arguments")
                || line.starts_with(b"-ERR unknown command")
            {
                rejections.push((
                    place,
                    if request.is_transaction { ABORTED } else { line.clone().into() },
                ));
            } else if line != b"+QUEUED\r\n" {
                return Err(failure(&line));
            }
        }
    }
    connection.read_text().await?;
    connection.read_text().await?;
    line.clear();
    connection.read_line(&mut line).await?;
    if line.starts_with(b"-EXECABORT") && !rejections.is_empty() {
        for (place, reply) in rejections {
            requests[place].rejection = Some(reply);
        }
        return Ok(false);
    }
    match &line[..] {
        b"*-1\r\n" => return Err(io::Error::other(MOVED)),
        [b'*', ..] => {}
        _ => return Err(failure(&line)),
    }
    for (database, request) in switching(requests) {
        if database.is_some() {
            connection.read_text().await?;
        }
        outbox.push(request.work, request.index, request.reply(connection).await?).await;
    }
    connection.read_text().await?;
    connection.read_text().await.map(|_| true)
}
