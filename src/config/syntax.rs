//! The lines of a `rabbitmq.conf`.
//!
//! An error never quotes its line, which may hold a password.

#[derive(Debug, PartialEq, Eq)]
pub enum Statement {
    Setting { key: String, value: String, is_cut_by_comment: bool },
    Include(String),
}

const LONG_QUOTE: &str = "'''";

/// The statements of `text`, each with the number of its line.
pub fn parse(text: &str) -> Result<Vec<(usize, Statement)>, (usize, &'static str)> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = text.split('\n').zip(1..);
    let mut statements = Vec::new();
    while let Some((line, number)) = lines.next() {
        let line = trim(line);
        if !is_blank(line) {
            let following = lines.by_ref().map(|(line, _)| line);
            statements.push((number, statement(line, following).map_err(|why| (number, why))?));
        }
    }
    Ok(statements)
}

fn statement<'a>(
    line: &'a str,
    following: impl Iterator<Item = &'a str>,
) -> Result<Statement, &'static str> {
    if line.starts_with(['[', '{', '%']) {
        return Err("expected `key = value`; neither sections nor Erlang terms are read");
    }
    let key_end = line.find(|c: char| !c.is_alphanumeric() && !"_-.\\".contains(c));
    let (key, rest) = line.split_at(key_end.unwrap_or(line.len()));
    let rest = trim(rest);
    let Some(rest) = rest.strip_prefix('=').filter(|_| !key.is_empty()).map(trim) else {
        return match key {
            "include" if !is_blank(rest) => Ok(Statement::Include(uncommented(rest).to_owned())),
            _ => Err("expected `key = value`, or a comment that begins with #"),
        };
    };
    let (value, is_cut_by_comment) = if let Some(first) = rest.strip_prefix(LONG_QUOTE) {
        (long_quoted(first, following)?, false)
    } else if let Some((value, after)) = rest.strip_prefix('\'').and_then(|r| r.split_once('\'')) {
        (closed(value, after)?.to_owned(), false)
    } else if is_blank(rest) {
        return Err("the value is missing; write '' for an empty one, and quote one with a #");
    } else {
        let value = uncommented(rest);
        (value.to_owned(), rest[value.len()..].starts_with('#'))
    };
    if value.contains(char::REPLACEMENT_CHARACTER) {
        return Err("the value is not UTF-8; save the file as UTF-8");
    }
    Ok(Statement::Setting { key: key.to_owned(), value, is_cut_by_comment })
}

fn long_quoted<'a>(
    first: &'a str,
    following: impl Iterator<Item = &'a str>,
) -> Result<String, &'static str> {
    let mut lines = Vec::new();
    for line in std::iter::once(first).chain(following) {
        if let Some((last, after)) = line.split_once(LONG_QUOTE) {
            lines.push(closed(last, after)?);
            return Ok(trim(&lines.join("\n")).to_owned());
        }
        lines.push(line);
    }
    Err("this ''' is never closed")
}

fn closed<'a>(value: &'a str, after: &str) -> Result<&'a str, &'static str> {
    if is_blank(after) { Ok(value) } else { Err("only a comment may follow the closing quote") }
}

fn uncommented(text: &str) -> &str {
    trim(text.split_once('#').map_or(text, |(before, _)| before))
}

fn is_blank(text: &str) -> bool {
    uncommented(text).is_empty()
}

/// Joining files leaves byte-order marks inside, and copying from a page leaves zero-width spaces.
fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'))
}
