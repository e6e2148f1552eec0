//! A blocking channel in confirm mode, for tests of what queues and exchanges do with messages.

use std::collections::VecDeque;
use std::time::Instant;

use lapin::options::BasicConsumeOptions;
use lapin::protocol::{AMQPClass, basic};
use lapin::types::AMQPValue;

use crate::raw::{Incoming, Raw, Request, method};
use crate::wait::POLL_INTERVAL;
use crate::{Message, Received, TIMEOUT, pause, queue, table, to, wait_until};

/// How long a test waits for something that must not happen.
const GRACE_MS: i64 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Acked,
    Nacked,
    /// Returned, and then acked.
    Returned,
}

/// Deliveries that arrive during a call are kept for [`Session::delivery`].
pub struct Session {
    raw: Raw,
    deliveries: VecDeque<Received>,
}

impl Session {
    pub fn new(mut raw: Raw) -> Self {
        raw.call(method::confirm_select());
        Self { raw, deliveries: VecDeque::new() }
    }

    /// For requests that the broker refuses. The channel then leaves confirm mode.
    pub fn into_raw(self) -> Raw {
        self.raw
    }

    /// Closes the channel with whatever it holds, and opens it again.
    #[track_caller]
    pub fn reopen(&mut self) {
        self.call(method::channel_close());
        self.deliveries.clear();
        self.call(method::channel_open(1));
        self.call(method::confirm_select());
    }

    #[track_caller]
    pub fn send(&mut self, request: impl Into<Request>) {
        self.raw.send(request);
    }

    /// Sends a request and returns the answer, which must not be a close.
    #[track_caller]
    pub fn call(&mut self, request: impl Into<Request>) -> Incoming {
        self.send(request);
        self.answer()
    }

    #[track_caller]
    fn answer(&mut self) -> Incoming {
        loop {
            let incoming = self.raw.receive();
            match incoming.id {
                method::BASIC_DELIVER => self.deliveries.push_back(incoming.into()),
                method::CHANNEL_CLOSE | method::CONNECTION_CLOSE => {
                    panic!("refused: {:?}", incoming.close())
                }
                _ => return incoming,
            }
        }
    }

    #[track_caller]
    pub fn try_publish(&mut self, message: Message) -> Outcome {
        match self.call(message).parsed() {
            AMQPClass::Basic(basic::AMQPMethod::Ack(_)) => Outcome::Acked,
            AMQPClass::Basic(basic::AMQPMethod::Nack(_)) => Outcome::Nacked,
            AMQPClass::Basic(basic::AMQPMethod::Return(_)) => {
                self.answer().ack();
                Outcome::Returned
            }
            other => panic!("expected a confirm, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn publish(&mut self, message: Message) {
        assert_eq!(self.try_publish(message), Outcome::Acked);
    }

    #[track_caller]
    pub fn fill(&mut self, queue: &str, bodies: &[&str]) {
        for body in bodies {
            self.publish(to(queue, body));
        }
    }

    #[track_caller]
    fn try_get(&mut self, request: Request) -> Option<Received> {
        let answer = self.call(request);
        (answer.id != method::BASIC_GET_EMPTY).then(|| answer.into())
    }

    /// Waits for a message, which then awaits its ack.
    #[track_caller]
    pub fn get(&mut self, queue: &str) -> Received {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            if let Some(message) = self.try_get(method::get(queue)) {
                return message;
            }
            assert!(Instant::now() < deadline, "queue {queue} stays empty");
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Waits for a message, and acks it.
    #[track_caller]
    pub fn take(&mut self, queue: &str) -> Received {
        let message = self.get(queue);
        self.ack(&message);
        message
    }

    /// Takes every ready message for good, and returns the bodies.
    #[track_caller]
    pub fn drain(&mut self, queue: &str) -> Vec<String> {
        let mut bodies = Vec::new();
        while let Some(message) = self.try_get(method::get_no_ack(queue)) {
            bodies.push(message.body);
        }
        bodies
    }

    /// Waits for these messages and takes them. No other may be ready behind them.
    #[track_caller]
    pub fn expect_queued(&mut self, queue: &str, bodies: &[&str]) {
        let mut found = Vec::new();
        for _ in bodies {
            found.push(self.take(queue).body);
        }
        found.extend(self.drain(queue));
        assert_eq!(found, bodies, "in queue {queue}");
    }

    /// Asserts that nothing is ready, even after a while.
    #[track_caller]
    pub fn assert_stays_empty(&mut self, queue: &str) {
        pause(GRACE_MS);
        self.expect_queued(queue, &[]);
    }

    #[track_caller]
    pub fn ready(&mut self, name: &str) -> u32 {
        self.call(queue(name).passive()).declare_ok().message_count
    }

    #[track_caller]
    pub fn expect_ready(&mut self, queue: &str, count: u32) {
        wait_until(&format!("{queue} has {count} ready"), || self.ready(queue) == count);
    }

    /// Starts a consumer that must ack.
    #[track_caller]
    pub fn consume<'a>(
        &mut self,
        queue: &str,
        tag: &str,
        prefetch: u16,
        arguments: impl IntoIterator<Item = (&'a str, AMQPValue)>,
    ) {
        self.call(method::prefetch_per_consumer(prefetch));
        let flags = BasicConsumeOptions::default();
        let arguments = table(arguments);
        self.call(method::consume_with_arguments(queue, tag, flags, &arguments)).consume_ok();
    }

    #[track_caller]
    pub fn delivery(&mut self) -> Received {
        match self.deliveries.pop_front() {
            Some(delivery) => delivery,
            None => self.raw.receive().into(),
        }
    }

    /// Asserts that the next deliveries have these bodies, and returns them.
    #[track_caller]
    pub fn expect(&mut self, bodies: &[&str]) -> Vec<Received> {
        let mut deliveries = Vec::new();
        for body in bodies {
            let delivery = self.delivery();
            assert_eq!(delivery.body, *body, "while expecting {bodies:?}");
            deliveries.push(delivery);
        }
        deliveries
    }

    /// Asserts that no delivery is waiting, even after a while.
    #[track_caller]
    pub fn assert_no_delivery(&mut self) {
        pause(GRACE_MS);
        self.round_trip();
        assert!(self.deliveries.is_empty(), "delivered: {:?}", self.deliveries);
    }

    /// Returns once the channel has read everything sent before.
    #[track_caller]
    pub fn round_trip(&mut self) {
        self.call(Request::new(method::CHANNEL_FLOW).bits(&[true])).flow_ok();
    }

    pub fn ack(&mut self, message: &Received) {
        self.send(method::ack(message.tag));
    }

    /// Rejects and requeues.
    pub fn requeue(&mut self, message: &Received) {
        self.send(method::reject(message.tag));
    }

    /// Rejects without requeueing.
    pub fn discard(&mut self, message: &Received) {
        self.send(method::discard(message.tag));
    }

    /// Waits for a message, and rejects it without requeueing.
    #[track_caller]
    pub fn discard_next(&mut self, queue: &str) {
        let message = self.get(queue);
        self.discard(&message);
    }

    /// Waits for a message, and rejects it back to the queue.
    #[track_caller]
    pub fn requeue_next(&mut self, queue: &str) -> Received {
        let message = self.get(queue);
        self.requeue(&message);
        message
    }
}
