//! The contents, offsets and cursors of streams.

use lebre_conformance::{Session, integer, stream, string, to, wait_until};

use super::{HOUR_MS, for_each_stop};

fn read_from_first(session: &mut Session, prefetch: u16) {
    session.consume("s", "c", prefetch, [("x-stream-offset", string("first"))]);
}

#[test]
fn contents_stay_and_offsets_go_on() {
    for_each_stop(|mut node| {
        node.session.call(stream("s"));
        node.session.fill("s", &["0", "1"]);
        // A stream keeps even what is not marked persistent.
        node.session.publish(to("s", "2").with(|properties| properties.with_delivery_mode(1)));
        read_from_first(&mut node.session, 10);
        for message in node.session.expect(&["0", "1", "2"]) {
            node.session.ack(&message);
        }
        let mut node = node.restart();
        node.session.fill("s", &["3"]);
        for start in [string("first"), string("1h"), integer(0)] {
            node.session.reopen();
            node.session.consume("s", "c", 10, [("x-stream-offset", start)]);
            for (offset, message) in (0..).zip(node.session.expect(&["0", "1", "2", "3"])) {
                assert_eq!(message.offset(), offset);
            }
        }
    });
}

#[test]
fn what_retention_dropped_stays_dropped_and_retention_goes_on() {
    fn append(session: &mut Session) {
        for _ in 0..50 {
            session.publish(to("s", &"x".repeat(10_000)));
        }
    }
    fn first_offset(session: &mut Session) -> i64 {
        read_from_first(session, 1);
        let offset = session.delivery().offset();
        session.reopen();
        offset
    }
    for_each_stop(|mut node| {
        node.session.call(stream("s").number("x-max-length-bytes", 200_000));
        append(&mut node.session);
        wait_until("the oldest are dropped", || first_offset(&mut node.session) >= 23);
        let mut node = node.restart();
        assert!((23..=38).contains(&first_offset(&mut node.session)));
        append(&mut node.session);
        wait_until("the next are dropped", || first_offset(&mut node.session) >= 73);
    });
}

#[test]
fn a_cursor_keeps_its_first_unacked_offset() {
    fn resume(session: &mut Session, cursor: &str) {
        let arguments = [("x-stream-cursor", string(cursor)), ("x-stream-offset", string("first"))];
        session.consume("s", cursor, 10, arguments);
    }
    for_each_stop(|mut node| {
        node.session.call(stream("s"));
        node.session.fill("s", &["0", "1", "2", "3"]);
        for (cursor, acked) in [("gap", [0, 1, 3].as_slice()), ("done", &[0, 1, 2, 3])] {
            resume(&mut node.session, cursor);
            let read = node.session.expect(&["0", "1", "2", "3"]);
            for offset in acked {
                node.session.ack(&read[*offset]);
            }
        }
        let mut node = node.restart();
        node.session.fill("s", &["4"]);
        resume(&mut node.session, "done");
        node.session.expect(&["4"]);
        resume(&mut node.session, "gap");
        node.session.expect(&["2"]);
    });
}

#[test]
fn a_stream_remembers_its_ids() {
    for_each_stop(|mut node| {
        let with_id = |id, body| to("s", body).header("x-deduplication-header", string(id));
        let spec = stream("s").flag("x-message-deduplication").number("x-cache-ttl", HOUR_MS);
        node.session.call(spec);
        node.session.publish(with_id("a", "first"));
        let mut node = node.restart();
        node.session.publish(with_id("a", "again"));
        node.session.publish(with_id("b", "other"));
        read_from_first(&mut node.session, 10);
        node.session.expect(&["first", "other"]);
    });
}
