//! What a dead letter says about its past.

use lapin::types::AMQPValue;
use lebre_conformance::raw::method::{bind, bind_headers};
use lebre_conformance::{Received, integer, queue, string, strings, table, to, via};

use crate::support::{declare_with_dead, on_both_types, seconds_since_epoch};

/// The queue, reason and exchange of the `first` or `last` death.
fn death(message: &Received, which: &str) -> [String; 3] {
    ["queue", "reason", "exchange"].map(|field| {
        let value = message.header(&format!("x-{which}-death-{field}"));
        value.and_then(AMQPValue::as_long_string).expect("a string").to_string()
    })
}

#[test]
fn an_entry_has_exactly_these_fields() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q);
        session.call(bind("q", "amq.direct", "key"));
        let start = seconds_since_epoch();
        session.publish(via("amq.direct", "key", "m"));
        session.discard_next("q");
        let dead = session.take("dead");
        let time = dead.death_field("time").and_then(AMQPValue::as_timestamp).expect("a time");
        assert!((start - 1..=seconds_since_epoch() + 1).contains(&time), "died at {time}");
        let entry = AMQPValue::FieldTable(table([
            ("count", integer(1)),
            ("reason", string("rejected")),
            ("queue", string("q")),
            ("time", AMQPValue::Timestamp(time)),
            ("exchange", string("amq.direct")),
            ("routing-keys", strings(&["key"])),
        ]));
        assert_eq!(dead.header("x-death"), Some(&AMQPValue::FieldArray(vec![entry].into())));
        assert_eq!(death(&dead, "first"), ["q", "rejected", "amq.direct"]);
        assert_eq!(death(&dead, "last"), ["q", "rejected", "amq.direct"]);
    });
}

#[test]
fn everything_else_survives_but_the_expiration() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q);
        let message = to("q", "m").expiration(600_000).priority(3).header("mine", integer(7));
        session.publish(message.with(|properties| properties.with_message_id("id".into())));
        session.requeue_next("q");
        session.discard_next("q");
        let dead = session.take("dead");
        assert_eq!(dead.properties.expiration(), &None);
        assert_eq!(dead.death_field("original-expiration"), Some(&string("600000")));
        assert_eq!(dead.header("mine"), Some(&integer(7)));
        assert_eq!(dead.properties.message_id(), &Some("id".into()));
        assert_eq!(dead.properties.priority(), &Some(3));
        assert_eq!(dead.properties.delivery_mode(), &Some(2));
        assert_eq!((dead.redelivered, dead.delivery_count()), (false, None));
    });
}

#[test]
fn a_queue_ttl_leaves_no_original_expiration() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q.number("x-message-ttl", 1));
        session.fill("q", &["m"]);
        let dead = session.take("dead");
        assert_eq!(dead.deaths(), ["q expired 1"]);
        assert_eq!(dead.death_field("original-expiration"), None);
    });
}

#[test]
fn a_retry_loop_counts_each_queue_and_reason() {
    on_both_types(|_, session, q| {
        session.call(q.dead_letters_to("wait"));
        session.call(queue("wait").number("x-message-ttl", 20).dead_letters_to("q"));
        session.call(bind("q", "amq.direct", "key"));
        session.publish(via("amq.direct", "key", "m"));
        session.discard_next("q");
        for count in 1..=3 {
            let again = session.get("q");
            let deaths = [format!("wait expired {count}"), format!("q rejected {count}")];
            assert_eq!(again.deaths(), deaths);
            assert_eq!(death(&again, "first"), ["q", "rejected", "amq.direct"]);
            assert_eq!(death(&again, "last"), ["wait", "expired", ""]);
            session.discard(&again);
        }
    });
}

#[test]
fn a_recurring_entry_moves_to_the_front_and_keeps_its_first_details() {
    on_both_types(|_, session, q| {
        session.call(q.dead_letters_to("other"));
        session.call(queue("other").dead_letters_to("q"));
        session.call(bind("q", "amq.direct", "key"));
        session.publish(via("amq.direct", "key", "m").expiration(600_000));
        for name in ["q", "other", "q"] {
            session.discard_next(name);
        }
        let dead = session.take("other");
        assert_eq!(dead.deaths(), ["q rejected 2", "other rejected 1"]);
        assert_eq!(dead.death_field("exchange"), Some(&string("amq.direct")));
        assert_eq!(dead.death_field("routing-keys"), Some(&strings(&["key"])));
        assert_eq!(dead.death_field("original-expiration"), Some(&string("600000")));
    });
}

#[test]
fn one_queue_has_an_entry_for_each_reason() {
    on_both_types(|_, session, q| {
        session.call(q.dead_letters_to("other"));
        session.call(queue("other").dead_letters_to("q"));
        session.publish(to("q", "m").expiration(1));
        session.discard_next("other");
        session.discard_next("q");
        let deaths = ["q rejected 1", "other rejected 1", "q expired 1"];
        assert_eq!(session.take("other").deaths(), deaths);
    });
}

#[test]
fn a_republished_history_is_carried_but_not_believed() {
    on_both_types(|_, session, q| {
        session.call(q.dead_letters_to("dead"));
        session.call(queue("dead").dead_letters_to("morgue"));
        session.call(queue("morgue"));
        session.fill("q", &["m"]);
        session.discard_next("q");
        session.discard_next("dead");
        let history = session.take("morgue").properties;

        session.publish(to("morgue", "m").with(|_| history.clone()));
        assert_eq!(session.take("morgue").deaths(), ["dead rejected 1", "q rejected 1"]);
        session.publish(to("dead", "m").with(|_| history));
        session.discard_next("dead");
        let dead = session.take("morgue");
        assert_eq!(dead.deaths(), ["dead rejected 1"]);
        assert_eq!(death(&dead, "first"), ["dead", "rejected", ""]);
    });
}

#[test]
fn a_malformed_history_is_replaced() {
    on_both_types(|_, session, q| {
        declare_with_dead(session, q);
        session.publish(to("q", "m").header("x-death", string("nonsense")));
        session.discard_next("q");
        assert_eq!(session.take("dead").deaths(), ["q rejected 1"]);
    });
}

#[test]
fn a_headers_exchange_routes_on_the_cause_of_death() {
    for header in ["x-first-death-reason", "x-last-death-reason"] {
        on_both_types(|_, session, q| {
            session.call(q.text("x-dead-letter-exchange", "amq.headers"));
            for reason in ["expired", "rejected"] {
                session.call(queue(reason));
                let pattern = table([("x-match", string("all-with-x")), (header, string(reason))]);
                session.call(bind_headers(reason, "amq.headers", &pattern));
            }
            session.publish(to("q", "stale").expiration(1));
            session.expect_queued("expired", &["stale"]);
            session.fill("q", &["unwanted"]);
            session.discard_next("q");
            session.expect_queued("rejected", &["unwanted"]);
            session.expect_queued("expired", &[]);
        });
    }
}
