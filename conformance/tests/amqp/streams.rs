//! What a stream allows, and what its deliveries look like.

use lapin::options::BasicConsumeOptions;
use lapin::types::AMQPValue;
use lebre_conformance::raw::method::{
    self, bind, consume, consume_with, delete, get, nack, prefetch_global, prefetch_per_consumer,
    purge,
};
use lebre_conformance::{
    Broker, Product, Session, integer, queue, stream, string, strings, table, to, via,
};

use crate::support::{assert_406_naming, consume_asking, on_both_types};

pub fn holding(broker: &Broker, bodies: &[&str]) -> Session {
    let mut session = broker.session();
    session.call(stream("s"));
    session.fill("s", bodies);
    session
}

pub fn from_first() -> (&'static str, AMQPValue) {
    ("x-stream-offset", string("first"))
}

#[test]
fn a_stream_must_be_durable_shared_lasting_and_named() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    for (spec, property) in [
        (queue("s").of_type("stream"), "non-durable"),
        (stream("s").exclusive(), "exclusive-owner"),
        (stream("s").auto_delete(), "auto-delete"),
    ] {
        let text = format!(
            "PRECONDITION_FAILED - invalid property '{property}' for queue 's' in vhost 'V'"
        );
        raw.assert_channel_error(spec, 406, &text);
    }
    let text = "PRECONDITION_FAILED - Cannot declare a server-named queue for type \
                rabbit_stream_queue";
    raw.assert_channel_error(stream(""), 406, text);
}

#[test]
fn consuming_needs_a_prefetch_of_its_own() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(stream("s"));
    let text = "PRECONDITION_FAILED - consumer prefetch count is not set for stream queue 's' in \
                vhost 'V'";
    raw.assert_channel_error(consume("s", ""), 406, text);
    raw.call(prefetch_global(1));
    raw.assert_channel_error(consume("s", ""), 406, text);
}

#[test]
fn no_ack_get_and_purge_are_not_implemented() {
    let broker = Broker::start();
    holding(&broker, &[]);
    let no_ack = BasicConsumeOptions { no_ack: true, ..BasicConsumeOptions::default() };
    for (request, detail) in [
        (consume_with("s", "", no_ack), "automatic acknowledgement not supported by stream"),
        (get("s"), "basic.get not supported by stream queues"),
        (purge("s"), "queue.purge not supported by stream queues"),
    ] {
        let mut raw = broker.raw();
        raw.call(prefetch_per_consumer(1));
        let text = format!("NOT_IMPLEMENTED - {detail} queue 's' in vhost 'V'");
        raw.assert_connection_error(request, 540, &text);
    }
}

#[test]
fn a_reader_has_no_priority() {
    let broker = Broker::start();
    let mut raw = holding(&broker, &[]).into_raw();
    raw.call(prefetch_per_consumer(1));
    let close = raw.refusal(consume_asking("s", [("x-priority", integer(1))]));
    assert_406_naming(&close, "x-priority");
}

#[test]
fn every_settlement_only_grants_credit() {
    let broker = Broker::start();
    let mut session = holding(&broker, &["0", "1", "2", "3", "4"]);
    session.consume("s", "c", 1, [from_first()]);
    let settlements = [method::ack, method::reject, nack, method::discard];
    for (offset, settle) in (0..).zip(settlements) {
        let held = session.delivery();
        assert_eq!(held.offset(), offset);
        session.assert_no_delivery();
        session.send(settle(held.tag));
    }
    session.expect(&["4"]);
    session.reopen();
    session.consume("s", "c", 10, [from_first()]);
    assert!(session.expect(&["0", "1", "2", "3", "4"]).iter().all(|again| !again.redelivered));
}

#[test]
fn each_reader_gets_everything_at_its_own_pace() {
    let broker = Broker::start();
    let mut stalled = holding(&broker, &["old"]);
    stalled.consume("s", "c", 1, [from_first()]);
    let mut readers = [broker.session(), broker.session(), broker.session()];
    for reader in &mut readers {
        reader.consume("s", "c", 10, [from_first()]);
    }
    stalled.fill("s", &["new"]);
    for reader in &mut readers {
        reader.expect(&["old", "new"]);
    }
    stalled.expect(&["old"]);
    stalled.assert_no_delivery();
}

#[test]
fn a_long_stream_is_read_whole_and_in_order() {
    let broker = Broker::start();
    let mut reader = holding(&broker, &[]);
    let mut publisher = broker.raw();
    let body = |offset| format!("{offset:0200}");
    for offset in 0..3000 {
        publisher.send(to("s", &body(offset)));
    }
    reader.consume("s", "c", 100, [from_first()]);
    for offset in 0..3000 {
        let message = reader.delivery();
        assert_eq!((message.offset(), &message.body), (offset, &body(offset)));
        reader.ack(&message);
    }
    reader.expect_ready("s", 3000);
}

#[test]
fn a_delivery_keeps_its_labels_and_never_expires() {
    let broker = Broker::start();
    let mut session = holding(&broker, &[]);
    session.call(bind("s", "amq.direct", "key"));
    let message = via("amq.direct", "key", "m").expiration(0).header("mine", string("kept"));
    let message = message.with(|properties| properties.with_message_id("id".into()));
    session.publish(message.header("x-stream-offset", integer(77)));
    session.consume("s", "c", 1, [from_first()]);
    let got = session.delivery();
    assert_eq!((&*got.exchange, &*got.key, got.offset()), ("amq.direct", "key", 0));
    assert_eq!(got.header("mine"), Some(&string("kept")));
    assert_eq!(got.properties.message_id(), &Some("id".into()));
}

#[test]
fn array_and_table_headers() {
    let broker = Broker::start();
    let mut session = holding(&broker, &[]);
    let list = strings(&["a"]);
    let map = AMQPValue::FieldTable(table([("a", string("b"))]));
    let message = to("s", "m").header("list", list.clone()).header("map", map.clone());
    session.publish(message.header("x-list", list.clone()));
    session.consume("s", "c", 1, [from_first()]);
    let got = session.delivery();
    assert_eq!(got.header("x-list"), Some(&list));
    let expected = match broker.deliberate_difference("passes headers through untouched") {
        Product::RabbitMq => (None, None),
        Product::Lebre => (Some(&list), Some(&map)),
    };
    assert_eq!((got.header("list"), got.header("map")), expected);
}

#[test]
fn a_stream_can_collect_dead_letters() {
    on_both_types(|_, session, q| {
        session.call(stream("s"));
        session.call(q.dead_letters_to("s"));
        session.fill("q", &["m"]);
        session.discard_next("q");
        session.consume("s", "c", 1, [from_first()]);
        assert_eq!(session.delivery().deaths(), ["q rejected 1"]);
    });
}

#[test]
fn deletion_cancels_readers_and_a_namesake_starts_from_zero() {
    let broker = Broker::start();
    let mut session = holding(&broker, &["old"]);
    let mut reader = broker.raw();
    reader.call(prefetch_per_consumer(1));
    reader.call(consume("s", "reader"));
    session.call(delete("s"));
    assert_eq!(reader.receive().cancel().consumer_tag.as_str(), "reader");
    let mut session = holding(&broker, &["new"]);
    session.consume("s", "c", 1, [from_first()]);
    assert_eq!(session.expect(&["new"])[0].offset(), 0);
}

/// Each body begins with its filter value, or with `-` if it has none.
fn filtered(broker: &Broker, arguments: &[(&str, AMQPValue)]) -> Vec<String> {
    let mut session = holding(broker, &[]);
    for body in ["a1", "b1", "-1", "c1", "a2", "a end"] {
        let message = to("s", body);
        let value = &body[..1];
        session.publish(match value {
            "-" => message,
            _ => message.header("x-stream-filter-value", string(value)),
        });
    }
    session.consume("s", "c", 1, arguments.iter().cloned().chain([from_first()]));
    let mut bodies = Vec::new();
    loop {
        let message = session.delivery();
        if message.body == "a end" {
            return bodies;
        }
        session.ack(&message);
        bodies.push(message.body);
    }
}

#[test]
fn a_filter_passes_what_matches() {
    let filter = |value| ("x-stream-filter", value);
    let unfiltered = ("x-stream-match-unfiltered", AMQPValue::Boolean(true));
    let cases: [(&[_], &[&str]); 3] = [
        (&[filter(string("a"))], &["a1", "a2"]),
        (&[filter(strings(&["a", "c"]))], &["a1", "c1", "a2"]),
        (&[filter(string("a")), unfiltered], &["a1", "-1", "a2"]),
    ];
    for (arguments, expected) in cases {
        let broker = Broker::start();
        let mut bodies = filtered(&broker, arguments);
        if broker.lacks("filters that pass nothing else") {
            bodies.retain(|body| expected.contains(&body.as_str()));
        }
        assert_eq!(bodies, expected, "with {arguments:?}");
    }
}
