//! A request from the log, as the commands that a replica gets and the reply that they make.

use std::io;

use bytes::Bytes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::commands::{self, Class, Order};
use super::connection::Connection;
use super::expiry::{self, FollowUp, Scale};
use super::frontend::{RESP3, TRANSACTION};
use super::scan::{self, Scan};
use super::{OWN_DATABASE, resp, script, watch};
use crate::error::CursorError;
use crate::limits::{MAX_REPLY_BYTES, REPLY_TOO_LARGE};
use crate::position::Work;
use crate::wire::Reply;

pub struct Request<'a> {
    pub work: &'a Work,
    pub index: usize,
    database: u8,
    is_resp3: bool,
    now: i64,
    /// The command that tells whether the request's watched keys are unchanged, if it has any.
    pub condition: Option<Vec<Bytes>>,
    /// The cursor's own commands, which go before the request even if it is rejected.
    pub prelude: Vec<Vec<Bytes>>,
    pub is_transaction: bool,
    pub has_script: bool,
    commands: Vec<(Vec<Bytes>, Reading)>,
    /// The request's reply, if the request is not to run.
    pub rejection: Option<Bytes>,
}

/// What becomes of a command's reply.
enum Reading {
    Passed(Order),
    Deadline(Scale),
    Paged(Scan),
    /// The reply is passed to the client, and may have scores.
    Scored,
    Dropped,
}

impl<'a> Request<'a> {
    /// `has_watches` says whether any key may be watched, and is set by a WATCH among them.
    pub fn all_of(group: &'a [Work], has_watches: &mut bool) -> Result<Vec<Self>, CursorError> {
        let mut all = Vec::new();
        for work in group {
            let unknown = || {
                CursorError::Unsafe(format!(
                    "entry {} has a command that this lebre does not know; upgrade it",
                    work.offset
                ))
            };
            for index in work.from..work.entry.requests.len() {
                all.push(Self::read(work, index, has_watches).ok_or_else(unknown)?);
            }
        }
        Ok(all)
    }

    fn read(work: &'a Work, index: usize, has_watches: &mut bool) -> Option<Self> {
        let (&[database, flags], rest) = work.entry.requests[index].split_first_chunk()?;
        let mut given = resp::commands(rest)?;
        let now = work.entry.at.try_into().ok()?;
        let is_transaction = flags & TRANSACTION != 0;
        if database >= OWN_DATABASE || !(is_transaction || given.len() == 1) {
            return None;
        }
        let is_conditional = given.first().is_some_and(|words| words[0] == watch::CONDITION);
        let mut request = Self {
            work,
            index,
            database,
            is_resp3: flags & RESP3 != 0,
            now,
            condition: is_conditional.then(|| watch::check(&given.remove(0)[1..], now)),
            prelude: Vec::new(),
            is_transaction,
            has_script: false,
            commands: Vec::new(),
            rejection: None,
        };
        given.into_iter().try_for_each(|words| request.add(words, has_watches))?;
        Some(request)
    }

    fn add(&mut self, mut words: Vec<Bytes>, has_watches: &mut bool) -> Option<()> {
        let name = words.first()?.to_ascii_lowercase();
        let dropped = |words| (words, Reading::Dropped);
        if name == b"watch" && words.len() > 1 {
            *has_watches = true;
            let [own @ .., number] =
                watch::begin(&words[1..], (self.work.offset, self.index), self.database);
            self.commands.extend(own.map(dropped));
            self.commands.push((number, Reading::Passed(Order::Fixed)));
            return Some(());
        }
        let class = commands::classify(&name, &words).ok()?;
        self.has_script |= name.starts_with(b"eval");
        if *has_watches {
            let touch = watch::touch(class, &words, self.database);
            self.commands.extend(touch.into_iter().flatten().map(dropped));
        }
        let mut reading = Reading::Passed(Order::Fixed);
        match class {
            Class::Read(order) => reading = Reading::Passed(order),
            Class::Scan(strings) => {
                reading = Reading::Paged(scan::rewrite(&name, &mut words, strings));
            }
            Class::Scripted => words = script::call(&name, &words, self.database, self.now),
            Class::Write | Class::WriteMany | Class::Flush | Class::Blocking => {}
        }
        if matches!(reading, Reading::Passed(Order::Fixed))
            && matches!(*name, [b'z', ..] | [b'b', b'z', ..])
        {
            reading = Reading::Scored;
        }
        match expiry::rewrite(&name, &mut words, self.database, self.now) {
            FollowUp::Nothing => self.commands.push((words, reading)),
            FollowUp::Note(note) => self.commands.extend([(words, reading), dropped(note)]),
            FollowUp::Restore(scale) => self.commands.push((words, Reading::Deadline(scale))),
        }
        Some(())
    }

    /// Gives their preludes to requests that are to be one transaction. A transaction begins in the
    /// cursor's own database, and in RESP2.
    pub fn link(requests: &mut [Self]) {
        let mut database = OWN_DATABASE;
        let mut is_resp3 = false;
        for request in requests {
            request.prelude.extend((request.index == 0).then(|| expiry::sweep(request.now)));
            if std::mem::replace(&mut is_resp3, request.is_resp3) != is_resp3 {
                request.prelude.push(vec!["HELLO".into(), if is_resp3 { "3" } else { "2" }.into()]);
            }
            if std::mem::replace(&mut database, request.database) != database {
                request.prelude.push(watch::select(database));
            }
        }
    }

    /// Rejects the request because a watched key has changed.
    pub fn abort(&mut self) {
        self.rejection = Some(if self.is_resp3 { "_\r\n" } else { "*-1\r\n" }.into());
    }

    pub fn commands(&self) -> impl Iterator<Item = &Vec<Bytes>> {
        self.commands.iter().filter(|_| self.rejection.is_none()).map(|(words, _)| words)
    }

    /// Reads this request's part of the reply to EXEC.
    pub async fn reply(&self, connection: &mut Connection) -> io::Result<Reply> {
        for _ in &self.prelude {
            connection.read_text().await?;
        }
        if let Some(bytes) = self.rejection.clone() {
            return Ok(Reply { digest: xxh3_64(&bytes), bytes });
        }
        let mut bytes = Vec::new();
        let mut digest = 0;
        let mut is_whole = true;
        if self.is_transaction {
            let passed =
                self.commands.iter().filter(|(_, reading)| !matches!(reading, Reading::Dropped));
            resp::write_head(&mut bytes, '*', passed.count());
        }
        for (_, reading) in &self.commands {
            if let Reading::Dropped = reading {
                connection.read_text().await?;
                continue;
            }
            let start = bytes.len();
            is_whole &= match reading {
                Reading::Paged(scan) => scan.read(connection, &mut bytes).await?,
                _ => connection.read_reply(&mut bytes).await?,
            };
            is_whole &= bytes.len() <= MAX_REPLY_BYTES;
            if let Reading::Deadline(scale) = reading
                && let Some(restored) = scale.restore(&bytes[start..])
            {
                bytes.splice(start.., restored.into_bytes());
            }
            digest = digest_of(&bytes[start..], reading, digest);
        }
        Ok(if is_whole {
            Reply { digest, bytes: bytes.into() }
        } else {
            Reply { digest: Reply::NO_DIGEST, bytes: resp::error("ERR", REPLY_TOO_LARGE) }
        })
    }
}

fn digest_of(reply: &[u8], reading: &Reading, seed: u64) -> u64 {
    match (reading, reply) {
        // The words after an error's code differ between versions of Redis.
        (_, [b'-', ..]) => {
            xxh3_64_with_seed(reply.split(|byte| *byte == b' ').next().unwrap_or_default(), seed)
        }
        (Reading::Passed(Order::Unknown), _) => seed,
        // A replica that is restarted can turn a score of -0 into 0.
        (Reading::Scored, _) => {
            let lines = reply.split(|byte| *byte == b'\n').filter(|line| !line.starts_with(b"$"));
            lines.fold(seed, |seed, line| match line {
                b"0\r" | b"-0\r" | b",0\r" | b",-0\r" => xxh3_64_with_seed(b"0", seed),
                _ => xxh3_64_with_seed(line, seed),
            })
        }
        (Reading::Passed(Order::Any(group)), [b'*' | b'~' | b'%', ..]) => {
            let of_group = |words: &[&[u8]]| {
                words.iter().fold(seed, |seed, word| xxh3_64_with_seed(word, seed))
            };
            resp::strings(reply)
                .collect::<Vec<_>>()
                .chunks(*group)
                .map(of_group)
                .fold(0, u64::wrapping_add)
        }
        _ => xxh3_64_with_seed(reply, seed),
    }
}
