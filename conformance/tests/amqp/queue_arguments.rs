//! Which arguments a queue takes, and how a redeclare compares them.

use lapin::types::AMQPValue::{self, Boolean, Double, LongInt, ShortShortInt};
use lebre_conformance::{Broker, Product, QueueSpec, integer, queue, stream, string};

use crate::support::{
    SHARES_FEATURES, assert_406_naming, assert_bad_argument, consume_asking, on_both_types,
};

const NOT_AN_INTEGER: &str = "\"expected integer, got longstr\"";

fn of_type(kind: &str) -> QueueSpec {
    queue("q").durable().of_type(kind)
}

#[track_caller]
fn assert_invalid(broker: &Broker, spec: &QueueSpec, cases: &[(&str, AMQPValue, &str)]) {
    let mut raw = broker.raw();
    for (key, value, reason) in cases {
        let text = format!(
            "PRECONDITION_FAILED - invalid arg '{key}' for queue 'q' in vhost 'V': {reason}"
        );
        raw.assert_channel_error(spec.clone().argument(key, value.clone()), 406, &text);
        assert!(!raw.finds(queue("q").passive()), "a bad {key} left a queue");
    }
}

fn foreign(key: &str, kind: &str) -> String {
    format!(
        "PRECONDITION_FAILED - invalid arg '{key}' for queue 'q' in vhost 'V' of queue type \
         rabbit_{kind}_queue"
    )
}

#[test]
fn a_bad_value_is_named_and_creates_nothing() {
    let cases = [
        ("x-message-ttl", string("5"), NOT_AN_INTEGER),
        ("x-message-ttl", Double(1.5), "\"expected integer, got double\""),
        ("x-message-ttl", integer(-1), "{value_negative,-1}"),
        ("x-message-ttl", integer(315_360_000_001), "{value_too_large,315360000001}"),
        ("x-expires", string("5"), NOT_AN_INTEGER),
        ("x-expires", integer(0), "{value_zero,0}"),
        ("x-max-length", string("5"), NOT_AN_INTEGER),
        ("x-max-length", Boolean(true), "\"expected integer, got bool\""),
        ("x-max-length", integer(-1), "{value_negative,-1}"),
        ("x-max-length-bytes", string("5"), NOT_AN_INTEGER),
        ("x-max-length-bytes", integer(-1), "{value_negative,-1}"),
        ("x-overflow", string("odd"), "invalid_overflow"),
        ("x-overflow", LongInt(1), "{unacceptable_type,signedint}"),
        ("x-dead-letter-routing-key", string("k"), "routing_key_but_no_dlx_defined"),
        ("x-single-active-consumer", string("true"), "{unacceptable_type,longstr}"),
        ("x-queue-leader-locator", string("odd"), "invalid_queue_locator_arg"),
    ];
    on_both_types(|broker, _, q| {
        assert_invalid(broker, &q, &cases);
        let key = "x-dead-letter-exchange";
        assert_bad_argument(broker, q.number(key, 1), key);
    });
}

#[test]
fn bad_values_for_a_classic_queue() {
    let cases = [
        ("x-max-priority", integer(256), "{max_value_exceeded,256}"),
        ("x-max-priority", integer(-1), "{value_negative,-1}"),
        ("x-max-priority", string("5"), NOT_AN_INTEGER),
        ("x-queue-mode", string("odd"), "\"unsupported queue mode 'odd'\""),
        ("x-queue-version", integer(3), "\"unsupported queue version '3'\""),
    ];
    assert_invalid(&Broker::start(), &queue("q"), &cases);
}

#[test]
fn bad_values_for_a_quorum_queue() {
    let cases = [
        ("x-dead-letter-strategy", string("odd"), "invalid_dlx_strategy"),
        ("x-dead-letter-strategy", LongInt(1), "{unacceptable_type,signedint}"),
        ("x-quorum-initial-group-size", integer(0), "{value_zero,0}"),
        ("x-max-in-memory-length", string("5"), NOT_AN_INTEGER),
        ("x-max-in-memory-bytes", integer(-1), "{value_negative,-1}"),
    ];
    assert_invalid(&Broker::start(), &of_type("quorum"), &cases);
}

#[test]
fn bad_values_for_a_stream() {
    let broker = Broker::start();
    let cases = [
        ("x-max-age", string("1"), "invalid_max_age"),
        ("x-max-age", string("1d"), "invalid_max_age"),
        ("x-max-age", string("0s"), "invalid_max_age"),
        ("x-max-age", string("1h1m"), "invalid_max_age"),
        ("x-max-age", LongInt(5), "{unacceptable_type,signedint}"),
        ("x-max-length-bytes", integer(-1), "{value_negative,-1}"),
        ("x-stream-max-segment-size-bytes", string("5"), NOT_AN_INTEGER),
        ("x-initial-cluster-size", integer(0), "{value_zero,0}"),
    ];
    assert_invalid(&broker, &stream("q"), &cases);
    let key = "x-stream-filter-size-bytes";
    assert_bad_argument(&broker, stream("q").number(key, 15), key);
}

#[test]
fn a_quorum_queue_ignores_a_delivery_limit_that_is_no_integer() {
    let broker = Broker::start();
    assert!(broker.raw().finds(of_type("quorum").text("x-delivery-limit", "5")));
}

#[test]
fn streams_and_queues_refuse_the_arguments_of_each_other() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    for (kind, key, value) in [
        ("classic", "x-max-age", string("1h")),
        ("quorum", "x-max-age", string("1h")),
        ("classic", "x-stream-max-segment-size-bytes", integer(5000)),
        ("quorum", "x-initial-cluster-size", integer(1)),
        ("stream", "x-message-ttl", integer(5)),
        ("stream", "x-expires", integer(5000)),
        ("stream", "x-max-length", integer(5)),
        ("stream", "x-overflow", string("drop-head")),
        ("stream", "x-dead-letter-exchange", string("x")),
        ("stream", "x-max-priority", integer(5)),
        ("stream", "x-single-active-consumer", Boolean(true)),
        ("stream", "x-delivery-limit", integer(5)),
    ] {
        raw.assert_channel_error(of_type(kind).argument(key, value), 406, &foreign(key, kind));
    }
}

#[test]
fn classic_and_quorum_queues_given_the_arguments_of_each_other() {
    let broker = Broker::start();
    let product = broker.deliberate_difference(SHARES_FEATURES);
    let mut raw = broker.raw();
    for (kind, key, value) in [
        ("classic", "x-delivery-limit", integer(5)),
        ("classic", "x-dead-letter-strategy", string("at-least-once")),
        ("quorum", "x-max-priority", integer(5)),
        ("quorum", "x-queue-mode", string("lazy")),
    ] {
        match product {
            Product::RabbitMq => {
                let spec = of_type(kind).argument(key, value);
                raw.assert_channel_error(spec, 406, &foreign(key, kind));
            }
            Product::Lebre => {
                assert!(raw.finds(queue(key).durable().of_type(kind).argument(key, value)));
            }
        }
    }
}

#[test]
fn only_a_stream_takes_the_arguments_of_a_stream_consumer() {
    on_both_types(|broker, session, q| {
        let kind = if q.is_quorum() { "quorum" } else { "classic" };
        session.call(q);
        for key in ["x-stream-offset", "x-stream-filter"] {
            let request = consume_asking("q", [(key, string("first"))]);
            broker.raw().assert_channel_error(request, 406, &foreign(key, kind));
        }
    });
}

#[track_caller]
fn assert_compared(broker: &Broker, kind: &str, arguments: &[(&str, AMQPValue)]) {
    let mut raw = broker.raw();
    raw.call(of_type(kind));
    for (key, value) in arguments {
        let close = raw.refusal(of_type(kind).argument(key, value.clone()));
        assert_406_naming(&close, &format!("inequivalent arg '{key}'"));
    }
}

#[test]
fn a_redeclare_compares_the_arguments_of_its_type() {
    let shared = [
        ("x-expires", integer(600_000)),
        ("x-message-ttl", integer(5)),
        ("x-dead-letter-exchange", string("x")),
        ("x-max-length", integer(5)),
        ("x-max-length-bytes", integer(5)),
        ("x-overflow", string("drop-head")),
        ("x-single-active-consumer", Boolean(false)),
    ];
    let classic = [
        ("x-max-priority", integer(5)),
        ("x-queue-mode", string("lazy")),
        ("x-queue-version", integer(2)),
    ];
    let quorum =
        [("x-delivery-limit", integer(5)), ("x-dead-letter-strategy", string("at-most-once"))];
    let stream = [("x-max-age", string("1h")), ("x-max-length-bytes", integer(5))];
    assert_compared(&Broker::start(), "classic", &[&shared[..], &classic].concat());
    assert_compared(&Broker::start(), "quorum", &[&shared[..], &quorum].concat());
    assert_compared(&Broker::start(), "stream", &stream);
}

#[test]
fn each_type_compares_arguments_in_its_own_order() {
    let with_ttl = |kind| of_type(kind).number("x-message-ttl", 5);
    for (kind, redeclared, first) in [
        ("classic", with_ttl("classic").number("x-max-length", 5), "x-message-ttl"),
        ("quorum", with_ttl("quorum").number("x-max-length", 5), "x-max-length"),
        ("classic", with_ttl("quorum"), "x-message-ttl"),
        ("quorum", with_ttl("classic"), "x-queue-type"),
        ("stream", of_type("classic").number("x-max-length-bytes", 5), "x-max-length-bytes"),
    ] {
        let broker = Broker::start();
        let mut raw = broker.raw();
        raw.call(of_type(kind));
        assert_406_naming(&raw.refusal(redeclared), &format!("inequivalent arg '{first}'"));
    }
}

#[test]
fn a_redeclare_says_both_values() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let with_ttl = |name, ttl| queue(name).argument("x-message-ttl", LongInt(ttl));
    raw.call(with_ttl("with", 5));
    raw.call(queue("without"));
    for (spec, difference) in [
        (with_ttl("with", 6), "received '6' but current is '5'"),
        (queue("with"), "received none but current is the value '5' of type 'signedint'"),
        (with_ttl("without", 5), "received the value '5' of type 'signedint' but current is none"),
    ] {
        let text = format!(
            "PRECONDITION_FAILED - inequivalent arg 'x-message-ttl' for queue '{}' in vhost 'V': \
             {difference}",
            spec.name
        );
        raw.assert_channel_error(spec, 406, &text);
    }
}

#[test]
fn equivalence_ignores_integer_widths_and_unknown_arguments() {
    on_both_types(|broker, session, q| {
        session.call(q.clone().number("x-max-length", 5).text("x-mine", "a"));
        for width in [ShortShortInt(5), LongInt(5)] {
            let spec = q.clone().argument("x-max-length", width).text("x-mine", "b");
            assert!(broker.raw().finds(spec.number("x-consumer-timeout", 600_000).flag("other")));
        }
    });
}

#[test]
fn arguments_that_only_tune_rabbitmq_are_accepted() {
    let broker = Broker::start();
    let mut session = broker.session();
    let typed = |kind| queue(kind).durable().of_type(kind);
    for spec in [
        typed("classic")
            .text("x-queue-mode", "lazy")
            .number("x-queue-version", 2)
            .text("x-queue-master-locator", "client-local"),
        typed("quorum")
            .number("x-quorum-initial-group-size", 3)
            .number("x-max-in-memory-length", 0)
            .text("x-queue-leader-locator", "balanced"),
        typed("stream")
            .number("x-initial-cluster-size", 3)
            .number("x-stream-filter-size-bytes", 32)
            .number("x-stream-max-segment-size-bytes", 1_000_000),
    ] {
        let name = spec.name.clone();
        session.call(spec);
        session.consume(&name, &name, 1, [("x-cancel-on-ha-failover", Boolean(true))]);
        session.fill(&name, &["m"]);
        session.expect(&["m"]);
    }
}
