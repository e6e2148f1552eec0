//! Clients' scripts, which `runner.lua` runs so that they do the same on every replica.

use std::sync::LazyLock;

use bytes::Bytes;

use super::commands::{self, Class, Order};
use super::expiry::{script, text};

/// The call by which the runner counts a script's steps.
const STEP: &[u8] = b" lebre_step(); ";

/// The runner's source, with the table of commands, so that scripts and clients are held to the
/// same table.
static RUNNER: LazyLock<String> = LazyLock::new(|| {
    let entry = |(name, class)| {
        let letter = match class {
            Class::Read(Order::Fixed) => 'r',
            Class::Read(Order::Any(_)) => 'u',
            Class::Write | Class::WriteMany | Class::Blocking => 'w',
            Class::Flush => 'f',
            Class::Scan(_) => 's',
            Class::Read(Order::Unknown) | Class::Scripted => return None,
        };
        Some(format!(" {name}={letter}"))
    };
    let classes: String = commands::all().filter_map(entry).collect();
    let source = include_str!("runner.lua").lines().map(str::trim_start);
    // Comments and indents are stripped, since Redis hashes the whole text at each call.
    let code: Vec<_> = source.filter(|line| !line.is_empty() && !line.starts_with("--")).collect();
    format!("local CLASSES = '{classes}'\n{}", code.join("\n"))
});

/// Makes the call of the runner for a command of the class [`Class::Scripted`]. `name` is its first
/// word, in lower case.
pub fn call(name: &[u8], words: &[Bytes], database: u8, now: i64) -> Vec<Bytes> {
    let source = match (name, words) {
        (b"eval" | b"eval_ro", [_, source, ..]) => &source[..],
        (b"script", [_, verb, source]) if verb.eq_ignore_ascii_case(b"load") => source,
        _ => b"",
    };
    let context = [text(now), text(database), with_steps(source).into()];
    let mut call = script(&RUNNER, context.into_iter().chain(words.iter().cloned()));
    if name.ends_with(b"_ro") {
        call[0] = "EVAL_RO".into();
    }
    call
}

/// Puts a step into every loop and function. A script that never ends would otherwise hold up every
/// replica for good, and Redis has no other way to stop one at the same place each time.
fn with_steps(source: &[u8]) -> Vec<u8> {
    // The flags of a `#!` line are for Redis, which never sees the client's script as a script.
    let mut rest = if source.starts_with(b"#!") { &source[line_length(source)..] } else { source };
    let mut out = Vec::new();
    let mut is_in_signature = false;
    while !rest.is_empty() {
        let token;
        (token, rest) = rest.split_at(token_length(rest).min(rest.len()));
        out.extend_from_slice(token);
        match token {
            b"function" => is_in_signature = true,
            b")" if std::mem::take(&mut is_in_signature) => out.extend_from_slice(STEP),
            b"do" | b"repeat" => out.extend_from_slice(STEP),
            _ => {}
        }
    }
    out
}

/// The length of the comment, string, word or other byte with which the text begins.
fn token_length(text: &[u8]) -> usize {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    match text {
        [b'-', b'-', rest @ ..] => {
            2 + long_bracket_length(rest).unwrap_or_else(|| line_length(rest))
        }
        [quote @ (b'"' | b'\''), ..] => {
            let mut end = 1;
            while let Some(byte) = text.get(end).filter(|byte| *byte != quote) {
                end += if *byte == b'\\' { 2 } else { 1 };
            }
            end + 1
        }
        [first, ..] if is_word(first) => text.iter().take_while(|byte| is_word(byte)).count(),
        _ => long_bracket_length(text).unwrap_or(1),
    }
}

fn line_length(text: &[u8]) -> usize {
    text.iter().take_while(|byte| !b"\r\n".contains(byte)).count()
}

/// The length of something like `[==[ text ]==]`, if the text begins with one.
fn long_bracket_length(text: &[u8]) -> Option<usize> {
    let level = text.strip_prefix(b"[")?.iter().take_while(|byte| **byte == b'=').count();
    let body = text[1 + level..].strip_prefix(b"[")?;
    let closing = [&b"]"[..], &text[1..=level], b"]"].concat();
    let end = memchr::memmem::find(body, &closing).unwrap_or(body.len());
    Some(end + 2 * closing.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_go_into_code_and_not_into_text() {
        for marked in [
            "while x do@ f(function(a)@ repeat@ until b end) end",
            "local function todo(done)@ return 'do\\' do', \"do\", [=[do]] do]=] end -- do\nfor i=1,2 do@ end",
            "--[[ do\ndo ]] t[u[1]]=1 do@ end 'do\\",
            "[[ do",
        ] {
            let found = with_steps(marked.replace('@', "").as_bytes());
            assert_eq!(str::from_utf8(&found).unwrap(), marked.replace('@', " lebre_step(); "));
        }
    }
}
