//! Planted faults must fail a run, be named, and leave no queue behind.

use std::sync::mpsc;

use lebre_codec::method::{
    BasicAck, BasicDeliver, BasicNack, BasicReturn, ConnectionBlocked, ConnectionClose,
    QueueDeclareOk,
};
use lebre_codec::{Frame, FrameKind, content};
use lebre_conformance::Broker;

use crate::{assert_fails, report, rewrite, url};

const MESSAGES: usize = 5;
/// For the faults that only waiting can reveal.
const SHORT_TIMEOUT: &str = "--timeout 2";

#[track_caller]
fn assert_caught(
    arguments: &str,
    expected: &str,
    mut rewrite: impl FnMut(Frame<'_>, &mut Vec<u8>) + Send + 'static,
) {
    let broker = Broker::start();
    let (sender, declared) = mpsc::channel();
    let proxy = rewrite::proxy(broker.amqp_address(), move |frame, out| {
        if let Some(declared) = QueueDeclareOk::parse(frame.payload) {
            sender.send(String::from_utf8(declared.queue.into()).unwrap()).unwrap();
        }
        rewrite(frame, out);
    });
    let faulty = url(&proxy, &broker);
    let sound = url(broker.amqp_address(), &broker);
    assert_fails(&format!("{arguments} --messages {MESSAGES} --broker {faulty}"), expected);
    let queue = declared.try_recv().unwrap();
    assert_fails(&format!("backlog --drain --queue {queue} --messages 1 --broker {sound}"), "404");
}

/// Lets `edit` change the three frames of the delivery at `target`, counted from 0.
fn on_delivery(target: usize, edit: impl Fn(&mut Vec<u8>)) -> impl FnMut(Frame<'_>, &mut Vec<u8>) {
    let mut delivery = Vec::new();
    let mut index = 0;
    move |frame, out| {
        if delivery.is_empty() && BasicDeliver::parse(frame.payload).is_none() {
            return frame.write(out);
        }
        frame.write(&mut delivery);
        if frame.kind == FrameKind::Body {
            if index == target {
                edit(&mut delivery);
            }
            out.append(&mut delivery);
            index += 1;
        }
    }
}

fn instead_of_confirms(write: impl Fn(&mut Vec<u8>, u16)) -> impl FnMut(Frame<'_>, &mut Vec<u8>) {
    move |frame, out| match BasicAck::parse(frame.payload) {
        Some(_) => write(out, frame.channel),
        None => frame.write(out),
    }
}

#[test]
fn a_lost_message() {
    assert_caught("small", "arrived when 2 was due", on_delivery(2, Vec::clear));
}

#[test]
fn a_lost_last_message() {
    let rewrite = on_delivery(MESSAGES - 1, Vec::clear);
    assert_caught(&format!("small {SHORT_TIMEOUT}"), "1 messages never arrived", rewrite);
}

#[test]
fn a_repeated_last_message() {
    let rewrite = on_delivery(MESSAGES - 1, |frames| frames.extend_from_within(..));
    assert_caught("ping", "duplicate: message 4", rewrite);
}

#[test]
fn a_fill_is_checked_after_it_is_timed() {
    assert_caught("fill", "arrived when 2 was due", on_delivery(2, Vec::clear));
}

#[test]
fn a_repeat_on_one_of_many_connections_or_at_a_fixed_rate() {
    for workload in ["spread", "steady"] {
        let rewrite = on_delivery(1, |frames| frames.extend_from_within(..));
        assert_caught(workload, "duplicate: message 0", rewrite);
    }
}

#[test]
fn a_damaged_body() {
    let rewrite = on_delivery(3, |frames| *frames.iter_mut().nth_back(1).unwrap() ^= 1);
    assert_caught("work", "the body of message 3 of publisher 0 has changed", rewrite);
}

#[test]
fn bytes_that_are_no_frame() {
    assert_caught("small", "does not speak AMQP", on_delivery(1, |frames| frames.fill(0xFF)));
}

#[test]
fn a_nack() {
    let nack = BasicNack { delivery_tag: 1, ..Default::default() };
    let rewrite = instead_of_confirms(move |out, channel| nack.write(out, channel));
    assert_caught("safe", "nacked publish 1", rewrite);
}

#[test]
fn a_return() {
    let returned = BasicReturn { reply_code: 312, reply_text: b"NO_ROUTE", ..Default::default() };
    let rewrite = instead_of_confirms(move |out, channel| returned.write(out, channel));
    assert_caught("safe", "returned a message: 312 NO_ROUTE", rewrite);
}

#[test]
fn missing_confirms_on_a_blocked_connection() {
    let rewrite = instead_of_confirms(|out, _| ConnectionBlocked { reason: b"full" }.write(out, 0));
    let expected = "5 publishes were never confirmed; the broker blocked the connection: full";
    assert_caught(&format!("safe {SHORT_TIMEOUT}"), expected, rewrite);
}

#[test]
fn a_closing_broker() {
    let rewrite = on_delivery(2, |frames| {
        ConnectionClose { reply_code: 320, reply_text: b"bye", ..Default::default() }
            .write(frames, 0);
    });
    assert_caught("work", "closed the connection: 320 bye", rewrite);
}

#[test]
fn bodies_in_many_frames_are_no_fault() {
    let broker = Broker::start();
    let proxy = rewrite::proxy(broker.amqp_address(), |frame, out| match frame.kind {
        FrameKind::Body => content::write_body(out, frame.channel, frame.payload, 15),
        _ => frame.write(out),
    });
    let report = report(&format!("work --messages {MESSAGES} --broker {}", url(&proxy, &broker)));
    assert_eq!(report[0]["brokers"][0]["rounds"][0]["delivered"], MESSAGES);
}
