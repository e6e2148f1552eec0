//! `x-expires`.

use std::time::Instant;

use lebre_conformance::raw::Request;
use lebre_conformance::raw::method::{bind, cancel, delete, get};
use lebre_conformance::{Broker, assert_lasted, pause, queue, to, wait_until};

use crate::support::{declare_with_dead, on_both_types};

/// Long enough that a stalled test does not lose the queue between two steps.
const LEASE_MS: i64 = 2000;

/// Looks by binding, because a passive declare would renew the queue.
fn wait_until_gone(broker: &Broker) {
    let mut raw = broker.raw();
    wait_until("q expires", || !raw.finds(bind("q", "amq.direct", "probe")));
}

#[test]
fn an_unused_queue_goes_and_dead_letters_nothing() {
    on_both_types(|broker, session, q| {
        let start = Instant::now();
        declare_with_dead(session, q.number("x-expires", LEASE_MS));
        session.fill("q", &["m"]);
        wait_until_gone(broker);
        assert_lasted(start.elapsed(), LEASE_MS);
        session.assert_stays_empty("dead");
    });
}

#[test]
fn publishing_does_not_renew_a_queue() {
    on_both_types(|broker, _, q| {
        let mut raw = broker.raw();
        raw.call(q.number("x-expires", 500));
        wait_until("q expires", || {
            raw.send(to("q", "m"));
            !raw.finds(bind("q", "amq.direct", "probe"))
        });
    });
}

#[test]
fn a_get_renews_a_queue() {
    on_both_types(|broker, session, q| {
        session.call(q.number("x-expires", LEASE_MS));
        assert_renews(broker, get("q"));
    });
}

#[test]
fn a_declare_renews_a_classic_queue_even_if_passive() {
    let spec = || queue("q").number("x-expires", LEASE_MS);
    for declare in [spec(), queue("q").passive()] {
        let broker = Broker::start();
        broker.raw().call(spec());
        assert_renews(&broker, declare.into());
    }
}

fn assert_renews(broker: &Broker, request: Request) {
    pause(300);
    let start = Instant::now();
    broker.raw().call(request);
    wait_until_gone(broker);
    assert_lasted(start.elapsed(), LEASE_MS);
}

#[test]
fn the_wait_restarts_when_the_last_consumer_leaves() {
    on_both_types(|broker, session, q| {
        session.call(q.number("x-expires", LEASE_MS));
        session.consume("q", "first", 0, []);
        session.consume("q", "last", 0, []);
        session.call(cancel("first"));
        pause(LEASE_MS + 300);
        let start = Instant::now();
        session.call(cancel("last")).cancel_ok();
        wait_until_gone(broker);
        assert_lasted(start.elapsed(), LEASE_MS);
    });
}

#[test]
fn a_namesake_does_not_inherit_the_deadline() {
    on_both_types(|broker, session, q| {
        session.call(q.clone().number("x-expires", 500));
        session.call(delete("q"));
        session.call(q);
        pause(800);
        assert!(broker.raw().finds(queue("q").passive()));
    });
}
