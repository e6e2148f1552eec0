//! Where a reader starts, and what retention leaves for it.

use std::time::Instant;

use lapin::types::AMQPValue::{self, Double, LongInt, ShortShortUInt, Timestamp};
use lebre_conformance::raw::method::prefetch_per_consumer;
use lebre_conformance::{
    Broker, Product, Session, assert_lasted, integer, pause, stream, string, to, wait_until,
};

use crate::streams::{from_first, holding};
use crate::support::{assert_406_naming, assert_bad_argument, consume_asking, seconds_since_epoch};

fn reader(broker: &Broker, offset: AMQPValue) -> Session {
    let mut session = broker.session();
    session.consume("s", "c", 100, [("x-stream-offset", offset)]);
    session
}

#[test]
fn every_way_to_say_the_beginning() {
    let broker = Broker::start();
    holding(&broker, &["0", "1"]);
    let ages = ["1Y", "1M", "1D", "1h", "10m", "600s"].map(string);
    for offset in [string("first"), integer(0), integer(-5), Timestamp(0)].into_iter().chain(ages) {
        eprintln!("from {offset:?}");
        let read = reader(&broker, offset).expect(&["0", "1"]);
        assert_eq!((read[0].offset(), read[1].offset()), (0, 1));
    }
}

#[test]
fn a_number_of_any_width_is_exact() {
    let broker = Broker::start();
    holding(&broker, &["0", "1", "2", "3"]);
    for offset in [ShortShortUInt(2), LongInt(2), integer(2)] {
        assert_eq!(reader(&broker, offset).expect(&["2", "3"])[0].offset(), 2);
    }
}

#[test]
fn next_is_the_default_and_a_future_time_acts_as_it() {
    let broker = Broker::start();
    let mut default = holding(&broker, &["old"]);
    default.consume("s", "c", 100, []);
    let future = Timestamp(seconds_since_epoch() + 3600);
    let readers = [default, reader(&broker, string("next")), reader(&broker, future)];
    broker.session().fill("s", &["new"]);
    for mut reader in readers {
        assert_eq!(reader.expect(&["new"])[0].offset(), 1);
    }
}

#[test]
fn last_gives_a_tail_that_includes_the_last_message() {
    let broker = Broker::start();
    let large = "x".repeat(100_000);
    holding(&broker, &[&large, &large, &large, "last"]);
    let mut reader = reader(&broker, string("last"));
    let start = reader.delivery().offset();
    assert!((1..=3).contains(&start), "started at {start}");
    for offset in start + 1..=3 {
        assert_eq!(reader.delivery().offset(), offset);
    }
    reader.assert_no_delivery();
}

#[test]
fn an_empty_stream_can_be_read_from_anywhere() {
    let broker = Broker::start();
    let mut session = holding(&broker, &[]);
    let readers = ["first", "last", "next", "1h"].map(|offset| reader(&broker, string(offset)));
    session.fill("s", &["m"]);
    for mut reader in readers {
        reader.expect(&["m"]);
    }
}

#[test]
fn a_number_beyond_the_end_waits_for_that_offset() {
    let broker = Broker::start();
    let mut session = holding(&broker, &["0"]);
    let mut reader = reader(&broker, integer(3));
    session.fill("s", &["1", "2", "3", "4"]);
    reader.expect(&["3", "4"]);
}

#[test]
fn a_time_or_an_age_skips_what_is_older() {
    let broker = Broker::start();
    let mut session = holding(&broker, &["old"]);
    pause(3100);
    let boundary = seconds_since_epoch() - 1;
    // This reader starts first, so that no stall can make the new message too old for it.
    let by_age = reader(&broker, string("2s"));
    session.fill("s", &["new"]);
    for mut reader in [by_age, reader(&broker, Timestamp(boundary))] {
        reader.expect(&["new"]);
    }
}

#[test]
fn an_offset_must_make_sense() {
    let broker = Broker::start();
    holding(&broker, &[]);
    let refusal = |offset| {
        let mut raw = broker.raw();
        raw.call(prefetch_per_consumer(1));
        raw.refusal(consume_asking("s", [("x-stream-offset", offset)]))
    };
    for offset in ["1", "0s"] {
        assert_406_naming(&refusal(string(offset)), "x-stream-offset");
    }
    for offset in [string("odd"), Double(1.5)] {
        match broker.deliberate_difference("gives a proper error where RabbitMQ crashes") {
            Product::RabbitMq => assert_eq!(refusal(offset).code, 541),
            Product::Lebre => assert_406_naming(&refusal(offset), "x-stream-offset"),
        }
    }
}

#[test]
fn an_age_without_a_number() {
    let broker = Broker::start();
    let spec = stream("s").text("x-max-age", "h");
    match broker.deliberate_difference("gives a proper error where RabbitMQ crashes") {
        Product::RabbitMq => assert_eq!(broker.raw().refusal(spec).code, 541),
        Product::Lebre => assert_bad_argument(&broker, spec, "x-max-age"),
    }
}

const BODY_BYTES: usize = 10_000;
const SEGMENT: &str = "x-stream-max-segment-size-bytes";

fn append(session: &mut Session, count: usize) {
    for _ in 0..count {
        session.publish(to("s", &"x".repeat(BODY_BYTES)));
    }
}

fn first_offset(session: &mut Session) -> i64 {
    session.consume("s", "c", 1, [from_first()]);
    let offset = session.delivery().offset();
    session.reopen();
    offset
}

#[test]
fn retention_by_size_drops_the_oldest() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(stream("s").number("x-max-length-bytes", 300_000).number(SEGMENT, 50_000));
    // The messages are numbered in their bodies, because RabbitMQ skips an offset at each new
    // segment.
    for number in 0..100 {
        session.publish(to("s", &format!("{number:0BODY_BYTES$}")));
    }
    let next_number = |session: &mut Session| session.delivery().body.parse::<u32>().unwrap();
    wait_until("most is dropped", || next_number(&mut reader(&broker, string("first"))) >= 60);
    let mut reader = reader(&broker, integer(0));
    let start = next_number(&mut reader);
    assert!((60..=80).contains(&start), "starts at {start}");
    for number in start + 1..100 {
        assert_eq!(next_number(&mut reader), number);
    }
}

#[test]
fn retention_by_age_drops_the_oldest() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(stream("s").text("x-max-age", "1s").number(SEGMENT, 50_000));
    let start = Instant::now();
    append(&mut session, 20);
    // RabbitMQ looks at ages only when a segment fills.
    wait_until("the old messages are dropped", || {
        append(&mut session, 1);
        first_offset(&mut session) >= 20
    });
    assert_lasted(start.elapsed(), 1000);
}

#[test]
fn retention_within_one_segment() {
    let broker = Broker::start();
    let mut session = broker.session();
    session.call(stream("s").number("x-max-length-bytes", 300_000));
    append(&mut session, 100);
    if broker.lacks("retention by chunks of 64 KiB") {
        assert_eq!(first_offset(&mut session), 0);
    } else {
        wait_until("most is dropped", || first_offset(&mut session) >= 63);
        assert!(first_offset(&mut session) <= 78);
    }
}

#[test]
fn a_reader_that_retention_overtakes_goes_on_to_the_end() {
    let broker = Broker::start();
    // RabbitMQ's reader usually goes on too, but sometimes stalls.
    if broker.lacks("a sure way past dropped messages") {
        return;
    }
    let mut session = broker.session();
    session.call(stream("s").number("x-max-length-bytes", 100_000).number(SEGMENT, 50_000));
    let mut slow = broker.session();
    slow.consume("s", "c", 1, [from_first()]);
    append(&mut session, 1);
    let mut held = slow.delivery();
    append(&mut session, 59);
    while held.offset() < 59 {
        slow.ack(&held);
        let next = slow.delivery();
        assert!(next.offset() > held.offset());
        held = next;
    }
}
