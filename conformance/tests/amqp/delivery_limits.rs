//! `x-delivery-count`, `x-delivery-limit` and `x-consumer-timeout`.

use std::time::Instant;

use lebre_conformance::raw::Close;
use lebre_conformance::raw::method::{self, nack, recover};
use lebre_conformance::{Broker, Product, QueueSpec, Session, assert_lasted, pause, queue};

use crate::support::{SHARES_FEATURES, declare_with_dead, on_both_types, on_both_types_with};

fn quorum() -> QueueSpec {
    queue("q").durable().of_type("quorum")
}

/// Runs `test` on each type of queue that takes a delivery limit.
fn where_limits_work(test: impl Fn(&Broker, &mut Session, QueueSpec)) {
    on_both_types(|broker, session, q| {
        if q.is_quorum() || broker.deliberate_difference(SHARES_FEATURES) == Product::Lebre {
            test(broker, session, q);
        }
    });
}

fn assert_counts_every_kind_of_return(session: &mut Session) {
    session.fill("q", &["m"]);
    assert_eq!(session.requeue_next("q").delivery_count(), None);
    let held = session.get("q");
    assert_eq!((held.delivery_count(), held.redelivered), (Some(1), true));
    session.send(nack(held.tag));
    assert_eq!(session.get("q").delivery_count(), Some(2));
    session.reopen();
    assert_eq!(session.get("q").delivery_count(), Some(3));
    session.call(recover());
    session.consume("q", "c", 0, []);
    assert_eq!(session.delivery().delivery_count(), Some(4));
}

#[test]
fn a_quorum_queue_counts_every_kind_of_return() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(quorum());
    assert_counts_every_kind_of_return(&mut session);
}

#[test]
fn a_queue_with_a_limit_counts_every_kind_of_return() {
    where_limits_work(|_, session, q| {
        session.call(q.number("x-delivery-limit", 10));
        assert_counts_every_kind_of_return(session);
    });
}

#[test]
fn a_plain_classic_queue_neither_counts_nor_limits() {
    let broker = Broker::start();
    let mut session = broker.session();
    declare_with_dead(&mut session, queue("q"));
    session.fill("q", &["m"]);
    for _ in 0..30 {
        assert_eq!(session.requeue_next("q").delivery_count(), None);
    }
}

#[test]
fn a_limit_allows_one_more_delivery_than_it_says() {
    for limit in [0, 2] {
        where_limits_work(|_, session, q| {
            declare_with_dead(session, q.number("x-delivery-limit", limit));
            session.fill("q", &["poison", "next"]);
            for _ in 0..=limit {
                assert_eq!(session.requeue_next("q").body, "poison");
            }
            assert_eq!(session.take("dead").deaths(), ["q delivery_limit 1"]);
            assert_eq!(session.take("q").delivery_count(), None);
        });
    }
}

#[test]
fn closing_channels_exhausts_a_limit_and_without_a_target_the_message_is_dropped() {
    where_limits_work(|_, session, q| {
        session.call(q.number("x-delivery-limit", 1));
        session.fill("q", &["poison"]);
        for _ in 0..2 {
            session.consume("q", "c", 0, []);
            session.expect(&["poison"]);
            session.reopen();
        }
        session.assert_stays_empty("q");
    });
}

#[test]
fn the_default_limit_is_20_where_a_quorum_queue_dead_letters() {
    let broker = Broker::start();
    let mut session = broker.session();
    declare_with_dead(&mut session, quorum());
    session.fill("q", &["poison"]);
    for _ in 0..21 {
        session.requeue_next("q");
    }
    assert_eq!(session.take("dead").deaths(), ["q delivery_limit 1"]);
}

#[test]
fn the_default_limit_where_nothing_would_catch_the_message() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(quorum());
    session.fill("q", &["poison"]);
    for _ in 0..21 {
        session.requeue_next("q");
    }
    match broker.deliberate_difference("drops nothing unless a limit is set") {
        Product::RabbitMq => session.assert_stays_empty("q"),
        Product::Lebre => assert_eq!(session.take("q").delivery_count(), Some(21)),
    }
}

#[test]
fn minus_one_disables_the_limit() {
    let broker = Broker::start();
    let mut session = broker.session();
    declare_with_dead(&mut session, quorum().number("x-delivery-limit", -1));
    session.fill("q", &["returned"]);
    for _ in 0..25 {
        session.requeue_next("q");
    }
    let held = session.get("q");
    session.fill("q", &["fresh"]);
    session.requeue(&held);
    session.expect_ready("q", 2);
    match broker.deliberate_difference("puts requeued messages back in place on any queue") {
        Product::RabbitMq => session.expect_queued("q", &["fresh", "returned"]),
        Product::Lebre => session.expect_queued("q", &["returned", "fresh"]),
    }
}

/// RabbitMQ has the same timeout, but looks only once a minute.
const PROMPT_TIMEOUTS: &str = "a check of consumer timeouts every second";

#[test]
fn a_late_ack_closes_the_channel_and_requeues() {
    on_both_types_with(PROMPT_TIMEOUTS, |broker, session, q| {
        session.call(q.number("x-consumer-timeout", 500));
        session.fill("q", &["m"]);
        let mut slow = broker.raw();
        let start = Instant::now();
        slow.call(method::consume("q", "slow"));
        slow.receive().deliver();
        let text = "PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out. \
                    Timeout value used: 500 ms.";
        slow.receive_close().assert_begins_as(&Close::channel(406, method::NONE, text));
        assert_lasted(start.elapsed(), 500);
        assert!(session.take("q").redelivered);
    });
}

#[test]
fn an_idle_consumer_does_not_time_out() {
    on_both_types(|_, session, q| {
        session.call(q.number("x-consumer-timeout", 1000));
        session.consume("q", "c", 0, []);
        session.fill("q", &["before"]);
        let held = session.delivery();
        session.ack(&held);
        pause(2500);
        session.fill("q", &["after"]);
        session.expect(&["after"]);
    });
}
