//! Publisher confirms.

use std::collections::BTreeSet;

use lapin::BasicProperties;
use lebre_conformance::raw::method::{
    self, bind, channel_open, confirm_select, get, publish, publish_mandatory,
};
use lebre_conformance::raw::{Request, wire};
use lebre_conformance::{Broker, classic_and_quorum, queue};

#[test]
fn numbering_starts_at_select_and_a_second_select_keeps_it() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(queue("q"));
    raw.send(publish("", "q").body("unnumbered"));
    for number in 1..=2 {
        raw.call(confirm_select());
        assert_eq!(raw.call(publish("", "q").body("m")).ack().delivery_tag, number);
    }
}

#[test]
fn each_channel_has_its_own_numbering() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(channel_open(2));
    for channel in [1, 2] {
        raw.call(confirm_select().on_channel(channel));
        let reply = raw.call(publish("", "nowhere").body("m").on_channel(channel));
        assert_eq!((reply.channel, reply.ack().delivery_tag), (channel, 1));
    }
}

#[test]
fn select_honours_nowait() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.send(Request::new(method::CONFIRM_SELECT).bits(&[true]));
    assert_eq!(raw.call(publish("", "nowhere").body("m")).ack().delivery_tag, 1);
}

#[test]
fn a_return_precedes_its_ack() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(confirm_select());
    assert_eq!(raw.call(publish_mandatory("", "nowhere").body("m")).id, method::BASIC_RETURN);
    assert_eq!(raw.receive().ack().delivery_tag, 1);
}

#[test]
fn every_publish_of_a_mixed_burst_is_acked_exactly_once() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    for spec in classic_and_quorum().into_iter().chain([queue("transient")]) {
        let name = spec.name.clone();
        raw.call(spec);
        raw.call(bind(&name, "amq.direct", &name));
        raw.call(bind(&name, "amq.direct", "all"));
    }
    raw.call(confirm_select());
    let keys = ["classic", "nowhere", "quorum", "transient", "all"].iter().cycle();
    for (key, delivery_mode) in keys.zip([1, 2].into_iter().cycle()).take(500) {
        let properties = BasicProperties::default().with_delivery_mode(delivery_mode);
        raw.send(publish("amq.direct", key).content(&wire::properties(&properties), "m"));
    }

    let mut outstanding: BTreeSet<u64> = (1..=500).collect();
    while !outstanding.is_empty() {
        let ack = raw.receive().ack();
        assert!(outstanding.remove(&ack.delivery_tag), "{ack:?} is not outstanding");
        if ack.multiple {
            outstanding = outstanding.split_off(&ack.delivery_tag);
        }
    }
    raw.assert_quiet();

    let mut observer = broker.raw();
    for name in ["classic", "quorum", "transient"] {
        assert_eq!(observer.call(get(name)).get_ok().message_count, 199, "{name}");
    }
}

#[test]
fn confirms_and_transactions_exclude_each_other() {
    let broker = Broker::start();
    let mut raw = broker.raw();
    raw.call(confirm_select());
    let text = "PRECONDITION_FAILED - cannot switch from confirm to tx mode";
    raw.assert_channel_error(Request::new(method::TX_SELECT), 406, text);
    raw.call(Request::new(method::TX_SELECT));
    let text = "PRECONDITION_FAILED - cannot switch from tx to confirm mode";
    raw.assert_channel_error(confirm_select(), 406, text);
}
