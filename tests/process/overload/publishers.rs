//! Clients that send too much.

use lebre_conformance::raw::method::{TX_COMMIT, TX_COMMIT_OK, TX_SELECT, bind, delete, publish};
use lebre_conformance::raw::{Raw, Request, wire};
use lebre_conformance::{Session, exchange, integer, queue, string, via, wait_until};

use super::fixture::{Fixture, in_parallel};
use super::{KIB, LARGE};

on_one_node_and_three!(
    publishers_with_no_consumer,
    hundreds_of_publishers,
    many_publishers_of_large_messages,
    many_publishers_of_large_delayed_messages,
    huge_transactions_are_refused_and_small_ones_go_on,
    half_sent_messages_make_way,
    a_storm_of_connections_and_declares,
);

fn publishers_with_no_consumer(fixture: &Fixture<'_>) {
    in_parallel(50, || fixture.flood(("", "q"), 128, 64 * KIB));
    fixture.drain("q", 50 * 128);
}

/// A full credit for each would let them hand over all 400 MiB at once.
fn hundreds_of_publishers(fixture: &Fixture<'_>) {
    in_parallel(400, || fixture.flood(("", "q"), 32, 32 * KIB));
    assert_eq!(fixture.connect().call(queue("q").passive()).declare_ok().message_count, 400 * 32);
}

fn many_publishers_of_large_messages(fixture: &Fixture<'_>) {
    in_parallel(24, || fixture.flood(("", "q"), 1, LARGE));
    fixture.drain("q", 24);
}

fn many_publishers_of_large_delayed_messages(fixture: &Fixture<'_>) {
    let mut owner = Session::new(fixture.connect());
    owner.call(
        exchange("later", "x-delayed-message")
            .durable()
            .argument("x-delayed-type", string("fanout")),
    );
    owner.call(bind("q", "later", ""));
    let body = "x".repeat(LARGE);
    in_parallel(24, || {
        let message = via("later", "", &body).header("x-delay", integer(3000));
        Session::new(fixture.connect())
            .publish(message.with(|properties| properties.with_delivery_mode(2)));
    });
    for step in 1..=4 {
        wait_until("more messages are due", || owner.ready("q") >= 6 * step);
    }
    fixture.drain("q", 24);
}

fn huge_transactions_are_refused_and_small_ones_go_on(fixture: &Fixture<'_>) {
    let transact = |count, body_bytes| {
        let mut raw = fixture.connect();
        raw.call(Request::new(TX_SELECT));
        let message = publish("", "q").body(vec![7; body_bytes]).encode();
        (0..count).for_each(|_| raw.write(&message));
        raw
    };
    let mut open = transact(500, 64 * KIB);
    open.assert_quiet();
    for close in in_parallel(4, || transact(1600, 64 * KIB).receive_close()) {
        assert!(close.code == 406 && close.text.contains("exceed this node's"), "{close:?}");
    }
    for mut raw in [transact(3, KIB), open] {
        assert_eq!(raw.call(Request::new(TX_COMMIT)).id, TX_COMMIT_OK);
    }
    fixture.drain("q", 503);
}

fn half_sent_messages_make_way(fixture: &Fixture<'_>) -> Vec<Raw> {
    let whole = publish("", "q").body(vec![7; LARGE]).encode();
    let stalled = in_parallel(18, || {
        let mut raw = fixture.connect();
        raw.write(&whole[..whole.len() - wire::frame(3, 1, b"x").len()]);
        raw
    });
    fixture.flood(("", "q"), 1, 100_000);
    fixture.flood(("", "q"), 1, LARGE);
    fixture.drain("q", 2);
    stalled
}

fn a_storm_of_connections_and_declares(fixture: &Fixture<'_>) {
    in_parallel(8, || {
        for _ in 0..250 {
            let mut raw = fixture.connect();
            let [kept, gone] = [(); 2].map(|()| raw.call(queue("").exclusive()).declare_ok().queue);
            raw.call(bind(kept.as_str(), "amq.topic", "a.#"));
            raw.call(delete(gone.as_str()));
        }
    });
    let queues = || fixture.http().read("overview")["object_totals"]["queues"].clone();
    wait_until("all is gone", || queues() == fixture.lasting_queues());
}
