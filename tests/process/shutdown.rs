//! What clients see, and what is kept, when the broker gets SIGTERM.

use lapin::BasicProperties;
use lebre_conformance::raw::method::{
    self, ack, confirm_select, consume, get_no_ack, prefetch_per_consumer, publish,
};
use lebre_conformance::raw::{Close, Raw, wire};
use lebre_conformance::{Lebre, classic_and_quorum, queue};
use tempfile::TempDir;

use crate::{connect, start};

fn stop_cleanly(mut lebre: Lebre, clients: Vec<Raw>) {
    let text = "CONNECTION_FORCED - broker forced connection closure with reason 'shutdown'";
    lebre.terminate();
    for mut client in clients {
        assert_eq!(client.receive_close(), Close::connection(320, method::NONE, text));
        client.assert_dropped();
    }
    assert_eq!(lebre.wait().code(), Some(0));
}

#[test]
fn clients_are_closed_with_320() {
    let folder = TempDir::new().unwrap();
    let lebre = start(folder.path());
    let clients = vec![connect(&lebre), connect(&lebre)];
    stop_cleanly(lebre, clients);
}

#[test]
fn clients_that_do_not_answer_cannot_prevent_the_stop() {
    let folder = TempDir::new().unwrap();
    let mut lebre = start(folder.path());
    let mut mid_handshake = Raw::connect(lebre.amqp_address());
    mid_handshake.greet();
    let _deaf = connect(&lebre);
    lebre.terminate();
    assert_eq!(lebre.wait().code(), Some(0));
}

#[test]
fn a_restart_flags_exactly_the_unacked_messages() {
    let folder = TempDir::new().unwrap();
    let lebre = start(folder.path());
    let persistent = wire::properties(&BasicProperties::default().with_delivery_mode(2));
    let consumers = classic_and_quorum().map(|spec| {
        let mut raw = connect(&lebre);
        let name = spec.name.clone();
        raw.call(spec);
        raw.call(confirm_select());
        for number in 1..=8_u8 {
            raw.call(publish("", &name).content(&persistent, [number])).ack();
        }
        raw.call(prefetch_per_consumer(3));
        raw.call(consume(&name, ""));
        for number in 1..=3 {
            assert_eq!(raw.receive().content.body, [number]);
        }
        // Each ack lets another delivery through, which shows that the broker has handled the ack.
        assert_eq!(raw.call(ack(1)).content.body, [4]);
        assert_eq!(raw.call(ack(3)).content.body, [5]);
        raw
    });
    stop_cleanly(lebre, consumers.into());

    let lebre = start(folder.path());
    let mut raw = connect(&lebre);
    for spec in classic_and_quorum() {
        for (number, flagged) in
            [(2, true), (4, true), (5, true), (6, false), (7, false), (8, false)]
        {
            let message = raw.call(get_no_ack(&spec.name));
            let found = (message.get_ok().redelivered, message.content.body);
            assert_eq!(found, (flagged, vec![number]), "in {}", spec.name);
        }
        assert_eq!(raw.call(get_no_ack(&spec.name)).id, method::BASIC_GET_EMPTY);
    }
}

#[test]
fn a_durable_auto_delete_queue_outlives_the_consumer_that_a_stop_closes() {
    let folder = TempDir::new().unwrap();
    let lebre = start(folder.path());
    let persistent = wire::properties(&BasicProperties::default().with_delivery_mode(2));
    let mut raw = connect(&lebre);
    raw.call(queue("q").durable().auto_delete());
    raw.call(confirm_select());
    raw.call(publish("", "q").content(&persistent, "kept")).ack();
    raw.call(consume("q", ""));
    assert_eq!(raw.receive().content.body, b"kept");
    stop_cleanly(lebre, vec![raw]);

    let lebre = start(folder.path());
    assert_eq!(connect(&lebre).call(get_no_ack("q")).content.body, b"kept");
}
