//! A publisher and a consumer that record what they were told, until the broker hangs up.

use std::collections::BTreeSet;

use lapin::protocol::AMQPClass;
use lebre_conformance::raw::method::{
    ack, confirm_select, connection_close_ok, consume, prefetch_per_consumer,
};
use lebre_conformance::raw::{Incoming, Raw};

use super::messages::Messages;

const CONFIRM_WINDOW: usize = 64;

/// One delivery in this many is left unacked, so that the acks leave holes.
const HOLD_ONE_IN: u64 = 37;

/// A broker whose disk has failed sends `connection.close`, and waits for the answer.
fn next_unless_closed(raw: &mut Raw) -> Option<Incoming> {
    let incoming = raw.try_receive()?;
    let is_goodbye = matches!(incoming.parsed(), AMQPClass::Connection(_));
    if is_goodbye {
        raw.send(connection_close_ok());
    }
    (!is_goodbye).then_some(incoming)
}

#[derive(Default)]
pub struct Publisher {
    /// How many were sent, which is also the next number.
    pub sent: u64,
    pub confirmed: BTreeSet<u64>,
}

impl Publisher {
    /// Returns once `count` more messages are confirmed, or the broker is gone.
    pub fn run(&mut self, raw: &mut Raw, queue: &str, messages: &Messages, count: u64) {
        raw.send(confirm_select());
        if next_unless_closed(raw).is_none() {
            return;
        }
        let first = self.sent;
        let mut unconfirmed = BTreeSet::new();
        loop {
            while unconfirmed.len() < CONFIRM_WINDOW && self.sent - first < count {
                raw.send(messages.numbered(self.sent).publish_to(queue));
                unconfirmed.insert(self.sent);
                self.sent += 1;
            }
            if unconfirmed.is_empty() {
                return;
            }
            let Some(reply) = next_unless_closed(raw) else { return };
            let confirm = reply.ack();
            let last = first + confirm.delivery_tag - 1;
            assert!(unconfirmed.contains(&last), "{confirm:?} is not outstanding");
            let covered = if confirm.multiple { first..=last } else { last..=last };
            self.confirmed.extend(unconfirmed.extract_if(covered, |_| true));
        }
    }
}

#[derive(Default)]
pub struct Consumer {
    pub delivered: BTreeSet<u64>,
    /// The broker may or may not have stored these acks.
    pub acked: BTreeSet<u64>,
}

impl Consumer {
    pub fn subscribe(raw: &mut Raw, queue: &str, prefetch: u16) {
        raw.call(prefetch_per_consumer(prefetch));
        raw.call(consume(queue, "")).consume_ok();
    }

    /// Acks up to `ack_quota` deliveries, and returns when the broker is gone.
    pub fn run(&mut self, raw: &mut Raw, messages: &Messages, prefetch: u16, mut ack_quota: usize) {
        let mut holds_left = prefetch / 2;
        let mut previous = None;
        while let Some(incoming) = raw.try_receive() {
            let delivery = incoming.deliver();
            let number = messages.identify(&incoming.content);
            assert!(previous < Some(number), "message {number} came after {previous:?}");
            assert!(self.delivered.insert(number), "message {number} repeated without a kill");
            assert!(!delivery.redelivered, "message {number} is flagged though it is new");
            previous = Some(number);

            if holds_left > 0 && number.is_multiple_of(HOLD_ONE_IN) {
                holds_left -= 1;
            } else if ack_quota > 0 {
                ack_quota -= 1;
                self.acked.insert(number);
                raw.send(ack(delivery.delivery_tag));
            }
        }
    }
}
