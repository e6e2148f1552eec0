//! Which consumer gets a message: `x-priority` and `x-single-active-consumer`.

use lapin::options::BasicConsumeOptions;
use lebre_conformance::raw::method::{self, cancel, consume_with, get};
use lebre_conformance::{Broker, QueueSpec, Received, Session, integer, queue, string, to};

use crate::support::{
    SHARES_FEATURES, consume_asking, is_rabbitmq_quorum, on_both_types, with_priorities,
};

fn consume_at(session: &mut Session, tag: &str, prefetch: u16, priority: i64) {
    session.consume("q", tag, prefetch, [("x-priority", integer(priority))]);
}

/// Publishes one message for each tag, and asserts that this consumer gets it.
#[track_caller]
fn expect_takers(session: &mut Session, tags: &[&str]) -> Vec<Received> {
    let mut deliveries = Vec::new();
    for tag in tags {
        session.fill("q", &["m"]);
        deliveries.push(session.delivery());
        assert_eq!(deliveries.last().unwrap().consumer, *tag, "while expecting {tags:?}");
    }
    deliveries
}

fn single_active(spec: QueueSpec) -> QueueSpec {
    spec.flag("x-single-active-consumer")
}

#[test]
fn lower_consumers_get_only_what_higher_ones_cannot_take() {
    on_both_types(|_, session, q| {
        session.call(q);
        consume_at(session, "low", 0, -1);
        session.consume("q", "default", 1, []);
        consume_at(session, "high", 2, 5);
        let held = expect_takers(session, &["high", "high", "default", "low", "low"]);
        session.ack(&held[0]);
        session.assert_no_delivery();
        expect_takers(session, &["high", "low"]);
    });
}

#[test]
fn equal_consumers_take_turns_and_a_lower_one_inherits() {
    on_both_types(|_, session, q| {
        session.call(q);
        consume_at(session, "low", 0, 1);
        consume_at(session, "a", 0, 2);
        consume_at(session, "b", 0, 2);
        expect_takers(session, &["a", "b", "a", "b"]);
        session.call(cancel("a"));
        session.call(cancel("b"));
        expect_takers(session, &["low"]);
    });
}

#[test]
fn a_consumer_priority_must_be_an_integer() {
    on_both_types(|broker, session, q| {
        session.call(q);
        let text = "PRECONDITION_FAILED - invalid arg 'x-priority' for queue 'q' in vhost 'V': \
                    \"expected integer, got longstr\"";
        let request = consume_asking("q", [("x-priority", string("1"))]);
        broker.raw().assert_channel_error(request, 406, text);
    });
}

#[test]
fn a_standby_gets_nothing_while_the_active_consumer_is_full() {
    on_both_types(|_, session, q| {
        session.call(single_active(q));
        session.consume("q", "active", 2, []);
        session.consume("q", "standby", 0, []);
        let held = expect_takers(session, &["active", "active"]);
        session.fill("q", &["waiting"]);
        session.assert_no_delivery();
        session.ack(&held[0]);
        assert_eq!(session.delivery().consumer, "active");
    });
}

#[test]
fn standbys_take_over_in_order_of_arrival() {
    on_both_types(|_, session, q| {
        session.call(single_active(q));
        for tag in ["first", "quitter", "second", "third"] {
            session.consume("q", tag, 0, []);
        }
        session.call(cancel("quitter"));
        for tag in ["first", "second", "third"] {
            for held in expect_takers(session, &[tag, tag]) {
                session.ack(&held);
            }
            session.call(cancel(tag));
        }
        session.consume("q", "newcomer", 0, []);
        expect_takers(session, &["newcomer"]);
    });
}

#[test]
fn the_successor_of_a_closed_channel_gets_everything_in_order() {
    on_both_types(|broker, session, q| {
        session.call(single_active(q));
        let mut active = broker.session();
        active.consume("q", "active", 2, []);
        session.consume("q", "standby", 0, []);
        session.fill("q", &["1", "2", "3"]);
        active.expect(&["1", "2"]);
        active.reopen();
        let flags: Vec<_> =
            session.expect(&["1", "2", "3"]).iter().map(|m| m.redelivered).collect();
        assert_eq!(flags, [true, true, false]);
    });
}

#[test]
fn a_classic_queue_ignores_the_priority_of_standbys() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(single_active(queue("q")));
    consume_at(&mut session, "active", 0, 0);
    consume_at(&mut session, "high", 0, 9);
    let held = expect_takers(&mut session, &["active"]);
    session.ack(&held[0]);
    session.assert_no_delivery();
    expect_takers(&mut session, &["active"]);
}

#[test]
fn a_quorum_queue_hands_over_to_a_higher_standby_once_everything_is_acked() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(single_active(queue("q").durable().of_type("quorum")));
    consume_at(&mut session, "low", 0, 0);
    let held = expect_takers(&mut session, &["low", "low"]);
    consume_at(&mut session, "high", 0, 9);
    session.fill("q", &["waiting"]);
    session.ack(&held[0]);
    session.assert_no_delivery();
    session.ack(&held[1]);
    assert_eq!(session.delivery().consumer, "high");
}

#[test]
fn a_single_active_consumer_gets_messages_by_priority() {
    on_both_types(|_, session, q| {
        session.call(single_active(with_priorities(q)));
        session.publish(to("q", "low").priority(1));
        session.publish(to("q", "high").priority(9));
        session.consume("q", "active", 0, []);
        session.expect(&["high", "low"]);
    });
}

#[test]
fn a_get_beside_a_single_active_consumer() {
    on_both_types(|broker, session, q| {
        session.call(single_active(q.clone()));
        if is_rabbitmq_quorum(broker, &q, SHARES_FEATURES) {
            assert_eq!(broker.raw().refusal(get("q")).code, 405);
        } else {
            session.consume("q", "active", 1, []);
            session.fill("q", &["consumed", "got"]);
            session.expect_queued("q", &["got"]);
        }
    });
}

#[test]
fn a_classic_queue_counts_standbys_and_refuses_an_exclusive_consumer() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(single_active(queue("q")));
    let exclusive = BasicConsumeOptions { exclusive: true, ..BasicConsumeOptions::default() };
    let text = "ACCESS_REFUSED - queue 'q' in vhost 'V' in exclusive use";
    raw.assert_channel_error(consume_with("q", "", exclusive), 403, text);
    raw.call(method::consume("q", "active"));
    raw.call(method::consume("q", "standby"));
    assert_eq!(raw.call(queue("q").passive()).declare_ok().consumer_count, 2);
}

#[test]
fn a_standby_keeps_an_auto_delete_queue_alive() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(single_active(queue("q").auto_delete()));
    session.consume("q", "active", 0, []);
    session.consume("q", "standby", 0, []);
    session.call(cancel("active"));
    expect_takers(&mut session, &["standby"]);
}

#[test]
fn a_quorum_queue_with_a_single_active_consumer_ignores_the_exclusive_flag() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(single_active(queue("q").durable().of_type("quorum")));
    let exclusive = BasicConsumeOptions { exclusive: true, ..BasicConsumeOptions::default() };
    session.call(consume_with("q", "active", exclusive));
    session.call(consume_with("q", "standby", exclusive));
    expect_takers(&mut session, &["active"]);
}

#[test]
fn a_quorum_queue_does_not_count_standbys() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(single_active(queue("q").durable().of_type("quorum")));
    session.consume("q", "active", 0, []);
    session.consume("q", "standby", 0, []);
    assert_eq!(session.call(queue("q").passive()).declare_ok().consumer_count, 1);
}
