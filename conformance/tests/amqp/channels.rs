//! Opening, closing and failing channels.

use lebre_conformance::raw::method::{
    self, channel_close, channel_open, connection_close, get, named, publish,
};
use lebre_conformance::raw::{Close, Request, wire};
use lebre_conformance::{Broker, exchange, queue, table};

#[test]
fn a_channel_number_can_be_used_again() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    for _ in 0..3 {
        assert_eq!(raw.call(channel_close()).id, method::CHANNEL_CLOSE_OK);
        assert_eq!(raw.call(channel_open(1)).id, method::CHANNEL_OPEN_OK);
    }
}

#[test]
fn a_channel_cannot_be_opened_twice() {
    let text = "CHANNEL_ERROR - second 'channel.open' seen";
    Broker::start().raw().assert_connection_error(channel_open(1), 504, text);
}

#[test]
fn an_unopened_channel_cannot_be_used() {
    let broker = Broker::start();
    let text = "CHANNEL_ERROR - expected 'channel.open'";
    for request in [queue("q").into(), channel_close()] {
        broker.raw().assert_connection_error(request.on_channel(2), 504, text);
    }
}

#[test]
fn channel_zero_carries_only_the_connection_class() {
    let broker = Broker::start();
    let text = "CHANNEL_ERROR - unexpected method in connection state running";
    for request in [channel_open(0), get("q").on_channel(0)] {
        broker.raw().assert_connection_error(request, 504, text);
    }
}

#[test]
fn methods_that_a_channel_does_not_serve_are_invalid() {
    let broker = Broker::start();
    let text = "COMMAND_INVALID - unimplemented method";
    for request in [connection_close().on_channel(1), Request::new(method::BASIC_QOS_OK)] {
        broker.raw().assert_connection_error(request, 503, text);
    }
}

#[test]
fn flow_cannot_be_turned_off() {
    let flow_off = Request::new(method::CHANNEL_FLOW).bits(&[false]);
    let text = "NOT_IMPLEMENTED - active=false";
    Broker::start().raw().assert_connection_error(flow_off, 540, text);
}

#[test]
fn the_obsolete_access_request_is_granted() {
    let broker = Broker::start();
    let request = Request::new((30, 10)).short_string("/data").bits(&[]);
    assert_eq!(broker.raw().call(request).payload, [0, 30, 0, 11, 0, 1]);
}

#[test]
fn an_error_leaves_other_channels_working() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(channel_open(2));
    raw.send(get("absent").on_channel(2));
    let close = raw.receive();
    assert_eq!((close.channel, close.id), (2, method::CHANNEL_CLOSE));
    raw.assert_quiet();
}

#[test]
fn a_failed_channel_discards_frames_until_close_ok() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    raw.send(get("absent"));
    raw.send(queue("discarded"));
    raw.send(publish("", "q").body("discarded"));
    assert_eq!(raw.receive_close().code, 404);
    assert!(!raw.finds(queue("discarded").passive()));
    assert_eq!(raw.call(get("q")).id, method::BASIC_GET_EMPTY);
}

#[test]
fn a_failed_channel_answers_a_crossing_close() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.send(get("absent"));
    assert_eq!(raw.receive().close().code, 404);
    assert_eq!(raw.call(channel_close()).id, method::CHANNEL_CLOSE_OK);
    raw.send(Request::new(method::CHANNEL_CLOSE_OK));
    assert_eq!(raw.call(channel_open(1)).id, method::CHANNEL_OPEN_OK);
}

#[test]
fn content_on_different_channels_may_interleave() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(channel_open(2));
    raw.call(queue("q1"));
    raw.call(queue("q2"));
    raw.send(publish("", "q1"));
    raw.send(publish("", "q2").on_channel(2));
    raw.write(&wire::content_header(2, 4, wire::NO_PROPERTIES));
    raw.write(&wire::content_header(1, 4, wire::NO_PROPERTIES));
    for (channel, part) in [(1, b"ab"), (2, b"wx"), (1, b"cd"), (2, b"yz")] {
        raw.write(&wire::frame(wire::BODY, channel, part));
        raw.write(&wire::frame(wire::HEARTBEAT, 0, &[]));
    }
    assert_eq!(raw.call(get("q1")).content.body, b"abcd");
    assert_eq!(raw.call(get("q2").on_channel(2)).content.body, b"wxyz");
}

#[test]
fn pipelined_requests_take_effect_and_are_answered_in_order() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let requests = [
        exchange("x", "fanout").durable().into(),
        queue("q").durable().into(),
        method::bind("q", "x", ""),
        publish("x", "").body("routed"),
        get("q"),
        method::delete("q"),
    ];
    raw.write(&requests.map(|request| request.encode()).concat());
    for id in [(40, 11), (50, 11), (50, 21), method::BASIC_GET_OK, method::QUEUE_DELETE_OK] {
        assert_eq!(raw.receive().id, id);
    }
}

#[test]
fn nowait_requests_take_effect_unanswered() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let fifth_bit = &[0b1_0000];
    let none = &table([]);
    raw.send(
        named(method::EXCHANGE_DECLARE, "x").short_string("fanout").bytes(fifth_bit).table(none),
    );
    raw.send(named(method::QUEUE_DECLARE, "q").bytes(fifth_bit).table(none));
    for (id, destination, source) in
        [(method::QUEUE_BIND, "q", "x"), (method::EXCHANGE_BIND, "x", "amq.fanout")]
    {
        let names = named(id, destination).short_string(source).short_string("");
        raw.send(names.bits(&[true]).table(none));
    }
    raw.send(publish("amq.fanout", "").body("purged"));
    raw.send(named(method::QUEUE_PURGE, "q").bits(&[true]));
    raw.send(publish("amq.fanout", "").body("kept"));
    assert_eq!(raw.call(get("q")).content.body, b"kept");

    raw.send(named((50, 40), "q").bits(&[false, false, true]));
    raw.send(named((40, 20), "x").bits(&[false, true]));
    assert!(!raw.finds(queue("q").passive()));
    assert!(!raw.finds(exchange("x", "fanout").passive()));
}

#[test]
fn a_long_reply_text_is_cut_to_255_bytes() {
    let broker = Broker::start();
    let name = "n".repeat(255);
    let text = format!("{:.252}...", format!("NOT_FOUND - no queue '{name}"));
    assert_eq!(broker.raw().refusal(get(&name)), Close::channel(404, (60, 70), &text));
}
