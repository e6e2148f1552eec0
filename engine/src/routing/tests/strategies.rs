//! Names, keys and headers from sets so small that they often collide.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::naive::{Binding, Field, Fields, Message, Target};
use crate::catalog::{
    Actor, Change, Command, ExchangeDeclaration, QueueDeclaration, VhostRef, known,
};
use crate::data::records::{ExchangeKind, VhostId};
use crate::ids::SessionId;

pub const EXCHANGES: [&str; 4] = ["e0", "e1", "e2", "e3"];
pub const QUEUES: [&str; 5] = ["q0", "q1", "q2", "q3", "q4"];

/// The same cases on every run, unless `LEBRE_SEED` or `LEBRE_CASES` asks for others.
pub fn seeded(cases: u32) -> Config {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse().expect("a number"));
    let seed: u32 = setting("LEBRE_SEED").unwrap_or(0);
    // The test harness shows this only for a failure.
    eprintln!("to repeat these cases, set LEBRE_SEED={seed}");
    Config {
        cases: setting("LEBRE_CASES").unwrap_or(cases),
        rng_seed: RngSeed::Fixed(seed.into()),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn command(vhost: VhostId, session: u64, change: Change) -> Command {
    Command::In(
        VhostRef::Id(vhost),
        Actor { session: Some(SessionId(session)), ..Actor::owner() },
        change,
    )
}

pub fn exchange(index: usize, kind: ExchangeKind) -> ExchangeDeclaration {
    let name = EXCHANGES[index].into();
    let kind = known::exchange_kind_name(kind).into();
    ExchangeDeclaration { name, kind, durable: true, ..ExchangeDeclaration::default() }
}

pub fn queue(index: usize) -> QueueDeclaration {
    QueueDeclaration { name: QUEUES[index].into(), durable: true, ..QueueDeclaration::default() }
}

pub fn kind() -> impl Strategy<Value = ExchangeKind> {
    use ExchangeKind::{Direct, Fanout, Headers, Topic};
    select(&[Direct, Fanout, Topic, Headers])
}

fn key(words: &'static [&str]) -> impl Strategy<Value = String> {
    vec(select(words), 0..5).prop_map(|words| words.join("."))
}

fn fields(most: usize) -> impl Strategy<Value = Fields> {
    use Field::{Byte, Long, Text, Void};
    let values = select(&[Void, Text(""), Text("1"), Byte(1), Long(1), Long(-1), Byte(-1)]);
    btree_map(select(&["a", "b", "ab", "", "x-a"]), values, 0..=most)
}

pub fn binding(exchanges: usize) -> impl Strategy<Value = Binding> {
    let target = prop_oneof![
        3 => (0..QUEUES.len()).prop_map(Target::Queue),
        2 => (0..exchanges).prop_map(Target::Exchange),
    ];
    let key = key(&["a", "a", "b", "*", "*", "#", "#", "", "a#"]);
    let mode = proptest::option::of(select(&["all", "any", "all-with-x", "any-with-x"]));
    (0..exchanges, target, key, fields(3), mode).prop_map(
        |(source, target, key, mut arguments, mode)| {
            arguments.extend(mode.map(|mode| ("x-match", Field::Text(mode))));
            Binding { source, target, key, arguments }
        },
    )
}

pub fn message(exchanges: usize) -> impl Strategy<Value = Message> {
    let key = key(&["a", "a", "a", "a", "b", "b", "*", "#", "", "a#"]);
    (0..exchanges, key, fields(5)).prop_map(|(exchange, key, headers)| Message {
        exchange,
        key,
        headers,
    })
}
