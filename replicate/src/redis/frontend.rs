//! One client's connection: what the gateway answers itself, and what goes to the log. This module
//! does no I/O.
//!
//! A request in the log is its database, its flags, and its commands.

use std::time::Instant;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::blocking::Wait;
use super::commands::Class;
use super::resp::{self, error};
use super::watch::Watches;
use super::{OWN_DATABASE, commands};
use crate::endpoint::Endpoint;
use crate::limits::MAX_REQUEST_BYTES;

pub const TRANSACTION: u8 = 1;
pub const RESP3: u8 = 2;

const OK: Bytes = Bytes::from_static(b"+OK\r\n");
pub const ABORTED: Bytes =
    Bytes::from_static(b"-EXECABORT Transaction discarded because of previous errors.\r\n");
/// The parts of INFO that clients look for as they connect.
const INFO: &[u8] =
    b"# Server\r\nredis_version:7.0.0\r\nredis_mode:standalone\r\nlebre_gateway:1\r\n\r\n\
    # Persistence\r\nloading:0\r\n\r\n# Replication\r\nrole:master\r\n";
const MAX_BYTES_BEFORE_LOGIN: usize = 16 * 1024;
const SHOWN_NAME_BYTES: usize = 40;

pub enum Step {
    Reply(Bytes),
    Log(Bytes),
    /// The request of a WATCH, with its keys. Its reply must go through [`Frontend::watched`] before
    /// the frontend takes another command.
    Watch(Bytes, Vec<Bytes>),
    /// A request that is made again until it gets something. No other command is taken meanwhile.
    Block(Bytes, Wait),
    Close(Bytes),
}

enum Transaction {
    None,
    Open(Vec<u8>),
    Aborted,
}

pub struct Frontend<'a> {
    endpoint: &'a Endpoint,
    is_authenticated: bool,
    database: u8,
    flags: u8,
    transaction: Transaction,
    watches: Watches,
}

impl<'a> Frontend<'a> {
    pub fn new(endpoint: &'a Endpoint) -> Self {
        Self {
            endpoint,
            is_authenticated: endpoint.password.is_none(),
            database: 0,
            flags: 0,
            transaction: Transaction::None,
            watches: Watches::default(),
        }
    }

    pub fn max_bytes(&self) -> usize {
        if self.is_authenticated { MAX_REQUEST_BYTES } else { MAX_BYTES_BEFORE_LOGIN }
    }

    pub fn refuse_as_too_large(&mut self) -> Step {
        self.refuse(&format!("a command or a transaction may have {} KiB", self.max_bytes() / 1024))
    }

    fn refuse(&mut self, why: &str) -> Step {
        if let Transaction::Open(_) = self.transaction {
            self.transaction = Transaction::Aborted;
        }
        Step::Reply(error("ERR", why))
    }

    pub fn take(&mut self, words: &[Bytes], now: Instant) -> Step {
        let Some((name, rest)) = words.split_first() else { return self.refuse("no command") };
        let name = name[..name.len().min(SHOWN_NAME_BYTES)].to_ascii_lowercase();
        let is_outside = matches!(self.transaction, Transaction::None);
        Step::Reply(match (&*name, rest) {
            (b"quit", _) => return Step::Close(OK),
            // A web page can send commands in the body of a request to this port.
            (b"post" | b"host:", _) => {
                return Step::Close(error("ERR", "this is Redis's protocol, not HTTP"));
            }
            (b"auth", [password]) if is_outside => self.log_in(b"default", password),
            (b"auth", [user, password]) if is_outside => self.log_in(user, password),
            (b"hello", _) if is_outside => self.hello(rest),
            _ if !self.is_authenticated => error("NOAUTH", "Authentication required."),
            (b"multi", []) if is_outside => {
                let mut request = vec![self.database, self.flags | TRANSACTION];
                std::mem::take(&mut self.watches).write_condition(&mut request);
                self.transaction = Transaction::Open(request);
                OK
            }
            (b"multi", []) => error("ERR", "MULTI calls can not be nested"),
            (b"exec" | b"discard", []) => {
                match std::mem::replace(&mut self.transaction, Transaction::None) {
                    Transaction::None => error("ERR", "there was no MULTI"),
                    _ if name == b"discard" => OK,
                    Transaction::Open(request) => return Step::Log(request.into()),
                    Transaction::Aborted => ABORTED,
                }
            }
            (b"watch", [_, ..]) if is_outside => return self.watch(words),
            (b"watch", [_, ..]) => error("ERR", "WATCH inside MULTI is not allowed"),
            (b"unwatch", []) if is_outside => {
                self.watches = Watches::default();
                OK
            }
            // The gateway answers health checks itself, or they would make the log grow with
            // nothing in it.
            (b"ping", []) if is_outside => Bytes::from_static(b"+PONG\r\n"),
            (b"ping" | b"echo", [word]) if is_outside => resp::string(word),
            (b"select", [number]) if is_outside => self.select(number),
            (b"client", [verb, ..])
                if is_outside
                    && [b"setname", b"setinfo"]
                        .iter()
                        .any(|known| verb.eq_ignore_ascii_case(*known)) =>
            {
                OK
            }
            (b"info", _) if is_outside => resp::string(INFO),
            (
                b"auth" | b"hello" | b"select" | b"info" | b"multi" | b"exec" | b"discard"
                | b"watch" | b"unwatch",
                _,
            ) => {
                return self.refuse("it has the wrong arguments, or is inside MULTI");
            }
            _ => return self.queue(&name, words, now),
        })
    }

    fn request(&self, words: &[Bytes]) -> Bytes {
        let mut request = vec![self.database, self.flags];
        resp::write_command(&mut request, words);
        request.into()
    }

    fn watch(&mut self, words: &[Bytes]) -> Step {
        if self.watches.bytes() > MAX_REQUEST_BYTES {
            return self.refuse_as_too_large();
        }
        Step::Watch(self.request(words), words[1..].to_vec())
    }

    /// Takes the reply to the request of a WATCH, and gives the client's.
    pub fn watched(&mut self, keys: &[Bytes], reply: Bytes) -> Bytes {
        if self.watches.add(self.database, keys, &reply) { OK } else { reply }
    }

    fn queue(&mut self, name: &[u8], words: &[Bytes], now: Instant) -> Step {
        let class = match commands::classify(name, words) {
            Ok(class) => class,
            Err(why) => {
                let name = String::from_utf8_lossy(name).to_uppercase();
                return self.refuse(&format!("{name} cannot be replicated: {why}"));
            }
        };
        match &mut self.transaction {
            Transaction::None if class == Class::Blocking => {
                return Step::Block(self.request(words), Wait::of(name, words, now));
            }
            Transaction::None => return Step::Log(self.request(words)),
            Transaction::Open(request) => {
                resp::write_command(request, words);
                if request.len() > MAX_REQUEST_BYTES {
                    return self.refuse_as_too_large();
                }
            }
            Transaction::Aborted => {}
        }
        Step::Reply(Bytes::from_static(b"+QUEUED\r\n"))
    }

    fn select(&mut self, number: &[u8]) -> Bytes {
        let Some(database) = commands::database(number) else {
            return error(
                "ERR",
                &format!("DB index is out of range; {OWN_DATABASE} has the replicas' positions"),
            );
        };
        self.database = database;
        OK
    }

    fn log_in(&mut self, user: &[u8], password: &[u8]) -> Bytes {
        let Some(expected) = &self.endpoint.password else {
            return error("ERR", "AUTH called without any password configured");
        };
        let own = if self.endpoint.user.is_empty() { "default" } else { &self.endpoint.user };
        // The time of comparing digests says nothing of the password.
        let is_right = Sha256::digest(password) == Sha256::digest(expected);
        if is_right && user == own.as_bytes() {
            self.is_authenticated = true;
            return OK;
        }
        error("WRONGPASS", "invalid username-password pair or user is disabled.")
    }

    fn hello(&mut self, arguments: &[Bytes]) -> Bytes {
        let flags = match arguments.first().map(|version| &**version) {
            None => self.flags,
            Some(b"2") => 0,
            Some(b"3") => RESP3,
            Some(_) => return error("NOPROTO", "unsupported protocol version"),
        };
        let login = match arguments {
            [_, option, user, password, ..] if option.eq_ignore_ascii_case(b"auth") => {
                self.log_in(user, password)
            }
            _ if self.is_authenticated => OK,
            _ => error("NOAUTH", "Authentication required."),
        };
        if login != OK {
            return login;
        }
        self.flags = flags;
        let (head, protocol) = if flags == RESP3 { ("%7", 3) } else { ("*14", 2) };
        // The version is that of the Redis whose commands the gateway knows.
        format!(
            "{head}\r\n$6\r\nserver\r\n$5\r\nredis\r\n$7\r\nversion\r\n$5\r\n7.0.0\r\n$5\r\nproto\r\n:{protocol}\r\n$2\r\nid\r\n:0\r\n\
            $4\r\nmode\r\n$10\r\nstandalone\r\n$4\r\nrole\r\n$6\r\nmaster\r\n$7\r\nmodules\r\n*0\r\n"
        )
        .into()
    }
}
