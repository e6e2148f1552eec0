//! Hands each setting to the code that knows it, and gathers what is wrong.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::notes::Notes;
use super::source::Entry;
use super::unused::{self, Treatment};
use super::values::Parsed;

pub struct Reader {
    entries: Vec<Entry>,
    untaken: Vec<Entry>,
    /// Every key that was asked for. A misspelt key is compared with these for a suggestion.
    known: Vec<String>,
    problems: Vec<String>,
    notes: Notes,
}

impl Reader {
    pub fn new(entries: Vec<Entry>) -> Self {
        let untaken = entries.clone();
        let notes = Notes::default();
        Self { entries, untaken, known: Vec::new(), problems: Vec::new(), notes }
    }

    /// Returns `None` if the key is absent or its value is bad. A bad value also makes
    /// [`Self::finish`] fail.
    pub fn take<T>(&mut self, key: &str, parse: impl Fn(&str) -> Parsed<T>) -> Option<T> {
        let entry = self.remove(key)?;
        self.parse(&entry, &parse)
    }

    /// Overwrites `target` if the key is there.
    pub fn set<T>(&mut self, target: &mut T, key: &str, parse: impl Fn(&str) -> Parsed<T>) {
        if let Some(value) = self.take(key, parse) {
            *target = value;
        }
    }

    /// Takes the name and value of each `prefix.name`, in the order of the lines.
    pub fn take_each<T>(
        &mut self,
        prefix: &str,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Vec<(String, T)> {
        self.known.push(format!("{prefix}.*"));
        let prefix = format!("{prefix}.");
        let entries: Vec<_> = self.untaken.extract_if(.., |e| e.key.starts_with(&prefix)).collect();
        let named = |entry: &Entry| {
            Some((entry.key[prefix.len()..].replace("\\.", "."), self.parse(entry, &parse)?))
        };
        entries.iter().filter_map(named).collect()
    }

    /// Like [`Self::take_each`], where the names only tell the lines apart.
    pub fn take_list<T>(&mut self, prefix: &str, parse: impl Fn(&str) -> Parsed<T>) -> Vec<T> {
        self.take_each(prefix, parse).into_iter().map(|(_, value)| value).collect()
    }

    /// The `WORD` of each key that is like `prefix.WORD.more`, with its dots still escaped.
    pub fn words_below(&self, prefix: &str) -> BTreeSet<String> {
        let word = |entry: &Entry| {
            let rest = entry.key.strip_prefix(prefix)?.strip_prefix('.')?;
            let (end, _) = rest.match_indices('.').find(|(at, _)| !rest[..*at].ends_with('\\'))?;
            Some(rest[..end].to_owned())
        };
        self.untaken.iter().filter_map(word).collect()
    }

    pub fn problem_count(&self) -> usize {
        self.problems.len()
    }

    /// Accepts a key that means nothing to lebre.
    pub fn ignore(&mut self, key: &str) {
        let entry = self.remove(key);
        self.notes.irrelevant.extend(entry.map(|entry| entry.key));
    }

    /// Whether `key`, or a key below it, is set, even to a bad value.
    pub fn has(&self, key: &str) -> bool {
        self.first_at_or_below(key).is_some()
    }

    /// Records a problem that stops the start, at the first line that sets `key` or a key below it.
    pub fn refuse(&mut self, key: &str, why: &str) {
        let problem = self.remark(key, why);
        self.problems.push(problem);
    }

    pub fn warn(&mut self, key: &str, what: &str) {
        let warning = self.remark(key, what);
        self.notes.warnings.push(warning);
    }

    /// Classifies the keys that nobody took. The error lists every problem, one on each line.
    pub fn finish(mut self) -> Result<Notes> {
        for entry in std::mem::take(&mut self.untaken) {
            let key = entry.key;
            match unused::classify(&key, entry.value.as_deref().unwrap_or_default()) {
                Some(Treatment::Irrelevant) => self.notes.irrelevant.push(key),
                Some(Treatment::Refused(why)) => self.refuse(&key, why),
                None => {
                    let hint = self.nearest(&key).map_or_else(
                        || "docs/configuration.md lists the keys".into(),
                        |nearest| format!("did you mean {nearest}?"),
                    );
                    self.refuse(&key, &format!("no such key; {hint}"));
                }
            }
        }
        if !self.problems.is_empty() {
            bail!(self.problems.join("\n"));
        }
        Ok(self.notes)
    }

    fn remove(&mut self, key: &str) -> Option<Entry> {
        self.known.push(key.to_owned());
        let index = self.untaken.iter().position(|entry| entry.key == key)?;
        Some(self.untaken.remove(index))
    }

    fn parse<T>(&mut self, entry: &Entry, parse: &impl Fn(&str) -> Parsed<T>) -> Option<T> {
        let key = &entry.key;
        if entry.is_cut_by_comment {
            self.warn(key, "the value ends at its #; put it in single quotes to keep the rest");
        }
        let parsed = entry.value.clone().and_then(|value| {
            let shown = if entry.is_secret() { "(hidden)" } else { &value };
            self.notes.in_use.push(format!("{key} = {shown}"));
            let parsed = parse(&value);
            if !(value.starts_with('"') && value.ends_with('"')) {
                return parsed;
            }
            let hint = "double quotes are part of the value, as in RabbitMQ";
            parsed.inspect(|_| self.warn(key, hint)).map_err(|why| format!("{why}; {hint}"))
        });
        parsed.map_err(|why| self.refuse(key, &why)).ok()
    }

    fn first_at_or_below(&self, key: &str) -> Option<&Entry> {
        let below = format!("{key}.");
        let exact = self.entries.iter().find(|entry| entry.key == key);
        exact.or_else(|| self.entries.iter().find(|entry| entry.key.starts_with(&below)))
    }

    fn remark(&self, key: &str, text: &str) -> String {
        match self.first_at_or_below(key) {
            Some(entry) => format!("{}: {}: {text}", entry.place, entry.key),
            None => format!("{key}: {text}"),
        }
    }

    fn nearest(&self, key: &str) -> Option<String> {
        const LONGEST_KEY: usize = 200;
        let key = Some(key).filter(|key| key.len() <= LONGEST_KEY)?.to_lowercase();
        let patterns = self.known.iter().map(String::as_str).chain(unused::patterns().map(|p| p.0));
        let near = patterns.filter_map(|pattern| {
            let candidate = unused::fill(pattern, &key);
            let edits = strsim::damerau_levenshtein(&key, &candidate);
            (edits <= pattern.len() / 3).then_some((edits, candidate))
        });
        near.min_by_key(|(edits, _)| *edits).map(|(_, candidate)| candidate)
    }
}
