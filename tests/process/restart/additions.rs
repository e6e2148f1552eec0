//! Delayed messages, delayed retry, deduplication and the order of service.

use std::time::Instant;

use lebre_conformance::raw::method::{bind, exchange_delete};
use lebre_conformance::{
    Message, Session, assert_lasted, exchange, integer, queue, string, to, via, wait_until,
};

use super::{HOUR_MS, WAIT_MS, for_each_stop, for_each_stop_and_type};

/// Declares the delaying exchange `x`, and binds a queue `q` to it.
pub fn declare_delaying(session: &mut Session) {
    let spec = exchange("x", "x-delayed-message").durable();
    session.call(spec.argument("x-delayed-type", string("fanout")));
    session.call(queue("q").durable());
    session.call(bind("q", "x", ""));
}

pub fn delayed(body: &str, delay_ms: i64) -> Message {
    via("x", "", body).header("x-delay", integer(delay_ms))
}

fn with_id(id: &str, body: &str) -> Message {
    to("q", body).header("x-deduplication-header", string(id))
}

#[test]
fn delayed_messages_come_once_and_on_time() {
    for_each_stop(|mut node| {
        declare_delaying(&mut node.session);
        node.session.publish(delayed("before", 1));
        node.session.expect_queued("q", &["before"]);
        node.session.publish(delayed("never", HOUR_MS));
        node.session.publish(delayed("while down", 600));
        let start = Instant::now();
        node.session.publish(delayed("after", WAIT_MS));
        let mut node = node.restart_after(600);
        assert_eq!(node.session.take("q").body, "while down");
        node.session.take("q").assert_not_before(start, WAIT_MS);
        node.session.assert_stays_empty("q");
    });
}

#[test]
fn the_messages_of_a_deleted_exchange_stay_dropped() {
    for_each_stop(|mut node| {
        declare_delaying(&mut node.session);
        node.session.publish(delayed("dropped", WAIT_MS));
        node.session.call(exchange_delete("x"));
        declare_delaying(&mut node.session);
        node.session.publish(delayed("kept", WAIT_MS));
        node.restart().session.expect_queued("q", &["kept"]);
    });
}

#[test]
fn a_retry_goes_on_waiting() {
    for_each_stop_and_type(|mut node, q| {
        let q = q.text("x-delayed-retry-type", "all").number("x-delayed-retry-min", WAIT_MS);
        node.session.call(q);
        node.session.fill("q", &["m"]);
        let start = Instant::now();
        node.session.requeue_next("q");
        let mut node = node.restart();
        let again = node.session.take("q");
        again.assert_not_before(start, WAIT_MS);
        assert!(again.redelivered);
        node.session.assert_stays_empty("q");
    });
}

#[test]
fn the_back_off_goes_on_growing() {
    for_each_stop_and_type(|mut node, q| {
        let q = q.text("x-delayed-retry-type", "all").number("x-delayed-retry-min", 200);
        node.session.call(q.number("x-delayed-retry-max", HOUR_MS));
        node.session.fill("q", &["m"]);
        node.session.requeue_next("q");
        node.session.requeue_next("q");
        let mut node = node.restart();
        let held = node.session.get("q");
        let start = Instant::now();
        node.session.requeue(&held);
        node.session.take("q").assert_not_before(start, 600);
    });
}

#[test]
fn the_ids_of_queued_messages_are_remembered() {
    for_each_stop_and_type(|mut node, q| {
        node.session.call(q.flag("x-message-deduplication"));
        let ids = ["acked", "held", "ready"];
        for id in ids {
            node.session.publish(with_id(id, id));
        }
        node.session.take("q");
        node.session.get("q");
        let mut node = node.restart();
        for id in ids {
            node.session.publish(with_id(id, &format!("{id} again")));
        }
        node.session.expect_queued("q", &["held", "ready", "acked again"]);
    });
}

#[test]
fn a_cached_id_outlives_its_message_until_its_time_is_up() {
    for_each_stop_and_type(|mut node, q| {
        node.session.call(q.flag("x-message-deduplication").number("x-cache-ttl", WAIT_MS));
        let start = Instant::now();
        node.session.publish(with_id("a", "first"));
        node.session.take("q");
        let mut node = node.restart();
        wait_until("the id is forgotten", || {
            node.session.publish(with_id("a", "again"));
            node.session.ready("q") > 0
        });
        assert_lasted(start.elapsed(), WAIT_MS);
    });
}

#[test]
fn lifo_keeps_its_order_and_its_holes() {
    for_each_stop_and_type(|mut node, q| {
        node.session.call(q.text("x-queue-discipline", "lifo"));
        node.session.fill("q", &["1", "2", "acked"]);
        node.session.take("q");
        node.session.fill("q", &["3", "held"]);
        node.session.get("q");
        let mut node = node.restart();
        node.session.fill("q", &["new"]);
        node.session.expect_queued("q", &["new", "held", "3", "2", "1"]);
    });
}

#[test]
fn random_service_resumes_with_exactly_what_was_left() {
    for_each_stop_and_type(|mut node, q| {
        node.session.call(q.text("x-queue-discipline", "random"));
        let bodies: Vec<_> = (10..50).map(|number: u32| number.to_string()).collect();
        for body in &bodies {
            node.session.publish(to("q", body));
        }
        let mut served: Vec<_> = (0..20).map(|_| node.session.take("q").body).collect();
        served.extend(node.restart().session.drain("q"));
        served.sort();
        assert_eq!(served, bodies);
    });
}
