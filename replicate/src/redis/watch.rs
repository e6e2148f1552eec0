//! WATCH, as data that every replica has.
//!
//! Each WATCH has a number, which rises along the log. A sorted set gives each watched key the
//! number of the first WATCH since it last changed, and a change takes the key out. So a key is
//! unchanged since a WATCH if it is there with that number or a lower one.

use bytes::Bytes;

use super::commands::Class;
use super::expiry::{script, text};
use super::{OWN_DATABASE, resp};

pub const KEY: &str = "lebre:watched";
/// The command that begins a transaction in the log if it depends on watches. Its arguments are the
/// database, the key and the number of each watch.
pub const CONDITION: &[u8] = b"lebre.watched";
/// Beyond this many keys the oldest watches fail, and their clients try again.
const MAX_KEYS: usize = 100_000;
/// This is more than the number of requests in any entry.
const NUMBERS_PER_ENTRY: u64 = 4096;

/// A key that is due to expire counts as changed, though it is not yet removed.
const CHECK: &str = "local now, delay, own = ARGV[1] + 0, ARGV[#ARGV - 1], ARGV[#ARGV]
for place = 2, #ARGV - 2, 3 do
  local database, key, number = unpack(ARGV, place, place + 2)
  redis.call('SELECT', own)
  local since = redis.call('ZSCORE', 'lebre:watched', key)
  if not since or since + 0 > number + 0 then return 'changed' end
  redis.call('SELECT', database)
  local at = redis.call('PEXPIRETIME', key)
  if at > 0 and at - delay <= now then return 'changed' end
end
return 'unchanged'";
pub const UNCHANGED: &str = "unchanged";

/// The keys that one client watches.
#[derive(Default)]
pub struct Watches(Vec<Bytes>);

impl Watches {
    /// `reply` is the reply to the WATCH. If that is an error, the keys count as changed, and this
    /// returns false.
    pub fn add(&mut self, database: u8, keys: &[Bytes], reply: &[u8]) -> bool {
        let number =
            reply.strip_prefix(b"$").and_then(|rest| rest.split(|byte| *byte == b'\n').nth(1));
        let known = number.map_or(&b"0"[..], <[u8]>::trim_ascii);
        for key in keys {
            // The bytes are copied, so that the buffer that they were read into is freed.
            let [key, number] = [key, known].map(Bytes::copy_from_slice);
            self.0.extend([text(database), key, number]);
        }
        number.is_some()
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|word| word.len() + size_of::<Bytes>()).sum()
    }

    pub fn write_condition(&self, request: &mut Vec<u8>) {
        if !self.0.is_empty() {
            let name = Bytes::from_static(CONDITION);
            resp::write_command(request, &[&[name], &self.0[..]].concat());
        }
    }
}

/// Returns the commands for a WATCH. They begin and end in `database`, and the last one replies
/// with the watch's number.
pub fn begin(keys: &[Bytes], (offset, index): (u64, usize), database: u8) -> [Vec<Bytes>; 5] {
    let number = text(offset.saturating_add(1).saturating_mul(NUMBERS_PER_ENTRY) + index as u64);
    let members = keys.iter().flat_map(|key| [number.clone(), key.clone()]);
    [
        select(OWN_DATABASE),
        ["ZADD", KEY, "NX"].map(Bytes::from).into_iter().chain(members).collect(),
        vec![
            "ZREMRANGEBYRANK".into(),
            KEY.into(),
            text(0),
            text(format_args!("-{}", MAX_KEYS + 1)),
        ],
        select(database),
        vec!["ECHO".into(), number],
    ]
}

/// Returns the commands that must go with a command so that the watches of its keys fail. They may
/// name more keys than change, which only makes a client try again.
pub fn touch(class: Class, words: &[Bytes], database: u8) -> Option<[Vec<Bytes>; 3]> {
    let removal = |keys: &[Bytes]| [&["ZREM", KEY].map(Bytes::from), keys].concat();
    let command = match class {
        Class::Write => removal(words.get(1..2)?),
        Class::WriteMany | Class::Blocking if words.len() > 1 => removal(&words[1..]),
        Class::Flush => vec!["DEL".into(), KEY.into()],
        _ => return None,
    };
    Some([select(OWN_DATABASE), command, select(database)])
}

/// Returns a command whose reply is [`UNCHANGED`] if the transaction may run. `condition` is
/// without its first word.
pub fn check(condition: &[Bytes], now: i64) -> Vec<Bytes> {
    script(CHECK, [text(now)].into_iter().chain(condition.iter().cloned()))
}

pub fn select(database: u8) -> Vec<Bytes> {
    vec!["SELECT".into(), text(database)]
}
