//! What clients know about one queue, and so what it must hold after a kill.

use std::collections::BTreeSet;

use lebre_conformance::raw::Raw;
use lebre_conformance::raw::method::{ack, bind, connection_close};
use lebre_conformance::{QueueSpec, queue};

use super::load::{Consumer, Publisher};
use super::messages::Messages;
use super::topology::WORK_EXCHANGE;

/// For auditing a queue that has no consumer of its own.
const AUDIT_PREFETCH: u16 = 200;

pub type Job<'a> = Box<dyn FnOnce() + Send + 'a>;

pub struct QueueModel {
    spec: QueueSpec,
    messages: Messages,
    /// `None` for a queue that nothing reads before its audit.
    prefetch: Option<u16>,
    is_mirrored: bool,
    publisher: Publisher,
    consumer: Consumer,
}

impl QueueModel {
    pub fn declare(raw: &mut Raw, spec: QueueSpec, messages: Messages) -> Self {
        assert_eq!(raw.call(spec.clone()).declare_ok().message_count, 0);
        raw.call(bind(&spec.name, WORK_EXCHANGE, &spec.name));
        let publisher = Publisher::default();
        let consumer = Consumer::default();
        Self { spec, messages, prefetch: None, is_mirrored: false, publisher, consumer }
    }

    pub fn read_with(self, prefetch: u16) -> Self {
        Self { prefetch: Some(prefetch), ..self }
    }

    pub fn mirrored(self, is_mirrored: bool) -> Self {
        Self { is_mirrored, ..self }
    }

    /// How many messages have been confirmed since the last audit.
    pub fn confirmed(&self) -> usize {
        self.publisher.confirmed.len()
    }

    pub fn queue_name(&self) -> &str {
        &self.spec.name
    }

    /// Publishes `count` messages and waits for their confirms.
    pub fn fill(&mut self, mut raw: Raw, count: u64) {
        self.publisher.run(&mut raw, &self.spec.name, &self.messages, count);
        raw.assert_quiet();
    }

    /// The queue's publisher, and its consumer if it has one. Each runs until the broker is gone.
    pub fn jobs(&mut self, connect: impl Fn() -> Raw, ack_quota: usize) -> Vec<Job<'_>> {
        let Self { spec, messages, prefetch, publisher, consumer, .. } = self;
        let name = spec.name.as_str();
        let messages = &*messages;
        let mut raw = connect();
        let mut jobs: Vec<Job> =
            vec![Box::new(move || publisher.run(&mut raw, name, messages, u64::MAX))];
        if let Some(prefetch) = *prefetch {
            let mut raw = connect();
            Consumer::subscribe(&mut raw, name, prefetch);
            jobs.push(Box::new(move || consumer.run(&mut raw, messages, prefetch, ack_quota)));
        }
        jobs
    }

    /// Checks a queue without becoming its reader.
    pub fn assert_count_is_possible(&self, raw: &mut Raw) {
        let count = raw.call(queue(self.queue_name()).passive()).declare_ok().message_count;
        let durable_sent = (0..self.publisher.sent).filter(|&number| self.is_durable(number));
        let possible = self.owed().count()..=durable_sent.count();
        assert!(possible.contains(&(count as usize)), "{count} messages, not {possible:?}");
    }

    /// Consumes the whole queue after a restart, and holds it to the broker's promises.
    pub fn audit(&mut self, mut raw: Raw) {
        let name = self.spec.name.clone();
        assert!(raw.finds(queue(&name).passive()), "queue {name} is gone");
        raw.call(self.spec.clone());
        let survivors = self.consume_survivors(&mut raw);
        raw.call(connection_close());

        let present: BTreeSet<u64> = survivors.iter().map(|&(number, _)| number).collect();
        let lost: Vec<u64> = self.owed().filter(|number| !present.contains(number)).collect();
        assert!(lost.is_empty(), "{name}: confirmed and unacked, but lost: {lost:?}");

        let mut previous = None;
        let mut never_seen = 0;
        for &(number, is_flagged) in &survivors {
            assert!(previous < Some(number), "{name}: {number} came after {previous:?}");
            previous = Some(number);
            assert!(self.is_durable(number), "{name}: transient message {number} survived");
            if self.consumer.delivered.contains(&number) {
                assert!(is_flagged, "{name}: {number} is a repeat, but is not flagged");
            } else {
                never_seen += 1;
                assert!(
                    !is_flagged || never_seen <= self.flag_allowance(),
                    "{name}: {number} is flagged, {never_seen} beyond the last delivery seen"
                );
            }
        }

        self.publisher.confirmed.clear();
        self.consumer.acked.clear();
        self.consumer.delivered.extend(present);
    }

    /// Returns each message's number and its `redelivered` flag. A new message marks the end.
    fn consume_survivors(&mut self, raw: &mut Raw) -> Vec<(u64, bool)> {
        let sentinel = self.publisher.sent;
        self.publisher.sent += 1;
        self.consumer.delivered.insert(sentinel);
        raw.send(self.messages.numbered(sentinel).publish_to(self.queue_name()));
        Consumer::subscribe(raw, self.queue_name(), self.prefetch.unwrap_or(AUDIT_PREFETCH));
        let mut survivors = Vec::new();
        loop {
            let incoming = raw.receive();
            let delivery = incoming.deliver();
            let number = self.messages.identify(&incoming.content);
            raw.send(ack(delivery.delivery_tag));
            if number == sentinel {
                assert!(!delivery.redelivered, "a message from after the restart is flagged");
                return survivors;
            }
            survivors.push((number, delivery.redelivered));
        }
    }

    fn owed(&self) -> impl Iterator<Item = u64> {
        let unacked = self.publisher.confirmed.difference(&self.consumer.acked);
        unacked.copied().filter(|&number| self.is_durable(number))
    }

    /// A quorum or mirrored queue treats every message as persistent.
    fn is_durable(&self, number: u64) -> bool {
        self.is_mirrored || self.spec.is_quorum() || self.messages.numbered(number).is_persistent
    }

    /// How many messages that no client saw may be flagged as redelivered: a prefetch of deliveries
    /// that were lost in the socket, and those that the broker marks as delivered ahead of time.
    fn flag_allowance(&self) -> u16 {
        self.prefetch.map_or(0, |prefetch| prefetch + (2 * prefetch).max(64))
    }
}
