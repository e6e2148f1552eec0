//! Keys expire by the time in the log, and never by a replica's clock. So a replica that replays
//! the log later sees each key go just where the others did.
//!
//! Redis keeps each deadline, and so clears, moves and copies it as ever, but has it some 30,000 years
//! late. A sorted set says which keys to look at when, and a script removes them before each entry.

use bytes::Bytes;

use super::OWN_DATABASE;
use super::commands::target_database;

const DELAY_MS: i64 = 1_000_000_000_000_000;
/// With the delay added, this deadline is still exact as one of Lua's numbers.
const LATEST_MS: i64 = 7 * DELAY_MS;

const SWEEP: &str = "local now, delay, own = ARGV[1], ARGV[2], ARGV[3]
repeat
  redis.call('SELECT', own)
  local due = redis.call('ZRANGE', 'lebre:expiry', '-inf', now, 'BYSCORE', 'LIMIT', 0, 1000)
  if #due > 0 then redis.call('ZREM', 'lebre:expiry', unpack(due)) end
  for _, it in ipairs(due) do
    local database, key = string.match(it, '^(%d+) (.*)$')
    redis.call('SELECT', database)
    local at = redis.call('PEXPIRETIME', key)
    if at > 0 and at - delay <= now + 0 then
      redis.call('DEL', key)
      redis.call('SELECT', own)
      redis.call('ZREM', 'lebre:watched', key)
    end
  end
until #due < 1000";

const NOTE: &str = "local database, key, delay, own = unpack(ARGV)
redis.call('SELECT', database)
local at = redis.call('PEXPIRETIME', key)
redis.call('SELECT', own)
if at > 0 then redis.call('ZADD', 'lebre:expiry', at - delay, database .. ' ' .. key) end";

/// This script fails with an error if any key has a deadline that is not delayed.
const AUDIT: &str = "for database = 0, ARGV[2] - 1 do
  redis.call('SELECT', database)
  local cursor = '0'
  repeat
    local page = redis.call('SCAN', cursor, 'COUNT', 1000)
    for _, key in ipairs(page[2]) do
      local at = redis.call('PEXPIRETIME', key)
      if at > 0 and at < ARGV[1] + 0 then return redis.error_reply('ERR it has keys that would expire by its own clock. PERSIST or delete them') end
    end
    cursor = page[1]
  until cursor == '0'
end";

/// How a client's time relates to milliseconds since 1970.
#[derive(Clone, Copy)]
pub struct Scale {
    unit_ms: i64,
    origin: i64,
}

impl Scale {
    /// The command's or option's name says which scale it has, as in `pexpireat` and `ex`.
    fn of(name: &[u8], now: i64) -> Self {
        let is_absolute = name.ends_with(b"at") || name.ends_with(b"time");
        Self {
            unit_ms: if name.starts_with(b"p") { 1 } else { 1000 },
            origin: if is_absolute { 0 } else { now },
        }
    }

    /// Returns the delayed deadline, or `None` for a time that Redis will refuse. A time that has
    /// passed stays in the past.
    fn delay(self, time: &[u8], least: i64, now: i64) -> Option<Bytes> {
        let number: i64 = str::from_utf8(time).ok()?.parse().ok()?;
        let at = number.saturating_mul(self.unit_ms).saturating_add(self.origin).min(LATEST_MS);
        (number >= least && text(number) == time)
            .then(|| text(if at > now { at + DELAY_MS } else { 1 }))
    }

    /// Turns Redis's reply to PEXPIRETIME into the reply that the client asked for.
    pub fn restore(self, reply: &[u8]) -> Option<String> {
        let at: i64 = str::from_utf8(reply).ok()?.strip_prefix(':')?.trim_end().parse().ok()?;
        let left = (at > 0).then(|| (at - DELAY_MS).saturating_sub(self.origin).max(0))?;
        Some(format!(":{}\r\n", left.saturating_add(self.unit_ms / 2) / self.unit_ms))
    }
}

pub fn text(number: impl std::fmt::Display) -> Bytes {
    number.to_string().into()
}

/// A call of one of the cursor's own scripts. Its last two arguments are the delay and the cursor's
/// own database.
pub fn script(source: &'static str, arguments: impl IntoIterator<Item = Bytes>) -> Vec<Bytes> {
    let call = ["EVAL", source, "0"].map(Bytes::from);
    call.into_iter().chain(arguments).chain([text(DELAY_MS), text(OWN_DATABASE)]).collect()
}

pub fn sweep(now: i64) -> Vec<Bytes> {
    script(SWEEP, [text(now)])
}

pub fn audit() -> Vec<Bytes> {
    script(AUDIT, [])
}

/// What else a command needs.
pub enum FollowUp {
    Nothing,
    /// This command must follow, to note a key's deadline.
    Note(Vec<Bytes>),
    Restore(Scale),
}

/// `name` is the first word, in lower case.
pub fn rewrite(name: &[u8], words: &mut Vec<Bytes>, database: u8, now: i64) -> FollowUp {
    let note =
        |database: u8, key: &Bytes| FollowUp::Note(script(NOTE, [text(database), key.clone()]));
    match (name, &words.clone()[..]) {
        (b"ttl" | b"pttl" | b"expiretime" | b"pexpiretime", [_, _]) => {
            words[0] = "PEXPIRETIME".into();
            FollowUp::Restore(Scale::of(name, now))
        }
        (b"expire" | b"pexpire" | b"expireat" | b"pexpireat", [_, key, time, ..]) => {
            let Some(at) = Scale::of(name, now).delay(time, i64::MIN, now) else {
                return FollowUp::Nothing;
            };
            words[0] = "PEXPIREAT".into();
            words[2] = at;
            note(database, key)
        }
        (b"setex" | b"psetex", [_, key, time, value]) => {
            let Some(at) = Scale::of(name, now).delay(time, 1, now) else {
                return FollowUp::Nothing;
            };
            *words = vec!["SET".into(), key.clone(), value.clone(), "PXAT".into(), at];
            note(database, key)
        }
        (b"set", [_, key, _, _, ..]) if delay_options(&mut words[3..], now) => note(database, key),
        (b"getex", [_, key, _, ..]) if delay_options(&mut words[2..], now) => note(database, key),
        (b"move", [_, key, _]) | (b"rename" | b"renamenx" | b"copy", [_, _, key, ..]) => {
            note(target_database(name, words).and_then(Result::ok).unwrap_or(database), key)
        }
        _ => FollowUp::Nothing,
    }
}

/// Returns whether any of the options sets a deadline.
fn delay_options(options: &mut [Bytes], now: i64) -> bool {
    let mut name = None;
    let mut indices = Vec::new();
    let mut index = 0;
    while index + 1 < options.len() {
        let option = options[index].to_ascii_lowercase();
        // An option's value is no option, whatever it looks like.
        let is_timed = matches!(&*option, b"ex" | b"px" | b"exat" | b"pxat");
        let has_value = is_timed || option.starts_with(b"if");
        if is_timed {
            // Redis refuses a mixture of different expiry options.
            if *name.get_or_insert_with(|| option.clone()) != option {
                return false;
            }
            indices.push(index);
        }
        index += 1 + usize::from(has_value);
    }
    // Redis takes the last value of an option that is repeated.
    let Some((name, last)) = name.zip(indices.last()) else { return false };
    let Some(at) = Scale::of(&name, now).delay(&options[last + 1], 1, now) else { return false };
    for index in indices {
        options[index] = "PXAT".into();
        options[index + 1] = at.clone();
    }
    true
}
