//! The exchange type `x-delayed-message`.

use std::time::Instant;

use lapin::types::AMQPValue::{self, LongInt, ShortInt, ShortUInt};
use lebre_conformance::Outcome::{Acked, Returned};
use lebre_conformance::raw::Request;
use lebre_conformance::raw::method::{
    self, bind, bind_headers, exchange_bind, exchange_delete, unbind,
};
use lebre_conformance::{
    Broker, ExchangeSpec, Message, Session, exchange, integer, queue, string, strings, table, via,
};

use crate::support::{assert_406_naming, declare_with_dead, on_both_types_with};

const ADDITION: &str = "delayed messages";
const HOUR_MS: i64 = 3_600_000;

fn delaying(kind: &str) -> ExchangeSpec {
    exchange("x", "x-delayed-message").argument("x-delayed-type", string(kind))
}

fn delayed(key: &str, body: &str, delay_ms: i64) -> Message {
    via("x", key, body).header("x-delay", integer(delay_ms))
}

/// Runs `test` with a delaying direct exchange `x`, and a queue `q` bound by its name.
fn with_exchange(test: impl Fn(&Broker, &mut Session)) {
    on_both_types_with(ADDITION, |broker, session, q| {
        session.call(delaying("direct"));
        session.call(q);
        session.call(bind("q", "x", "q"));
        test(broker, session);
    });
}

fn signed(value: &AMQPValue) -> i64 {
    match value {
        ShortInt(value) => (*value).into(),
        LongInt(value) => (*value).into(),
        AMQPValue::LongLongInt(value) => *value,
        AMQPValue::LongString(text) => text.to_string().parse().unwrap(),
        other => panic!("{other:?} cannot be negative"),
    }
}

#[test]
fn the_inner_type_is_required_and_must_be_known() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    if broker.lacks(ADDITION) {
        let text = "PRECONDITION_FAILED - unknown exchange type 'x-delayed-message'";
        return raw.assert_channel_error(delaying("direct"), 406, text);
    }
    let bare = || exchange("x", "x-delayed-message");
    let numbered = bare().argument("x-delayed-type", integer(1));
    for spec in [bare(), numbered, delaying("odd"), delaying("x-delayed-message")] {
        assert_406_naming(&raw.refusal(spec), "x-delayed-type");
        assert!(!raw.finds(bare().passive()));
    }
}

#[test]
fn a_delay_is_any_integer_or_a_decimal_string_and_arrives_negated() {
    with_exchange(|_, session| {
        for delay in [ShortInt(200), ShortUInt(200), LongInt(200), integer(200), string("200")] {
            let start = Instant::now();
            session.publish(via("x", "q", "m").header("x-delay", delay).header("mine", integer(1)));
            let got = session.take("q");
            got.assert_not_before(start, 200);
            assert_eq!(got.header("x-delay").map(signed), Some(-200));
            assert_eq!((&*got.exchange, &*got.key), ("x", "q"));
            assert_eq!(got.header("mine"), Some(&integer(1)));
        }
    });
}

#[test]
fn without_a_positive_delay_a_message_is_routed_at_once() {
    with_exchange(|_, session| {
        session.publish(delayed("q", "waits", HOUR_MS));
        session.publish(via("x", "q", "absent"));
        session.publish(delayed("q", "zero", 0));
        session.publish(delayed("q", "negative", -HOUR_MS));
        assert_eq!(session.drain("q"), ["absent", "zero", "negative"]);
    });
}

#[test]
fn messages_leave_in_order_of_due_time() {
    with_exchange(|broker, session| {
        // The publishes are unconfirmed, so that a slow disk cannot spread them out.
        let mut publisher = broker.raw();
        for (body, delay_ms) in [("last", 1500), ("first", 100), ("a", 800), ("b", 800)] {
            publisher.send(delayed("q", body, delay_ms));
        }
        session.expect_queued("q", &["first", "a", "b", "last"]);
    });
}

#[test]
fn the_bindings_of_the_due_time_decide() {
    with_exchange(|_, session| {
        session.call(queue("late"));
        session.publish(delayed("q", "m", 2000));
        session.call(unbind("q", "x", "q"));
        session.call(bind("late", "x", "q"));
        session.expect_queued("late", &["m"]);
        session.expect_queued("q", &[]);
    });
}

#[test]
fn only_an_undelayed_message_is_returned() {
    with_exchange(|_, session| {
        assert_eq!(session.try_publish(via("x", "odd", "m").mandatory()), Returned);
        assert_eq!(session.try_publish(delayed("odd", "m", 50).mandatory()), Acked);
        assert_eq!(session.try_publish(delayed("q", "m", 100).mandatory()), Acked);
        session.expect_queued("q", &["m"]);
    });
}

#[test]
fn deleting_the_exchange_drops_what_waits() {
    with_exchange(|_, session| {
        session.publish(delayed("q", "dropped", 1500));
        session.call(exchange_delete("x"));
        session.call(delaying("direct"));
        session.call(bind("q", "x", "q"));
        session.publish(delayed("q", "kept", 1500));
        session.expect_queued("q", &["kept"]);
    });
}

#[test]
fn the_inner_type_does_the_routing() {
    for (kind, binding, has_misses) in [
        ("fanout", bind("q", "x", "other"), false),
        ("topic", bind("q", "x", "a.*"), true),
        ("headers", bind_headers("q", "x", &table([("h", integer(1))])), true),
        ("x-consistent-hash", bind("q", "x", "1"), false),
    ] {
        let broker = Broker::start();
        if broker.lacks(ADDITION) {
            return;
        }
        let mut session = broker.session();
        session.call(delaying(kind));
        session.call(queue("q"));
        session.call(binding);
        session.publish(delayed("b.b", "miss", 50));
        session.publish(delayed("a.b", "hit", 50).header("h", integer(1)));
        session.expect_queued("q", if has_misses { &["hit"] } else { &["miss", "hit"] });
    }
}

#[test]
fn a_due_message_follows_bcc_keys_exchange_bindings_and_the_alternate() {
    on_both_types_with(ADDITION, |_, session, q| {
        session.call(delaying("direct").argument("alternate-exchange", string("amq.topic")));
        session.call(exchange_bind("amq.fanout", "x", "blind"));
        session.call(q);
        session.call(bind("q", "amq.fanout", ""));
        session.call(queue("rest"));
        session.call(bind("rest", "amq.topic", "#"));
        session.publish(delayed("odd", "copied", 50).header("BCC", strings(&["blind"])));
        session.publish(delayed("odd", "stray", 50));
        assert_eq!(session.take("q").header("BCC"), None);
        session.expect_queued("rest", &["stray"]);
    });
}

#[test]
fn a_ttl_counts_from_the_end_of_the_delay() {
    on_both_types_with(ADDITION, |_, session, q| {
        session.call(delaying("fanout"));
        declare_with_dead(session, q);
        session.call(bind("q", "x", ""));
        let start = Instant::now();
        session.publish(delayed("", "m", 300).expiration(300));
        session.take("dead").assert_not_before(start, 600);
    });
}

#[test]
fn a_rolled_back_message_never_comes() {
    with_exchange(|broker, session| {
        let mut raw = broker.raw();
        raw.call(Request::new(method::TX_SELECT));
        raw.send(delayed("q", "rolled back", 50));
        raw.call(Request::new(method::TX_ROLLBACK));
        raw.send(delayed("q", "committed", 100));
        raw.call(Request::new(method::TX_COMMIT));
        session.expect_queued("q", &["committed"]);
    });
}
