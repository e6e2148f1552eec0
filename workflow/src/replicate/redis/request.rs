//! A request from the log, as the commands that a replica gets and the reply that they make.

use std::io;

use bytes::Bytes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::commands::{self, Order};
use super::connection::Connection;
use super::expiry::{self, Scale, Sequel};
use super::session::{RESP3, TRANSACTION};
use super::{OWN_DATABASE, resp};
use crate::replicate::position::Work;
use crate::replicate::wire::Reply;
use crate::replicate::{Halt, REPLY_TOO_LARGE};

pub struct Request<'a> {
    pub work: &'a Work,
    pub index: usize,
    /// The cursor's own commands, which go before it even if it is rejected.
    pub prelude: Vec<Vec<Bytes>>,
    pub is_transaction: bool,
    commands: Vec<(Vec<Bytes>, Reading)>,
    /// Its reply, if Redis would not even queue it.
    pub rejection: Option<Bytes>,
}

/// What becomes of a command's reply.
enum Reading {
    Passed(Order),
    Deadline(Scale),
    Dropped,
}

impl<'a> Request<'a> {
    /// They begin in the cursor's own database, and in RESP2.
    pub fn all_of(group: &'a [Work]) -> Result<Vec<Self>, Halt> {
        let (mut all, mut selected) = (Vec::new(), (OWN_DATABASE, false));
        for work in group {
            let unknown = || {
                Halt::Unsafe(format!(
                    "entry {} has a command that this lebre does not know; upgrade it",
                    work.offset
                ))
            };
            for index in work.from..work.entry.requests.len() {
                all.push(Self::read(work, index, &mut selected).ok_or_else(unknown)?);
            }
        }
        Ok(all)
    }

    fn read(work: &'a Work, index: usize, selected: &mut (u8, bool)) -> Option<Self> {
        let (&[database, flags], rest) = work.entry.requests[index].split_first_chunk()?;
        let (given, now) = (resp::commands(rest)?, work.entry.at.try_into().ok()?);
        let (is_transaction, mut prelude, mut commands) =
            (flags & TRANSACTION != 0, Vec::new(), Vec::new());
        if database >= OWN_DATABASE || !(is_transaction || given.len() == 1) {
            return None;
        }
        prelude.extend((index == 0).then(|| expiry::sweep(now)));
        let is_resp3 = flags & RESP3 != 0;
        if std::mem::replace(&mut selected.1, is_resp3) != is_resp3 {
            prelude.push(vec!["HELLO".into(), if is_resp3 { "3" } else { "2" }.into()]);
        }
        if std::mem::replace(&mut selected.0, database) != database {
            prelude.push(vec!["SELECT".into(), database.to_string().into()]);
        }
        for mut words in given {
            let name = words.first()?.to_ascii_lowercase();
            let passed = Reading::Passed(commands::judge(&name, &words).ok()?);
            match expiry::rewrite(&name, &mut words, database, now) {
                Sequel::Nothing => commands.push((words, passed)),
                Sequel::Note(note) => commands.extend([(words, passed), (note, Reading::Dropped)]),
                Sequel::Restore(scale) => commands.push((words, Reading::Deadline(scale))),
            }
        }
        Some(Self { work, index, prelude, is_transaction, commands, rejection: None })
    }

    pub fn commands(&self) -> impl Iterator<Item = &Vec<Bytes>> {
        self.commands.iter().filter(|_| self.rejection.is_none()).map(|it| &it.0)
    }

    /// Reads its part of the reply to EXEC.
    pub async fn reply(&self, connection: &mut Connection) -> io::Result<Reply> {
        for _ in &self.prelude {
            connection.read_text().await?;
        }
        if let Some(bytes) = self.rejection.clone() {
            return Ok(Reply { digest: xxh3_64(&bytes), bytes });
        }
        let (mut bytes, mut digest, mut is_whole) = (Vec::new(), 0, true);
        if self.is_transaction {
            let passed = self.commands.iter().filter(|it| !matches!(it.1, Reading::Dropped));
            resp::write_head(&mut bytes, '*', passed.count());
        }
        for (_, reading) in &self.commands {
            if let Reading::Dropped = reading {
                connection.read_text().await?;
                continue;
            }
            let start = bytes.len();
            is_whole &= connection.read_reply(&mut bytes).await?;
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
            Reply { digest: 0, bytes: resp::error("ERR", REPLY_TOO_LARGE) }
        })
    }
}

fn digest_of(reply: &[u8], reading: &Reading, seed: u64) -> u64 {
    match (reading, reply) {
        (Reading::Passed(Order::Unknown), _) => seed,
        (Reading::Passed(Order::Any(group)), [b'*' | b'~' | b'%', ..]) => {
            let of_group =
                |words: &[&[u8]]| words.iter().fold(seed, |seed, it| xxh3_64_with_seed(it, seed));
            resp::strings(reply)
                .collect::<Vec<_>>()
                .chunks(*group)
                .map(of_group)
                .fold(0, u64::wrapping_add)
        }
        _ => xxh3_64_with_seed(reply, seed),
    }
}
