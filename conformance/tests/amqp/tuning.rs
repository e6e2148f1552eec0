//! The limits that `connection.tune` negotiates.

use lapin::protocol::connection::TuneOk;
use lebre_conformance::raw::method::{
    self, channel_close, channel_open, connection_open, get, guest_login, publish, tune_ok,
};
use lebre_conformance::raw::{Close, Raw, wire};
use lebre_conformance::{Broker, Product, queue};

fn with_channel_max(channel_max: u16) -> TuneOk {
    TuneOk { channel_max, ..Raw::TUNING }
}

fn with_frame_max(frame_max: u32) -> TuneOk {
    TuneOk { frame_max, ..Raw::TUNING }
}

pub fn tuned(broker: &Broker, tuning: &TuneOk) -> Raw {
    let mut raw = broker.socket();
    raw.log_in(&[]);
    raw.enter(broker.vhost(), tuning);
    raw
}

fn try_tuning(broker: &Broker, tuning: &TuneOk) -> Raw {
    let mut raw = broker.socket();
    raw.log_in(&[]);
    raw.send(tune_ok(tuning));
    raw.send(connection_open(broker.vhost()));
    raw
}

#[test]
fn tune_offers_the_default_limits() {
    let broker = Broker::start();
    let mut raw = broker.socket();
    raw.greet();
    let tune = raw.call(guest_login(&[])).tune();
    assert_eq!((tune.channel_max, tune.frame_max, tune.heartbeat), (2047, 131_072, 60));
}

#[test]
fn limits_outside_the_offer_drop_the_socket() {
    let broker = Broker::start();
    let sockets = [
        with_channel_max(2048),
        with_channel_max(0),
        with_frame_max(131_073),
        with_frame_max(0),
        with_frame_max(4095),
    ]
    .map(|tuning| try_tuning(&broker, &tuning));
    for mut raw in sockets {
        raw.assert_dropped();
    }
}

#[test]
fn a_frame_max_of_4096() {
    let broker = Broker::start();
    let tuning = with_frame_max(4096);
    match broker.deliberate_difference("accepts the frame_max that older clients use") {
        Product::RabbitMq => try_tuning(&broker, &tuning).assert_dropped(),
        Product::Lebre => tuned(&broker, &tuning).assert_quiet(),
    }
}

#[test]
fn channel_max_limits_how_many_are_open_and_not_their_numbers() {
    let broker = Broker::start();
    let mut raw = tuned(&broker, &with_channel_max(2));
    raw.call(channel_open(60_000));
    let text = "NOT_ALLOWED - number of channels opened (2) has reached the negotiated \
                channel_max (2)";
    assert_eq!(raw.refusal(channel_open(2)), Close::connection(530, method::NONE, text));
}

#[test]
fn a_closed_channel_frees_its_place() {
    let broker = Broker::start();
    let mut raw = tuned(&broker, &with_channel_max(1));
    raw.call(channel_close());
    assert_eq!(raw.call(channel_open(2)).id, method::CHANNEL_OPEN_OK);
}

#[test]
fn a_payload_may_reach_frame_max_and_no_more() {
    let broker = Broker::start();
    let mut raw = tuned(&broker, &with_frame_max(8192));
    let publish_in_one_frame = |raw: &mut Raw, size| {
        raw.send(publish("", "nowhere"));
        raw.write(&wire::content_header(1, size, wire::NO_PROPERTIES));
        raw.write(&wire::frame(wire::BODY, 1, &vec![0; size]));
    };
    publish_in_one_frame(&mut raw, 8192);
    raw.assert_quiet();
    publish_in_one_frame(&mut raw, 8193);
    let expected = Close::connection(501, method::NONE, "FRAME_ERROR - type 3");
    raw.receive_close().assert_begins_as(&expected);
}

#[test]
fn bodies_are_split_to_fit_each_receiver() {
    let broker = Broker::start();
    let body: Vec<u8> = (0..=250).cycle().take(20_000).collect();
    let mut sender = broker.raw();
    sender.call(queue("q"));
    sender.call(method::confirm_select());
    sender.send(publish("", "q"));
    sender.write(&wire::content_header(1, body.len(), wire::NO_PROPERTIES));
    sender.write(&wire::frame(wire::BODY, 1, &body));
    sender.receive().ack();

    let content = tuned(&broker, &with_frame_max(8192)).call(get("q")).content;
    assert_eq!(content.body, body);
    assert_eq!(content.body_frame_sizes, [8184, 8184, 3632]);
}
