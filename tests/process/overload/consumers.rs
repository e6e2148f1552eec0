//! Clients that read too little.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use lebre_conformance::raw::Raw;
use lebre_conformance::raw::method::{consume, get, publish_mandatory};
use lebre_conformance::{Session, pause, queue, wait_until};
use serde_json::json;

use super::fixture::{Fixture, SetOnDrop};
use super::{KIB, LARGE, MIB};

on_one_node_and_three!(
    workers_of_many_queues_stop_reading,
    workers_of_many_queues_read_slowly,
    clients_stop_reading_large_messages_and_lose_nothing,
    publishers_are_slow_to_read_their_returns,
    a_consumer_never_acks,
);

fn subscriber(fixture: &Fixture<'_>, queues: &[String]) -> Raw {
    let mut raw = fixture.connect();
    for name in queues {
        raw.call(consume(name, name));
    }
    raw
}

/// Asserts that another client gets messages as large as those of the stalled ones, one after
/// another.
fn assert_served(fixture: &Fixture<'_>, body_bytes: usize) {
    let mut session = Session::new(fixture.connect());
    let name = format!("honest-{body_bytes}");
    session.call(queue(&name).durable());
    session.consume(&name, "tag", 10, []);
    for _ in 0..3 {
        fixture.flood(("", &name), 1, body_bytes);
        assert_eq!(session.delivery().body.len(), body_bytes);
    }
}

/// Eighty workers, each on sixteen queues that are offered more than all their windows hold.
fn workers(fixture: &Fixture<'_>) -> Vec<Raw> {
    let queues = fixture.declare_many(16, &json!({}));
    let workers = (0..80).map(|_| subscriber(fixture, &queues)).collect();
    fixture.flood(("amq.fanout", ""), 240, 200 * KIB);
    workers
}

fn workers_of_many_queues_stop_reading(fixture: &Fixture<'_>) -> Vec<Raw> {
    let workers = workers(fixture);
    assert_served(fixture, 200 * KIB);
    assert_served(fixture, 2 * MIB);
    workers
}

fn workers_of_many_queues_read_slowly(fixture: &Fixture<'_>) {
    let mut workers = workers(fixture);
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let _end = SetOnDrop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                // Each reads 50 kB a second, and none may be dropped for that.
                for worker in &mut workers {
                    worker.read(5000).unwrap();
                }
                pause(100);
            }
        });
        fixture.flood(("amq.fanout", ""), 60, 200 * KIB);
        assert_served(fixture, 200 * KIB);
        assert_served(fixture, 2 * MIB);
    });
}

fn clients_stop_reading_large_messages_and_lose_nothing(fixture: &Fixture<'_>) {
    let mut stalled: Vec<_> = (0..20).map(|_| subscriber(fixture, &["q".into()])).collect();
    fixture.flood(("", "q"), 20, LARGE);
    let mut owner = Session::new(fixture.connect());
    owner.expect_ready("q", 0);
    owner.call(queue("other").durable());
    fixture.flood(("", "other"), 4, LARGE);
    let mut getter = fixture.connect();
    getter.write(&get("other").encode().repeat(4));
    assert_served(fixture, LARGE);

    // Each has one message, which has waited on disk.
    for raw in &mut stalled {
        assert!(raw.receive().content.body == vec![7; LARGE], "a body was altered");
    }
    (0..4).for_each(|_| drop(getter.receive().get_ok()));
}

/// The broker stops reading some of them, until they read in turn.
fn publishers_are_slow_to_read_their_returns(fixture: &Fixture<'_>) {
    let message = publish_mandatory("", "nowhere").body(vec![7; 100 * KIB]).encode();
    let mut publishers: Vec<_> = (0..50).map(|_| fixture.connect()).collect();
    thread::scope(|scope| {
        for mut socket in publishers.iter().map(Raw::writer) {
            let message = &message;
            scope.spawn(move || (0..150).for_each(|_| socket.write_all(message).unwrap()));
        }
        let returned =
            || fixture.http().read("overview")["message_stats"]["return_unroutable"].as_u64();
        wait_until("500 MB of returns wait", || returned() > Some(5000));
        for raw in &mut publishers {
            (0..150).for_each(|_| assert_eq!(raw.receive().content.body.len(), 100 * KIB));
        }
    });
}

fn a_consumer_never_acks(fixture: &Fixture<'_>) -> Raw {
    fixture.flood(("", "q"), 6400, 64 * KIB);
    let mut hoarder = subscriber(fixture, &["q".into()]);
    (0..6400).for_each(|_| drop(hoarder.receive()));
    hoarder
}
