//! Routing in the most obvious way: try every binding.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use lebre_codec::{TableBuilder, Value};

use super::strategies::{EXCHANGES, QUEUES};
use crate::catalog::{BindingRequest, BindingTarget};
use crate::data::records::ExchangeKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    Void,
    Text(&'static str),
    Byte(i8),
    Long(i8),
}

pub type Fields = BTreeMap<&'static str, Field>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Queue(usize),
    Exchange(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Binding {
    pub source: usize,
    pub target: Target,
    pub key: String,
    pub arguments: Fields,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub exchange: usize,
    pub key: String,
    pub headers: Fields,
}

impl Binding {
    pub fn request(&self) -> BindingRequest {
        BindingRequest {
            source: EXCHANGES[self.source].into(),
            target: match self.target {
                Target::Queue(index) => BindingTarget::Queue(QUEUES[index].into()),
                Target::Exchange(index) => BindingTarget::Exchange(EXCHANGES[index].into()),
            },
            routing_key: self.key.clone().into(),
            arguments: table(&self.arguments),
        }
    }
}

/// In reverse order, so that nothing can rely on a table being sorted.
pub fn table(fields: &Fields) -> Bytes {
    let add = |table: TableBuilder, (&name, field): (&&str, &Field)| match *field {
        Field::Void => table.value(name, Value { kind: b'V', bytes: &[] }),
        Field::Text(text) => table.string(name, text),
        Field::Byte(number) => {
            table.value(name, Value { kind: b'b', bytes: &number.to_be_bytes() })
        }
        Field::Long(number) => table.integer(name, number.into()),
    };
    fields.iter().rev().fold(TableBuilder::default(), add).into_bytes().into()
}

pub fn route(
    kinds: &[ExchangeKind],
    bindings: &BTreeSet<Binding>,
    message: &Message,
) -> BTreeSet<usize> {
    let matches = |binding: &&Binding| match kinds[binding.source] {
        ExchangeKind::Direct => binding.key == message.key,
        ExchangeKind::Fanout => true,
        ExchangeKind::Topic => topic_matches(&words(&binding.key), &words(&message.key)),
        ExchangeKind::Headers => headers_match(&binding.arguments, &message.headers),
        ExchangeKind::ConsistentHash | ExchangeKind::LocalRandom => {
            panic!("it chooses, not matches")
        }
    };
    let matching: Vec<_> = bindings.iter().filter(matches).collect();
    let mut reached = BTreeSet::from([Target::Exchange(message.exchange)]);
    for _ in kinds {
        for binding in &matching {
            if reached.contains(&Target::Exchange(binding.source)) {
                reached.insert(binding.target);
            }
        }
    }
    let queue = |target| if let Target::Queue(index) = target { Some(index) } else { None };
    reached.into_iter().filter_map(queue).collect()
}

fn words(key: &str) -> Vec<&str> {
    if key.is_empty() { Vec::new() } else { key.split('.').collect() }
}

fn topic_matches(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern, key) {
        ([], _) => key.is_empty(),
        (["#", rest @ ..], _) => (0..=key.len()).any(|taken| topic_matches(rest, &key[taken..])),
        ([first, rest @ ..], [word, others @ ..]) => {
            (*first == "*" || first == word) && topic_matches(rest, others)
        }
        (_, []) => false,
    }
}

fn headers_match(arguments: &Fields, headers: &Fields) -> bool {
    let mode = if let Some(Field::Text(mode)) = arguments.get("x-match") { mode } else { "all" };
    let counts =
        |name: &str| name != "x-match" && (mode.ends_with("-x") || !name.starts_with("x-"));
    let mut results =
        arguments.iter().filter(|(name, _)| counts(name)).map(|(name, wanted)| {
            match (wanted, headers.get(name)) {
                (Field::Void, found) => found.is_some(),
                (Field::Byte(a) | Field::Long(a), Some(Field::Byte(b) | Field::Long(b))) => a == b,
                (_, found) => found == Some(wanted),
            }
        });
    if mode.starts_with("all") { results.all(|met| met) } else { results.any(|met| met) }
}
