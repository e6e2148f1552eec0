//! Declaring and deleting exchanges.

use lebre_conformance::raw::method::{
    self, bind, delete, exchange_bind, exchange_delete, exchange_delete_if_unused, exchange_unbind,
    publish, publish_mandatory, unbind,
};
use lebre_conformance::{Broker, exchange, queue, string, wait_until};

#[test]
fn every_vhost_has_the_built_in_exchanges() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    for built_in in [
        exchange("amq.direct", "direct"),
        exchange("amq.fanout", "fanout"),
        exchange("amq.topic", "topic"),
        exchange("amq.headers", "headers"),
        exchange("amq.match", "headers"),
        exchange("amq.rabbitmq.trace", "topic").internal(),
    ] {
        assert!(raw.finds(built_in.clone().passive()), "{built_in:?}");
        raw.call(built_in.durable());
    }
}

#[test]
fn the_amq_prefix_is_reserved() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let text = "ACCESS_REFUSED - exchange name 'amq.new' contains reserved prefix 'amq.*'";
    raw.assert_channel_error(exchange("amq.new", "direct"), 403, text);
    for name in ["amq.direct", "amq.new"] {
        let text = format!(
            "ACCESS_REFUSED - deletion of system exchange '{name}' in vhost 'V' not allowed"
        );
        raw.assert_channel_error(exchange_delete(name), 403, &text);
    }
}

#[test]
fn the_default_exchange_only_takes_publishes() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    for request in [
        exchange("", "direct").durable().into(),
        exchange("", "direct").passive().into(),
        exchange_delete(""),
        bind("q", "", "q"),
        bind("absent", "", "q"),
        unbind("q", "", "q"),
        exchange_bind("amq.direct", "", ""),
        exchange_bind("", "amq.direct", ""),
        exchange_unbind("", "amq.direct", ""),
    ] {
        let text = "ACCESS_REFUSED - operation not permitted on the default exchange";
        raw.assert_channel_error(request, 403, text);
    }
}

#[test]
fn an_unknown_type_is_refused_before_anything_else() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(exchange("existing", "direct"));
    for name in ["new", "existing", "amq.new", ""] {
        let text = "PRECONDITION_FAILED - unknown exchange type 'x-unheard-of'";
        raw.assert_channel_error(exchange(name, "x-unheard-of"), 406, text);
    }
}

#[test]
fn a_redeclare_names_the_first_difference() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let plain = || exchange("x", "direct");
    raw.call(plain());
    for (spec, property, received, current) in [
        (exchange("x", "topic").durable(), "type", "topic", "direct"),
        (plain().durable().auto_delete(), "durable", "true", "false"),
        (plain().auto_delete().internal(), "auto_delete", "true", "false"),
        (plain().internal(), "internal", "true", "false"),
    ] {
        let text = format!(
            "PRECONDITION_FAILED - inequivalent arg '{property}' for exchange 'x' in vhost 'V': \
             received '{received}' but current is '{current}'"
        );
        raw.assert_channel_error(spec, 406, &text);
    }
    raw.call(plain().argument("unknown", string("ignored")));
}

#[test]
fn a_passive_declare_checks_only_existence() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let text = "NOT_FOUND - no exchange 'x' in vhost 'V'";
    raw.assert_channel_error(exchange("x", "direct").passive(), 404, text);
    raw.call(exchange("x", "direct"));
    assert!(raw.finds(exchange("x", "odd").durable().internal().passive()));
}

#[test]
fn names_lose_their_line_breaks() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(exchange("a\r\nb", "direct"));
    assert!(raw.finds(exchange("ab", "direct").passive()));
}

#[test]
fn deleting_is_idempotent_and_takes_the_bindings() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    raw.call(exchange("x", "fanout"));
    raw.call(bind("q", "x", ""));
    raw.call(exchange_bind("x", "amq.fanout", ""));
    raw.call(exchange_delete("x"));
    raw.call(exchange_delete("x"));
    assert!(!raw.finds(exchange("x", "fanout").passive()));

    raw.call(exchange("x", "fanout"));
    assert_eq!(raw.call(publish_mandatory("x", "").body("m")).id, method::BASIC_RETURN);
    raw.call(bind("q", "x", ""));
    assert_eq!(raw.call(publish_mandatory("amq.fanout", "").body("m")).id, method::BASIC_RETURN);
}

#[test]
fn if_unused_counts_only_outgoing_bindings() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(exchange("source", "direct"));
    raw.call(exchange("destination", "direct"));
    raw.call(exchange_bind("destination", "source", ""));
    let text = "PRECONDITION_FAILED - exchange 'source' in vhost 'V' in use";
    raw.assert_channel_error(exchange_delete_if_unused("source"), 406, text);
    raw.call(exchange_delete_if_unused("destination"));
    raw.call(exchange_delete_if_unused("source"));
}

#[test]
fn an_auto_delete_exchange_goes_with_its_last_binding() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let passive = || exchange("x", "direct").passive();
    raw.call(exchange("x", "direct").auto_delete());
    raw.call(queue("q"));
    raw.call(unbind("q", "x", "never bound"));
    raw.call(bind("q", "x", "a"));
    raw.call(bind("q", "x", "b"));
    raw.call(unbind("q", "x", "a"));
    assert!(raw.finds(passive()));
    raw.call(unbind("q", "x", "b"));
    assert!(!raw.finds(passive()));
}

#[test]
fn auto_deletion_cascades_from_a_deleted_queue() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    for name in ["near", "far"] {
        raw.call(exchange(name, "fanout").auto_delete());
    }
    raw.call(bind("q", "near", ""));
    raw.call(exchange_bind("near", "far", ""));
    raw.call(delete("q"));
    for name in ["near", "far"] {
        wait_until("the exchange is gone", || !raw.finds(exchange(name, "fanout").passive()));
    }
}

#[test]
fn an_internal_exchange_is_reached_only_through_another() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(exchange("x", "fanout").internal());
    raw.call(queue("q"));
    raw.call(bind("q", "x", ""));
    raw.call(exchange_bind("x", "amq.fanout", ""));
    let text = "ACCESS_REFUSED - cannot publish to internal exchange 'x' in vhost 'V'";
    raw.assert_channel_error(publish("x", "").body("direct"), 403, text);
    raw.send(publish("amq.fanout", "").body("indirect"));
    assert_eq!(raw.call(method::get("q")).content.body, b"indirect");
}
