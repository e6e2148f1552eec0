//! From the protocol header to an open connection, and its close.

use std::time::{Duration, Instant};

use lapin::types::AMQPValue;
use lebre_conformance::raw::method::{
    self, channel_open, connection_close, connection_open, guest_login, start_ok, tune_ok,
};
use lebre_conformance::raw::{Close, Raw, Request, wire};
use lebre_conformance::{Broker, string, table};

const TELL_ME: &[&str] = &["authentication_failure_close"];

fn amqplain(user: &str, password: &str) -> Request {
    let fields = table([("LOGIN", string(user)), ("PASSWORD", string(password))]);
    // The response is a table without its length.
    start_ok("AMQPLAIN", &wire::field_table(&fields)[4..], TELL_ME)
}

#[test]
fn start_announces_rabbitmq_4_2() {
    let start = Broker::start().socket().greet();
    assert_eq!((start.version_major, start.version_minor), (0, 9));
    assert_eq!(start.locales.as_bytes(), b"en_US");
    let mechanisms = start.mechanisms.to_string();
    for wanted in ["PLAIN", "AMQPLAIN"] {
        assert!(mechanisms.split(' ').any(|offered| offered == wanted));
    }
    let properties = start.server_properties.inner();
    assert_eq!(properties["product"], string("RabbitMQ"));
    let version = properties["version"].as_long_string().unwrap().to_string();
    assert!(version.starts_with("4.2."), "{version}");
}

#[test]
fn start_announces_capabilities() {
    let properties = Broker::start().socket().greet().server_properties;
    let capabilities = properties.inner()["capabilities"].as_field_table().unwrap();
    for name in [
        "authentication_failure_close",
        "basic.nack",
        "consumer_cancel_notify",
        "consumer_priorities",
        "direct_reply_to",
        "exchange_exchange_bindings",
        "per_consumer_qos",
        "publisher_confirms",
    ] {
        let announced = capabilities.inner().get(name);
        assert_eq!(announced, Some(&AMQPValue::Boolean(true)), "{name}");
    }
}

#[test]
fn plain_and_amqplain_log_in() {
    let broker = Broker::start();
    for login in [guest_login(&[]), amqplain("guest", "guest")] {
        let mut raw = broker.socket();
        raw.greet();
        assert_eq!(raw.call(login).id, method::CONNECTION_TUNE);
        raw.enter(broker.vhost(), &Raw::TUNING);
        raw.assert_quiet();
    }
}

#[test]
fn the_old_protocol_header_is_accepted() {
    let broker = Broker::start();
    let mut raw = broker.socket();
    raw.write(b"AMQP\x01\x01\x00\x09");
    assert_eq!(raw.receive().start().version_minor, 9);
    raw.call(guest_login(&[]));
    raw.enter(broker.vhost(), &Raw::TUNING);
}

#[test]
fn other_protocol_headers_are_answered_with_a_supported_one() {
    let broker = Broker::start();
    for (header, answer) in [
        (b"AMQP\x00\x00\x09\x02", b"AMQP\x00\x00\x09\x01"),
        (b"AMQP\x01\x01\x08\x00", b"AMQP\x03\x01\x00\x00"),
        (b"GET / HT", b"AMQP\x03\x01\x00\x00"),
    ] {
        let mut raw = broker.socket();
        raw.write(header);
        assert_eq!(raw.read(8), Some(answer.to_vec()), "after {header:?}");
        raw.assert_dropped();
    }
}

#[test]
fn a_refused_login_is_explained_to_a_client_that_asks() {
    let broker = Broker::start();
    for (mechanism, login) in [
        ("PLAIN", start_ok("PLAIN", b"\0guest\0wrong", TELL_ME)),
        ("PLAIN", start_ok("PLAIN", b"\0nobody\0guest", TELL_ME)),
        ("AMQPLAIN", amqplain("guest", "wrong")),
    ] {
        let mut raw = broker.socket();
        raw.greet();
        let text = format!(
            "ACCESS_REFUSED - Login was refused using authentication mechanism {mechanism}. \
             For details see the broker logfile."
        );
        assert_eq!(raw.refusal(login), Close::connection(403, method::NONE, &text));
    }
}

#[test]
fn other_failures_before_login_drop_the_socket() {
    let broker = Broker::start();
    let mut bad_frame_end = guest_login(TELL_ME).encode();
    *bad_frame_end.last_mut().unwrap() = 0;
    // RabbitMQ waits 3 s before each hang-up, so the waits overlap.
    let sockets = [
        start_ok("PLAIN", b"\0guest\0wrong", &[]).encode(),
        start_ok("PLAIN", b"guest", TELL_ME).encode(),
        start_ok("UNHEARD-OF", b"", TELL_ME).encode(),
        tune_ok(&Raw::TUNING).encode(),
        channel_open(1).encode(),
        wire::frame(wire::METHOD, 0, &vec![0; 200_000]),
        bad_frame_end,
    ]
    .map(|bytes| {
        let mut raw = broker.socket();
        raw.greet();
        raw.write(&bytes);
        raw
    });
    let sent = Instant::now();
    for mut raw in sockets {
        raw.assert_dropped();
    }
    assert!(sent.elapsed() < Duration::from_secs(8), "only the handshake timeout ended them");
}

#[test]
fn an_unknown_vhost_is_not_allowed() {
    let broker = Broker::start();
    let mut raw = broker.socket();
    raw.log_in(&[]);
    raw.send(tune_ok(&Raw::TUNING));
    let text = "NOT_ALLOWED - vhost absent not found";
    raw.assert_connection_error(connection_open("absent"), 530, text);
}

#[test]
fn a_channel_cannot_open_before_the_connection() {
    let broker = Broker::start();
    let mut raw = broker.socket();
    raw.log_in(&[]);
    raw.send(tune_ok(&Raw::TUNING));
    let expected = Close::connection(505, method::NONE, "UNEXPECTED_FRAME - type 1");
    raw.refusal(channel_open(1)).assert_begins_as(&expected);
}

#[test]
fn the_handshake_cannot_be_repeated() {
    let broker = Broker::start();
    let text = "CHANNEL_ERROR - unexpected method in connection state running";
    for request in [guest_login(&[]), tune_ok(&Raw::TUNING), connection_open(broker.vhost())] {
        broker.raw().assert_connection_error(request, 504, text);
    }
}

#[test]
fn a_peer_that_stalls_in_the_handshake_is_dropped_after_ten_seconds() {
    let broker = Broker::start();
    let mut established = broker.raw();
    let started = Instant::now();
    let silent = broker.socket();
    let mut greeted = broker.socket();
    greeted.greet();
    let mut tuned = broker.socket();
    tuned.log_in(&[]);
    tuned.send(tune_ok(&Raw::TUNING));

    for mut raw in [silent, greeted, tuned] {
        raw.assert_dropped();
        let waited = started.elapsed().as_secs_f64();
        assert!((9.5..15.0).contains(&waited), "dropped after {waited} s");
    }
    established.assert_quiet();
}

#[test]
fn close_is_answered() {
    let broker = Broker::start();
    let reply = broker.raw().call(connection_close());
    assert_eq!((reply.channel, reply.id), (0, method::CONNECTION_CLOSE_OK));
}

#[test]
fn the_broker_hangs_up_once_its_close_is_answered() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    assert_eq!(raw.refusal(channel_open(1)).code, 504);
    raw.assert_dropped();
}
