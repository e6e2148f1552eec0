//! `x-stream-cursor`.

use lapin::types::AMQPValue;
use lebre_conformance::raw::Scope;
use lebre_conformance::raw::method::{ack_through, cancel, delete, prefetch_per_consumer};
use lebre_conformance::{Broker, Session, integer, stream, string};

use crate::streams::{from_first, holding};
use crate::support::{assert_406_naming, consume_asking, on_both_types_with};

const ADDITION: &str = "stream cursors";
const CURSOR: &str = "x-stream-cursor";

fn cursor(name: &str) -> (&'static str, AMQPValue) {
    (CURSOR, string(name))
}

/// Runs `test` on a stream whose bodies are their offsets, 0 to 3.
fn with_stream(test: impl FnOnce(&Broker, &mut Session)) {
    let broker = Broker::start();
    if !broker.lacks(ADDITION) {
        test(&broker, &mut holding(&broker, &["0", "1", "2", "3"]));
    }
}

/// Starts a reader on a fresh channel.
fn resume(session: &mut Session, name: &str) {
    session.reopen();
    session.consume("s", "c", 10, [cursor(name), from_first()]);
}

#[test]
fn a_reader_resumes_after_what_it_acked() {
    let broker = Broker::start();
    let mut session = holding(&broker, &["0", "1", "2"]);
    resume(&mut session, "mine");
    let read = session.expect(&["0", "1", "2"]);
    session.send(ack_through(read[1].tag));
    resume(&mut session, "mine");
    let expected = if broker.lacks(ADDITION) { 0 } else { 2 };
    assert_eq!(session.delivery().offset(), expected);
}

#[test]
fn a_cursor_stops_at_its_first_unacked_offset() {
    with_stream(|_, session| {
        resume(session, "mine");
        let read = session.expect(&["0", "1", "2", "3"]);
        for offset in [0, 2, 3] {
            session.ack(&read[offset]);
        }
        resume(session, "mine");
        session.expect(&["1"]);
    });
}

#[test]
fn acks_out_of_order_add_up() {
    with_stream(|_, session| {
        resume(session, "mine");
        for message in session.expect(&["0", "1", "2", "3"]).iter().rev() {
            session.ack(message);
        }
        resume(session, "mine");
        session.fill("s", &["4"]);
        session.expect(&["4"]);
    });
}

#[test]
fn only_a_new_cursor_heeds_the_offset() {
    with_stream(|_, session| {
        session.consume("s", "c", 10, [cursor("mine"), ("x-stream-offset", integer(2))]);
        let read = session.expect(&["2", "3"]);
        session.ack(&read[0]);
        session.reopen();
        session.consume("s", "c", 10, [cursor("mine"), ("x-stream-offset", string("next"))]);
        session.expect(&["3"]);
        session.reopen();
        session.consume("s", "c", 10, [cursor("new")]);
        session.fill("s", &["4"]);
        session.expect(&["4"]);
    });
}

#[test]
fn a_cursor_belongs_to_one_name_and_one_stream() {
    with_stream(|_, session| {
        resume(session, "mine");
        let read = session.expect(&["0", "1"]);
        session.send(ack_through(read[1].tag));
        resume(session, "yours");
        session.expect(&["0"]);
        session.reopen();
        session.call(delete("s"));
        session.call(stream("s"));
        session.fill("s", &["a", "b", "c"]);
        resume(session, "mine");
        session.expect(&["a"]);
    });
}

#[test]
fn a_cursor_has_one_reader_at_a_time() {
    with_stream(|broker, session| {
        session.consume("s", "holder", 10, [cursor("mine")]);
        let mut rival = broker.raw();
        rival.call(prefetch_per_consumer(1));
        let close = rival.refusal(consume_asking("s", [cursor("mine")]));
        assert_eq!((close.scope, close.code), (Scope::Channel, 403), "{close:?}");
        rival.call(prefetch_per_consumer(1));
        rival.call(consume_asking("s", [cursor("yours")])).consume_ok();
        session.call(cancel("holder"));
        rival.call(consume_asking("s", [cursor("mine")])).consume_ok();
    });
}

#[test]
fn a_cursor_is_named_by_a_string() {
    with_stream(|broker, _| {
        let mut raw = broker.raw();
        raw.call(prefetch_per_consumer(1));
        assert_406_naming(&raw.refusal(consume_asking("s", [(CURSOR, integer(1))])), CURSOR);
    });
}

#[test]
fn only_streams_have_cursors() {
    on_both_types_with(ADDITION, |broker, session, q| {
        session.call(q);
        assert_406_naming(&broker.raw().refusal(consume_asking("q", [cursor("mine")])), CURSOR);
    });
}
