//! Malformed, oversized and misordered frames end the connection that sent them, and no other.

use lebre_conformance::raw::method::{
    self, BASIC_PUBLISH, NONE, QUEUE_DECLARE, consume, get, named, prefetch_global, publish,
};
use lebre_conformance::raw::wire::{self, BODY, HEADER, HEARTBEAT, METHOD, NO_PROPERTIES, frame};
use lebre_conformance::raw::{Close, Raw, Request, Scope};
use lebre_conformance::{Broker, Product, queue};

const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// A broker with a well-behaved consumer, which must notice nothing.
struct WithBystander {
    bystander: Raw,
    broker: Broker,
}

impl WithBystander {
    fn start() -> Self {
        let broker = Broker::start();
        let mut bystander = broker.raw();
        bystander.call(queue("witness"));
        bystander.call(consume("witness", "witness"));
        Self { bystander, broker }
    }

    /// Sends `bytes` on a new connection, and returns what `outcome` reads there.
    fn provoke<T>(&mut self, bytes: &[u8], outcome: impl FnOnce(&mut Raw) -> T) -> T {
        let mut offender = self.broker.raw();
        offender.write(bytes);
        let outcome = outcome(&mut offender);
        let delivery = self.bystander.call(publish("", "witness").body("unharmed"));
        assert_eq!(delivery.content.body, b"unharmed");
        outcome
    }

    fn close_after(&mut self, bytes: &[u8]) -> Close {
        self.provoke(bytes, Raw::receive_close)
    }

    fn product(&self) -> Product {
        self.broker.deliberate_difference("gives a proper error where RabbitMQ crashes")
    }
}

fn header(body_size: usize) -> Vec<u8> {
    wire::content_header(1, body_size, NO_PROPERTIES)
}

fn after_publish(frames: &[Vec<u8>]) -> Vec<u8> {
    [publish("", "witness").encode(), frames.concat()].concat()
}

#[track_caller]
fn assert_connection_closed_with_one_of(codes: [u16; 2], close: &Close) {
    assert_eq!(close.scope, Scope::Connection);
    assert!(codes.contains(&close.code), "{close:?}");
}

#[test]
fn a_malformed_frame_is_a_frame_error() {
    let mut fixture = WithBystander::start();
    let mut bad_frame_end = prefetch_global(1).encode();
    *bad_frame_end.last_mut().unwrap() = 0;
    for bytes in [
        bad_frame_end,
        frame(9, 1, b"unknown type"),
        frame(4, 0, b""),
        frame(HEARTBEAT, 0, b"payload"),
        frame(METHOD, 1, &[0, 60]),
        frame(HEADER, 1, &[0, 60, 0, 0]),
    ] {
        let text = format!("FRAME_ERROR - type {}", bytes[0]);
        let expected = Close::connection(501, NONE, &text);
        fixture.close_after(&bytes).assert_begins_as(&expected);
    }
}

#[test]
fn an_oversized_frame_is_refused_before_its_payload_arrives() {
    let expected = Close::connection(501, NONE, "FRAME_ERROR - type 1");
    let head = [METHOD, 0, 1, 0x7F, 0xFF, 0xFF, 0xFF];
    WithBystander::start().close_after(&head).assert_begins_as(&expected);
}

#[test]
fn fields_that_do_not_fill_their_method_exactly_are_a_frame_error() {
    let mut fixture = WithBystander::start();
    for (id, request) in [
        (QUEUE_DECLARE, Request::new(QUEUE_DECLARE).short(0).bytes(b"\x05q")),
        (QUEUE_DECLARE, named(QUEUE_DECLARE, "q").bits(&[]).long(99)),
        (method::BASIC_QOS, prefetch_global(1).bytes(b"extra")),
    ] {
        let expected = Close::connection(501, id, "FRAME_ERROR - cannot decode");
        fixture.close_after(&request.encode()).assert_begins_as(&expected);
    }
}

#[test]
fn names_and_binding_keys_must_be_utf_8() {
    let mut fixture = WithBystander::start();
    for request in [
        named(QUEUE_DECLARE, b"\xFF").bits(&[]).long(0),
        named(method::EXCHANGE_DECLARE, b"\xFF").short_string("direct").bits(&[]).long(0),
        method::bind("witness", "amq.direct", b"\xFF"),
    ] {
        let expected = Close::connection(501, NONE, "FRAME_ERROR - Malformed UTF-8 in shortstr");
        assert_eq!(fixture.close_after(&request.encode()), expected);
    }
}

#[test]
fn an_unknown_method_ends_the_connection() {
    let mut fixture = WithBystander::start();
    for id in [(99, 10), (60, 99), (10, 99)] {
        let bytes = Request::new(id).encode();
        match fixture.product() {
            Product::RabbitMq => fixture.provoke(&bytes, Raw::assert_dropped),
            Product::Lebre => {
                assert_connection_closed_with_one_of([503, 540], &fixture.close_after(&bytes));
            }
        }
    }
}

#[test]
fn an_unknown_field_type_in_arguments_ends_the_connection() {
    let mut fixture = WithBystander::start();
    let arguments = wire::literal_table(&[(b"key", b"?")]);
    let bytes = named(QUEUE_DECLARE, "q").bits(&[]).bytes(&arguments).encode();
    match fixture.product() {
        Product::RabbitMq => fixture.provoke(&bytes, Raw::assert_dropped),
        Product::Lebre => {
            assert_connection_closed_with_one_of([501, 502], &fixture.close_after(&bytes));
        }
    }
}

#[test]
fn malformed_properties_end_the_connection() {
    let mut fixture = WithBystander::start();
    let content_type_flagged_but_absent = vec![0x80, 0];
    let unknown_field_type = wire::literal_headers(&[(b"key", b"?")]);
    for properties in [content_type_flagged_but_absent, unknown_field_type] {
        let bytes = publish("", "witness").content(&properties, "bad").encode();
        let close = fixture.close_after(&bytes);
        match fixture.product() {
            Product::RabbitMq => assert_eq!(close, Close::connection(541, NONE, "INTERNAL_ERROR")),
            Product::Lebre => assert_connection_closed_with_one_of([501, 502], &close),
        }
    }
}

#[test]
fn a_frame_on_the_wrong_side_of_channel_zero_is_unexpected() {
    let mut fixture = WithBystander::start();
    for bytes in
        [frame(HEARTBEAT, 1, b""), wire::content_header(0, 1, NO_PROPERTIES), frame(BODY, 0, b"x")]
    {
        let text = format!("UNEXPECTED_FRAME - type {}", bytes[0]);
        let expected = Close::connection(505, NONE, &text);
        fixture.close_after(&bytes).assert_begins_as(&expected);
    }
}

#[test]
fn content_needs_a_publish() {
    let mut fixture = WithBystander::start();
    let text = "UNEXPECTED_FRAME - expected method frame, got non method frame instead";
    let on_unopened_channel = wire::content_header(2, 1, NO_PROPERTIES);
    for bytes in [header(1), frame(BODY, 1, b"x"), on_unopened_channel] {
        assert_eq!(fixture.close_after(&bytes), Close::connection(505, NONE, text));
    }
}

#[test]
fn a_publish_needs_a_header_of_its_class() {
    let mut fixture = WithBystander::start();
    let of_queue_class = frame(HEADER, 1, &[0, 50, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0]);
    for (bytes, got) in [
        (get("witness").encode(), "non content header frame"),
        (frame(BODY, 1, b"x"), "non content header frame"),
        (of_queue_class, "one for class 50"),
    ] {
        let text =
            format!("UNEXPECTED_FRAME - expected content header for class 60, got {got} instead");
        let close = fixture.close_after(&after_publish(&[bytes]));
        assert_eq!(close, Close::connection(505, BASIC_PUBLISH, &text));
    }
}

#[test]
fn a_body_must_have_the_size_that_its_header_gave() {
    let mut fixture = WithBystander::start();
    let text = "UNEXPECTED_FRAME - expected content body, got non content body frame instead";
    for frames in [
        vec![header(2), header(2)],
        vec![header(2), frame(BODY, 1, b"x"), get("witness").encode()],
        vec![header(2), frame(BODY, 1, b"xyz"), get("witness").encode()],
    ] {
        let close = fixture.close_after(&after_publish(&frames));
        assert_eq!(close, Close::connection(505, BASIC_PUBLISH, text));
    }
}

#[test]
fn half_a_message_from_a_vanished_peer_is_not_delivered() {
    let mut fixture = WithBystander::start();
    let bytes = after_publish(&[header(8), frame(BODY, 1, b"half")]);
    fixture.provoke(&bytes, |_| ());
    fixture.bystander.assert_quiet();
}

#[test]
fn frames_may_arrive_a_byte_at_a_time() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    for byte in publish("", "q").body("slowly").encode() {
        raw.write(&[byte]);
    }
    assert_eq!(raw.call(get("q")).content.body, b"slowly");
}

#[test]
fn a_message_of_16_mib_is_accepted() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    let body = b"0123456789abcdef".repeat(MAX_MESSAGE_BYTES / 16);
    raw.call(queue("q"));
    raw.send(publish("", "q").body(&body));
    assert!(raw.call(get("q")).content.body == body, "the body changed");
}

fn too_large() -> Close {
    let text = "PRECONDITION_FAILED - message size 16777217 is larger than configured max size \
                16777216";
    Close::channel(406, BASIC_PUBLISH, text)
}

#[test]
fn a_message_over_16_mib_closes_only_its_channel() {
    let bytes = publish("", "witness").body(vec![0; MAX_MESSAGE_BYTES + 1]).encode();
    assert_eq!(WithBystander::start().close_after(&bytes), too_large());
}

#[test]
fn the_header_of_a_message_over_16_mib() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.write(&after_publish(&[header(MAX_MESSAGE_BYTES + 1)]));
    match broker.deliberate_difference("refuses an oversized message before buffering it") {
        Product::RabbitMq => {
            assert_eq!(raw.call(method::channel_open(2)).id, method::CHANNEL_OPEN_OK);
        }
        Product::Lebre => assert_eq!(raw.receive_close(), too_large()),
    }
}
