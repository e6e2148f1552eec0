//! `x-queue-type`, and what each type requires.

use lapin::types::AMQPValue;
use lebre_conformance::{Broker, Product, queue, to, wait_until};

#[test]
fn no_type_means_classic() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("implicit"));
    assert!(raw.finds(queue("implicit").of_type("classic")));
    raw.call(queue("explicit").of_type("classic"));
    assert!(raw.finds(queue("explicit")));
}

#[test]
fn the_type_is_compared_on_redeclare() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let classic = || queue("classic").durable();
    let quorum = || queue("quorum").durable();
    raw.call(classic());
    raw.call(quorum().of_type("quorum"));
    raw.call(quorum().of_type("quorum"));
    for (spec, received) in [
        (classic().of_type("quorum"), "quorum"),
        (classic().of_type("odd"), "odd"),
        (quorum().of_type("classic"), "classic"),
        (quorum(), "classic"),
    ] {
        let current = &spec.name;
        let text = format!(
            "PRECONDITION_FAILED - inequivalent arg 'x-queue-type' for queue '{current}' in vhost \
             'V': received '{received}' but current is '{current}'"
        );
        raw.assert_channel_error(spec, 406, &text);
    }
}

#[test]
fn the_type_must_be_known() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let numbered = queue("q").argument("x-queue-type", AMQPValue::LongInt(1));
    for (spec, reason) in [
        (queue("q").of_type("odd"), "\"unsupported queue type 'odd'\""),
        (numbered, "{unacceptable_type,signedint}"),
    ] {
        let text = format!(
            "PRECONDITION_FAILED - invalid arg 'x-queue-type' for queue 'q' in vhost 'V': {reason}"
        );
        raw.assert_channel_error(spec, 406, &text);
    }
    assert!(!raw.finds(queue("q").passive()));
}

#[test]
fn a_quorum_queue_must_be_durable_shared_and_lasting() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let quorum = || queue("q").of_type("quorum");
    for (spec, property) in [
        (quorum(), "non-durable"),
        (quorum().exclusive(), "exclusive-owner"),
        (quorum().exclusive().auto_delete(), "auto-delete"),
    ] {
        let text = format!(
            "PRECONDITION_FAILED - invalid property '{property}' for queue 'q' in vhost 'V'"
        );
        raw.assert_channel_error(spec, 406, &text);
    }
}

#[test]
fn a_quorum_queue_must_be_named() {
    let broker = Broker::start();
    let text = "PRECONDITION_FAILED - Cannot declare a server-named queue for type \
                rabbit_quorum_queue";
    broker.raw().assert_channel_error(queue("").durable().of_type("quorum"), 406, text);
}

#[test]
fn a_count_and_the_publishes_just_before_it() {
    let broker = Broker::start();
    let product = broker.deliberate_difference("keeps its counts current");
    let mut raw = broker.raw();
    for kind in ["classic", "quorum", "stream"] {
        raw.call(queue(kind).durable().of_type(kind));
        for _ in 0..20 {
            raw.send(to(kind, "m"));
        }
        let mut count = || raw.call(queue(kind).passive()).declare_ok().message_count;
        match product {
            Product::RabbitMq => wait_until("the count catches up", || count() == 20),
            Product::Lebre => assert_eq!(count(), 20, "in a {kind} queue"),
        }
    }
}
