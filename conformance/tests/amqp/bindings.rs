//! Binding queues and exchanges.

use lapin::types::AMQPValue;
use lebre_conformance::raw::method::{
    self, bind, bind_headers, exchange_bind, exchange_unbind, get, named, publish,
    publish_mandatory, unbind,
};
use lebre_conformance::raw::wire;
use lebre_conformance::{Broker, exchange, queue, string, table};

#[tokio::test]
async fn binding_and_unbinding_are_idempotent() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare(queue("q")).await;
    for source in ["amq.direct", "amq.fanout", "amq.topic", "amq.headers"] {
        client.bind("q", source, "key").await;
        client.bind("q", source, "key").await;
        client.publish(source, "key", "bound").await;
        client.unbind("q", source, "key", table([])).await;
        client.publish(source, "key", "unbound").await;
        client.unbind("q", source, "key", table([])).await;
        assert_eq!(client.drain("q").await, ["bound"], "{source}");
    }
}

#[tokio::test]
async fn bindings_differ_by_key_and_by_arguments() {
    let broker = Broker::start();
    let client = broker.client().await;
    let tagged = || table([("tag", string("a"))]);
    client.declare(queue("q")).await;
    client.bind("q", "amq.fanout", "a").await;
    client.bind("q", "amq.fanout", "b").await;
    client.bind_with("q", "amq.fanout", "a", tagged()).await;
    for (key, arguments, left) in
        [("a", table([]), "two"), ("b", table([]), "one"), ("a", tagged(), "none")]
    {
        client.unbind("q", "amq.fanout", key, arguments).await;
        client.publish("amq.fanout", "", left).await;
    }
    assert_eq!(client.drain("q").await, ["two", "one"]);
}

#[test]
fn the_order_of_binding_arguments_does_not_matter() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    let sorted = table([("a", AMQPValue::Void), ("b", AMQPValue::Void)]);
    raw.call(bind_headers("q", "amq.fanout", &sorted));
    let reversed = wire::literal_table(&[(b"b", b"V"), (b"a", b"V")]);
    raw.call(named((50, 50), "q").short_string("amq.fanout").short_string("").bytes(&reversed));
    let reply = raw.call(publish_mandatory("amq.fanout", "").body("m"));
    assert_eq!(reply.id, method::BASIC_RETURN);
}

#[tokio::test]
async fn a_queue_gets_one_copy_however_many_paths_lead_to_it() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare(queue("q")).await;
    client.bind("q", "amq.topic", "a.*").await;
    client.bind("q", "amq.topic", "#").await;
    client.bind_exchange("amq.fanout", "amq.topic", "#").await;
    client.bind("q", "amq.fanout", "").await;
    client.publish("amq.topic", "a.b", "once").await;
    assert_eq!(client.drain("q").await, ["once"]);
}

#[tokio::test]
async fn each_exchange_of_a_chain_filters_and_the_first_labels() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare_exchange(exchange("first", "topic")).await;
    client.declare_exchange(exchange("second", "topic")).await;
    client.declare(queue("q")).await;
    client.bind_exchange("second", "first", "a.*").await;
    client.bind("q", "second", "*.b").await;
    for key in ["a.x", "x.b", "a.b"] {
        client.publish("first", key, key).await;
    }
    let message = client.get("q").await;
    assert_eq!((message.exchange.as_str(), message.routing_key.as_str()), ("first", "a.b"));
    client.assert_empty("q").await;
}

#[tokio::test]
async fn cycles_of_exchanges_deliver_once() {
    let broker = Broker::start();
    let client = broker.client().await;
    for name in ["a", "b", "c"] {
        client.declare_exchange(exchange(name, "fanout")).await;
        client.declare(queue(name)).await;
        client.bind(name, name, "").await;
    }
    for (source, destination) in [("a", "a"), ("a", "b"), ("b", "c"), ("c", "a")] {
        client.bind_exchange(destination, source, "").await;
    }
    client.publish("b", "", "once").await;
    for name in ["a", "b", "c"] {
        assert_eq!(client.drain(name).await, ["once"], "{name}");
    }
}

#[test]
fn unbinding_an_exchange_stops_the_flow() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    raw.call(bind("q", "amq.fanout", ""));
    raw.call(exchange_bind("amq.fanout", "amq.direct", "key"));
    raw.send(publish("amq.direct", "key").body("bound"));
    assert_eq!(raw.call(exchange_unbind("amq.fanout", "amq.direct", "key")).id, (40, 51));
    raw.send(publish("amq.direct", "key").body("unbound"));
    assert_eq!(raw.call(get("q")).content.body, b"bound");
    assert_eq!(raw.call(get("q")).id, method::BASIC_GET_EMPTY);
}

#[tokio::test]
async fn a_publisher_sees_changes_made_on_another_connection() {
    let broker = Broker::start();
    let publisher = broker.client().await;
    let owner = broker.client().await;
    publisher.publish("amq.direct", "key", "early").await;
    owner.declare(queue("q")).await;
    owner.bind("q", "amq.direct", "key").await;
    publisher.publish("amq.direct", "key", "bound").await;
    assert_eq!(owner.drain("q").await, ["bound"]);

    owner.delete("q").await;
    owner.declare(queue("q")).await;
    publisher.publish("amq.direct", "key", "binding is gone").await;
    publisher.publish("", "q", "to the namesake").await;
    assert_eq!(owner.drain("q").await, ["to the namesake"]);
}

#[test]
fn routing_keys_may_be_any_bytes() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let key = b"\xFF\x00.hit";
    raw.call(queue("q"));
    raw.call(bind("q", "amq.topic", "*.hit"));
    raw.send(publish("amq.topic", b"\xFF\x00.miss").body("miss"));
    raw.send(publish("amq.topic", key).body("hit"));
    let message = raw.call(get("q"));
    assert_eq!(message.content.body, b"hit");
    let key_and_count = [wire::short_string(key), vec![0; 4]].concat();
    assert!(message.payload.ends_with(&key_and_count), "{message:?}");

    let returned = raw.call(publish_mandatory("", key).body("lost"));
    assert_eq!(returned.id, method::BASIC_RETURN);
    assert!(returned.payload.ends_with(&wire::short_string(key)), "{returned:?}");
}

#[test]
fn binding_needs_both_ends_and_looks_for_the_source_first() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    for (request, missing) in [
        (bind("absent", "amq.direct", ""), "queue 'absent'"),
        (bind("q", "source", ""), "exchange 'source'"),
        (bind("absent", "source", ""), "exchange 'source'"),
        (exchange_bind("absent", "amq.direct", ""), "exchange 'absent'"),
        (exchange_bind("amq.direct", "source", ""), "exchange 'source'"),
        (exchange_bind("absent", "source", ""), "exchange 'source'"),
    ] {
        raw.assert_channel_error(request, 404, &format!("NOT_FOUND - no {missing} in vhost 'V'"));
    }
}

#[test]
fn unbinding_needs_neither_end() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    assert!(raw.finds(unbind("absent", "source", "")));
    assert!(raw.finds(exchange_unbind("absent", "source", "")));
}

#[test]
fn x_match_must_be_known() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    for (value, text) in [
        (
            string("most"),
            "PRECONDITION_FAILED - Invalid x-match field value <<\"most\">>; expected all, any, \
             all-with-x, or any-with-x",
        ),
        (
            AMQPValue::LongInt(1),
            "PRECONDITION_FAILED - Invalid x-match field type signedint (value 1); expected longstr",
        ),
    ] {
        let request = bind_headers("q", "amq.match", &table([("x-match", value)]));
        raw.assert_channel_error(request, 406, text);
    }
}
