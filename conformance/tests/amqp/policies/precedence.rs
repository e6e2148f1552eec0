//! A policy against an argument, and an operator policy against both.

use lebre_conformance::Outcome::{Acked, Nacked};
use lebre_conformance::raw::method::bind;
use lebre_conformance::{Broker, exchange, queue, string, to, via};
use serde_json::json;

use super::{assert_keeps, set_operator_policy, set_policy, wait_until_gone};
use crate::support::{declare_with_dead, on_both_types};

const HOUR_MS: i64 = 3_600_000;

#[test]
fn the_lower_length_limit_wins() {
    for key in ["max-length", "max-length-bytes"] {
        for (argument, policy) in [(2, 4), (4, 2)] {
            on_both_types(|broker, session, q| {
                session.call(q.number(&format!("x-{key}"), argument));
                set_policy(broker, json!({key: policy}));
                assert_keeps(session, "q", 2);
            });
        }
    }
}

#[test]
fn the_lower_message_ttl_wins() {
    for (argument, policy) in [(50, HOUR_MS), (HOUR_MS, 50)] {
        on_both_types(|broker, session, q| {
            declare_with_dead(session, q.number("x-message-ttl", argument));
            set_policy(broker, json!({"message-ttl": policy}));
            session.fill("q", &["m"]);
            assert_eq!(session.take("dead").deaths(), ["q expired 1"]);
        });
    }
}

#[test]
fn the_lower_expiry_wins() {
    for (argument, policy) in [(500, HOUR_MS), (HOUR_MS, 500)] {
        on_both_types(|broker, session, q| {
            set_policy(broker, json!({"expires": policy}));
            session.call(q.number("x-expires", argument));
            wait_until_gone(broker);
        });
    }
}

#[test]
fn the_lower_delivery_limit_wins_and_a_negative_one_is_none() {
    for (argument, policy) in [(1, 3), (3, 1), (-1, 1), (1, -1)] {
        let broker = Broker::start();
        let mut session = broker.session();
        let q = queue("q").durable().of_type("quorum").number("x-delivery-limit", argument);
        declare_with_dead(&mut session, q);
        set_policy(&broker, json!({"delivery-limit": policy}));
        session.fill("q", &["m"]);
        session.requeue_next("q");
        session.requeue_next("q");
        assert_eq!(session.take("dead").deaths(), ["q delivery_limit 1"]);
    }
}

#[test]
fn overflow_follows_a_classic_queue_s_argument_and_a_quorum_queue_s_policy() {
    for (argument, policy) in [("drop-head", "reject-publish"), ("reject-publish", "drop-head")] {
        on_both_types(|broker, session, q| {
            let winner = if q.is_quorum() { policy } else { argument };
            session.call(q.number("x-max-length", 1).text("x-overflow", argument));
            set_policy(broker, json!({"overflow": policy}));
            // RabbitMQ's quorum queues overshoot before they refuse.
            let last = (0..5).map(|_| session.try_publish(to("q", "m"))).collect::<Vec<_>>()[4];
            assert_eq!(last, if winner == "drop-head" { Acked } else { Nacked });
        });
    }
}

#[test]
fn dead_letter_arguments_win_one_by_one() {
    on_both_types(|broker, session, q| {
        session.call(queue("dead"));
        session.call(bind("dead", "amq.fanout", ""));
        session.call(q.text("x-dead-letter-exchange", "amq.fanout"));
        let policy = json!({"dead-letter-exchange": "amq.direct", "dead-letter-routing-key": "k"});
        set_policy(broker, policy);
        session.fill("q", &["m"]);
        session.discard_next("q");
        let letter = session.take("dead");
        assert_eq!((&*letter.exchange, &*letter.key), ("amq.fanout", "k"));
    });
}

#[test]
fn an_alternate_exchange_argument_wins() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(exchange("q", "direct").argument("alternate-exchange", string("amq.direct")));
    for (name, exchange) in [("by-argument", "amq.direct"), ("by-policy", "amq.fanout")] {
        session.call(queue(name));
        session.call(bind(name, exchange, "k"));
    }
    set_policy(&broker, json!({"alternate-exchange": "amq.fanout"}));
    session.publish(via("q", "k", "m"));
    session.expect_queued("by-argument", &["m"]);
    session.expect_queued("by-policy", &[]);
}

#[test]
fn the_lowest_of_argument_policy_and_operator_policy_wins() {
    for (argument, policy, operator) in [(2, 3, 4), (4, 2, 3), (3, 4, 2)] {
        on_both_types(|broker, session, q| {
            session.call(q.number("x-max-length", argument));
            set_policy(broker, json!({"max-length": policy}));
            set_operator_policy(broker, json!({"max-length": operator}));
            assert_keeps(session, "q", 2);
        });
    }
}

#[test]
fn an_operator_policy_merges_key_by_key() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(queue("q").durable());
    set_policy(&broker, json!({"max-length": 1, "overflow": "drop-head"}));
    set_operator_policy(&broker, json!({"overflow": "reject-publish"}));
    assert_eq!(["1", "2"].map(|body| session.try_publish(to("q", body))), [Acked, Nacked]);
}
