//! Gives lebre and RabbitMQ the same definitions and clients, and compares what their HTTP APIs
//! answer.
//!
//! `make test-differential` starts RabbitMQ. Otherwise `LEBRE_REFERENCE_AMQP` and
//! `LEBRE_REFERENCE_HTTP` name an empty one that has the shovel plugins, each as `host:port`.

mod allowances;
mod compare;
mod definitions;
mod fixture;
mod pair;
mod script;

use std::time::Instant;

use lebre_conformance::{TIMEOUT, pause};

use pair::Pair;

#[test]
fn reads_agree() {
    let mut pair = Pair::start();
    fixture::import(&pair);
    let _clients = pair.sides_mut().map(fixture::populate);
    let mut pending = script::parse(include_str!("reads.txt"));
    let deadline = Instant::now() + TIMEOUT;
    // RabbitMQ's figures lag, so a read is repeated until it agrees.
    while !pending.is_empty() {
        let is_last_try = Instant::now() > deadline;
        let mut differences = Vec::new();
        pending.retain(|line| {
            let found = line.run(&pair);
            differences.extend_from_slice(&found);
            !found.is_empty()
        });
        if is_last_try {
            assert_none(&differences);
        }
        pause(500);
    }
}

#[test]
fn writes_and_refusals_agree() {
    let pair = Pair::start();
    fixture::import(&pair);
    let lines = script::parse(include_str!("writes.txt"));
    let differences = lines.iter().flat_map(|line| line.run(&pair));
    assert_none(&differences.collect::<Vec<_>>());
}

#[track_caller]
fn assert_none(differences: &[String]) {
    assert!(
        differences.is_empty(),
        "{} differences:\n{}",
        differences.len(),
        differences.join("\n")
    );
}
