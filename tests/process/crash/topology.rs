//! Exchanges, queues and bindings that must survive a kill, and those that must not.

use lapin::BasicProperties;
use lebre_conformance::raw::method::{
    self, bind, bind_headers, delete, exchange_bind, exchange_delete, get_no_ack, publish,
    publish_mandatory, unbind,
};
use lebre_conformance::raw::{Raw, wire};
use lebre_conformance::{ExchangeSpec, QueueSpec, exchange, queue, string, table};

/// Routes to each queue under load by its name.
pub const WORK_EXCHANGE: &str = "work";

fn durable_exchanges() -> [ExchangeSpec; 3] {
    [
        exchange(WORK_EXCHANGE, "direct").durable(),
        exchange("front", "topic").durable(),
        exchange("back", "headers").durable().internal().auto_delete(),
    ]
}

fn transient_queues() -> [QueueSpec; 2] {
    [queue("transient"), queue("exclusive").durable().exclusive()]
}

pub fn declare_durable(raw: &mut Raw) {
    for spec in durable_exchanges() {
        raw.call(spec);
    }
    raw.call(queue("probe").durable());
    raw.call(exchange_bind("back", "front", "probe.*"));
    let colours = [("x-match", "any"), ("colour", "red"), ("shape", "round")];
    raw.call(bind_headers("probe", "back", &table(colours.map(|(key, text)| (key, string(text))))));

    // Removals must be as durable as declarations.
    raw.call(queue("deleted").durable());
    raw.call(exchange("deleted", "direct").durable());
    raw.call(bind("probe", "front", "unbound"));
    raw.call(delete("deleted"));
    raw.call(exchange_delete("deleted"));
    raw.call(unbind("probe", "front", "unbound"));
}

pub fn assert_durable_survived(raw: &mut Raw) {
    for spec in durable_exchanges() {
        assert!(raw.finds(spec.clone().passive()), "{spec:?} is gone");
        raw.call(spec);
    }
    for (key, colour) in [("probe.a", "blue"), ("unbound", "red"), ("probe.b", "red")] {
        let headers = table([("colour", string(colour))]);
        let properties = wire::properties(&BasicProperties::default().with_headers(headers));
        raw.send(publish("front", key).content(&properties, key));
    }
    assert_eq!(raw.call(get_no_ack("probe")).content.body, b"probe.b");
    assert!(!raw.finds(queue("deleted").passive()));
    assert!(!raw.finds(exchange("deleted", "direct").passive()));
}

/// `owner` must stay connected until the kill, or the exclusive queue would go with it.
pub fn declare_transient(owner: &mut Raw) {
    let persistent = wire::properties(&BasicProperties::default().with_delivery_mode(2));
    owner.call(method::confirm_select());
    owner.call(exchange("transient", "fanout"));
    owner.call(bind("probe", "transient", ""));
    owner.call(exchange_bind("transient", "front", "transient"));
    for spec in transient_queues() {
        let name = spec.name.clone();
        owner.call(spec);
        owner.call(bind(&name, "front", "transient"));
        owner.call(publish("", &name).content(&persistent, "doomed")).ack();
    }
}

pub fn assert_transient_is_gone(raw: &mut Raw) {
    assert!(!raw.finds(exchange("transient", "fanout").passive()));
    // A binding or a message that was left behind would show on a new exchange or queue of the same
    // name.
    raw.call(exchange("transient", "fanout"));
    for spec in transient_queues() {
        assert!(!raw.finds(spec.clone().passive()), "{spec:?} survived");
        assert_eq!(raw.call(spec).declare_ok().message_count, 0);
    }
    assert_unroutable(raw, "transient");
    raw.call(bind("probe", "transient", ""));
    assert_unroutable(raw, "front");

    raw.call(exchange_delete("transient"));
    for spec in transient_queues() {
        raw.call(delete(&spec.name));
    }
}

fn assert_unroutable(raw: &mut Raw, exchange: &str) {
    raw.send(publish_mandatory(exchange, "transient").body("m"));
    let reply = raw.call(get_no_ack("probe"));
    assert_eq!(reply.id, method::BASIC_RETURN, "a transient binding of {exchange} survived");
    assert_eq!(raw.receive().id, method::BASIC_GET_EMPTY);
}
