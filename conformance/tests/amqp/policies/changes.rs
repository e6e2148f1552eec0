//! A policy that comes, changes or goes while messages wait.

use std::time::Instant;

use lebre_conformance::Outcome::{Acked, Nacked, Returned};
use lebre_conformance::raw::method::bind;
use lebre_conformance::{Broker, assert_lasted, exchange, pause, queue, to, via};
use serde_json::json;

use super::{assert_keeps, clear_policy, put, set_policy, wait_until_gone};
use crate::support::{declare_with_dead, on_both_types};

const HOUR_MS: i64 = 3_600_000;

#[test]
fn a_length_limit_comes_changes_and_goes() {
    on_both_types(|broker, session, q| {
        session.call(q);
        for limit in [2, 4, 1] {
            set_policy(broker, json!({"max-length": limit}));
            assert_keeps(session, "q", limit);
        }
        clear_policy(broker);
        assert_keeps(session, "q", 6);
    });
}

#[test]
fn a_policy_is_no_part_of_a_declaration() {
    on_both_types(|broker, session, q| {
        set_policy(broker, json!({"max-length": 2}));
        session.call(q.clone());
        session.call(q.clone());
        assert_keeps(session, "q", 2);
        assert_eq!(broker.raw().refusal(q.number("x-max-length", 2)).code, 406);
    });
}

#[test]
fn an_over_full_queue_is_trimmed_at_once_into_the_new_dead_letter_exchange() {
    on_both_types(|broker, session, q| {
        session.call(q);
        session.call(queue("dead").durable());
        session.fill("q", &["1", "2", "3", "4", "5"]);
        set_policy(
            broker,
            json!({"max-length": 2, "dead-letter-exchange": "", "dead-letter-routing-key": "dead"}),
        );
        session.expect_queued("dead", &["1", "2", "3"]);
        session.expect_queued("q", &["4", "5"]);
    });
}

/// RabbitMQ's classic queues drop their head here, although they are set to reject.
#[test]
fn an_over_full_quorum_queue_that_rejects_keeps_what_it_has() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(queue("q").durable().of_type("quorum"));
    session.fill("q", &["1", "2", "3"]);
    set_policy(&broker, json!({"max-length": 1, "overflow": "reject-publish"}));
    assert_eq!(session.try_publish(to("q", "4")), Nacked);
    session.expect_queued("q", &["1", "2", "3"]);
}

#[test]
fn a_new_or_lower_ttl_spares_messages_that_already_wait() {
    for is_lowered in [false, true] {
        on_both_types(|broker, session, q| {
            declare_with_dead(session, q);
            if is_lowered {
                set_policy(broker, json!({"message-ttl": HOUR_MS}));
            }
            session.fill("q", &["old"]);
            set_policy(broker, json!({"message-ttl": 50}));
            session.assert_stays_empty("dead");
            session.expect_queued("q", &["old"]);
            session.fill("q", &["new"]);
            session.expect_queued("dead", &["new"]);
        });
    }
}

#[test]
fn a_raised_or_removed_ttl_still_holds_for_messages_that_already_wait() {
    for is_raised in [false, true] {
        on_both_types(|broker, session, q| {
            declare_with_dead(session, q);
            set_policy(broker, json!({"message-ttl": 1000}));
            session.fill("q", &["old"]);
            if is_raised {
                set_policy(broker, json!({"message-ttl": HOUR_MS}));
            } else {
                clear_policy(broker);
            }
            session.fill("q", &["new"]);
            session.expect_queued("dead", &["old"]);
            session.assert_stays_empty("dead");
            session.expect_queued("q", &["new"]);
        });
    }
}

#[test]
fn an_idle_queue_gets_the_whole_of_a_new_expiry() {
    let broker = Broker::start();
    broker.raw().call(queue("q").durable());
    pause(700);
    let start = Instant::now();
    set_policy(&broker, json!({"expires": 600}));
    wait_until_gone(&broker);
    assert_lasted(start.elapsed(), 600);
}

#[test]
fn a_removed_expiry_spares_the_queue() {
    const LEASE_MS: i64 = 2000;
    on_both_types(|broker, session, q| {
        session.call(q);
        set_policy(broker, json!({"expires": LEASE_MS}));
        clear_policy(broker);
        pause(LEASE_MS + 200);
        assert!(broker.raw().finds(queue("q").passive()));
    });
}

#[test]
fn a_held_message_dies_where_the_policy_now_says() {
    on_both_types(|broker, session, q| {
        session.call(q);
        session.call(queue("dead").durable());
        session.fill("q", &["m"]);
        let held = session.get("q");
        set_policy(broker, json!({"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}));
        session.discard(&held);
        assert_eq!(session.take("dead").deaths(), ["q rejected 1"]);
    });
}

#[test]
fn an_alternate_exchange_comes_and_goes_under_a_publisher() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(exchange("q", "direct"));
    session.call(queue("rest"));
    session.call(bind("rest", "amq.fanout", ""));
    let mut publish = |body| session.try_publish(via("q", "k", body).mandatory());
    assert_eq!(publish("before"), Returned);
    set_policy(&broker, json!({"alternate-exchange": "amq.fanout"}));
    assert_eq!(publish("during"), Acked);
    clear_policy(&broker);
    assert_eq!(publish("after"), Returned);
    session.expect_queued("rest", &["during"]);
}

#[test]
fn built_in_exchanges_take_an_alternate_but_for_the_default_one() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(queue("rest"));
    session.call(bind("rest", "amq.fanout", ""));
    let policy = json!({"pattern": "", "definition": {"alternate-exchange": "amq.fanout"}});
    put(&broker, "policies", "p", &policy);
    assert_eq!(session.try_publish(via("amq.direct", "k", "m").mandatory()), Acked);
    assert_eq!(session.try_publish(to("absent", "m").mandatory()), Returned);
}
