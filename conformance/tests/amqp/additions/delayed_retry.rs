//! `x-delayed-retry-type`, `-min` and `-max`.

use std::time::Instant;

use lebre_conformance::raw::method::{nack, recover};
use lebre_conformance::{QueueSpec, Received, Session, pause, to};

use crate::support::{assert_bad_argument, declare_with_dead, on_both_types, on_both_types_with};

const ADDITION: &str = "delayed retry";
const TYPE: &str = "x-delayed-retry-type";
const MIN: &str = "x-delayed-retry-min";
const MAX: &str = "x-delayed-retry-max";

/// Longer than a test waits, so a message that comes back was not delayed by this much.
const HOUR_MS: i64 = 3_600_000;

fn retrying(spec: QueueSpec, kind: &str, min_ms: i64) -> QueueSpec {
    spec.text(TYPE, kind).number(MIN, min_ms)
}

/// Requeues `held`, and returns it once it is back, which must take `least_ms`.
#[track_caller]
fn retry(session: &mut Session, held: &Received, least_ms: i64) -> Received {
    let start = Instant::now();
    session.requeue(held);
    let again = session.delivery();
    again.assert_not_before(start, least_ms);
    assert!(again.redelivered);
    again
}

#[test]
fn a_waiting_message_is_not_ready_and_holds_nothing_up() {
    on_both_types(|broker, session, q| {
        session.call(retrying(q, "all", HOUR_MS));
        session.fill("q", &["failed", "fresh"]);
        session.requeue_next("q");
        if broker.lacks(ADDITION) {
            return session.expect_queued("q", &["failed", "fresh"]);
        }
        assert_eq!(session.ready("q"), 1);
        session.expect_queued("q", &["fresh"]);
    });
}

#[test]
fn the_wait_grows_with_each_return() {
    on_both_types_with(ADDITION, |_, session, q| {
        session.call(retrying(q, "all", 150).number(MAX, HOUR_MS));
        session.consume("q", "c", 1, []);
        session.fill("q", &["m"]);
        let mut held = session.delivery();
        for least_ms in [150, 300, 450] {
            held = retry(session, &held, least_ms);
        }
    });
}

#[test]
fn the_wait_stops_growing_at_the_maximum_which_defaults_to_the_minimum() {
    for max_ms in [None, Some(60)] {
        on_both_types_with(ADDITION, |_, session, q| {
            let q = retrying(q, "all", 50);
            session.call(max_ms.into_iter().fold(q, |q, max_ms| q.number(MAX, max_ms)));
            session.consume("q", "c", 1, []);
            session.fill("q", &["m"]);
            let mut held = session.delivery();
            let start = Instant::now();
            for _ in 0..20 {
                held = retry(session, &held, 50);
            }
            // Uncapped, these waits would add up to 10.5 s.
            assert!(start.elapsed().as_secs() < 10, "took {:?}", start.elapsed());
        });
    }
}

#[test]
fn a_due_message_comes_back_ahead_of_fresh_ones() {
    on_both_types_with(ADDITION, |_, session, q| {
        session.call(retrying(q, "all", 100));
        session.fill("q", &["failed", "fresh"]);
        session.requeue_next("q");
        session.expect_ready("q", 2);
        session.expect_queued("q", &["failed", "fresh"]);
    });
}

#[test]
fn the_type_says_which_returns_wait() {
    type Return = fn(&mut Session, &Received);
    let returns: [(&str, &str, Return); 4] = [
        ("nack", "returned", |session, held| session.send(nack(held.tag))),
        ("recover", "returned", |session, _| drop(session.call(recover()))),
        ("reject", "failed", Session::requeue),
        ("close", "failed", |session, _| session.reopen()),
    ];
    for kind in ["disabled", "all", "returned", "failed"] {
        on_both_types_with(ADDITION, |_, session, q| {
            session.call(retrying(q, kind, HOUR_MS));
            for (name, class, give_back) in returns {
                eprintln!("{name} under {kind}");
                session.fill("q", &[name]);
                let held = session.get("q");
                give_back(session, &held);
                if kind == "all" || kind == class {
                    session.assert_stays_empty("q");
                } else {
                    session.expect_queued("q", &[name]);
                }
            }
        });
    }
}

#[test]
fn a_discarded_or_exhausted_message_dies_without_waiting() {
    on_both_types_with(ADDITION, |_, session, q| {
        declare_with_dead(session, retrying(q, "all", HOUR_MS).number("x-delivery-limit", 0));
        session.fill("q", &["discarded", "exhausted"]);
        session.discard_next("q");
        assert_eq!(session.take("dead").deaths(), ["q rejected 1"]);
        session.requeue_next("q");
        assert_eq!(session.take("dead").deaths(), ["q delivery_limit 1"]);
    });
}

#[test]
fn a_message_whose_ttl_ends_during_the_wait_is_not_delivered() {
    on_both_types_with(ADDITION, |_, session, q| {
        declare_with_dead(session, retrying(q, "all", 600));
        session.consume("q", "c", 1, []);
        session.publish(to("q", "m").expiration(500));
        let held = session.delivery();
        session.requeue(&held);
        assert_eq!(session.take("dead").deaths(), ["q expired 1"]);
        pause(200);
        session.assert_no_delivery();
    });
}

#[test]
fn bad_values_are_refused() {
    on_both_types_with(ADDITION, |broker, session, q| {
        for (spec, argument) in [
            (retrying(q.clone(), "odd", 100), TYPE),
            (q.clone().number(TYPE, 1).number(MIN, 100), TYPE),
            (q.clone().text(TYPE, "all"), MIN),
            (retrying(q.clone(), "all", -1), MIN),
            (q.clone().text(TYPE, "all").text(MIN, "100"), MIN),
            (retrying(q.clone(), "all", 100).number(MAX, -1), MAX),
            (retrying(q.clone(), "all", 100).text(MAX, "200"), MAX),
        ] {
            assert_bad_argument(broker, spec, argument);
        }
        session.call(q.text(TYPE, "disabled"));
    });
}
