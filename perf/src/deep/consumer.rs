//! Consumes from one queue, and settles each message as its caller says.

use std::time::{Duration, Instant};

use lebre_codec::method::{
    BasicAck, BasicCancel, BasicCancelOk, BasicConsume, BasicConsumeOk, BasicDeliver, BasicNack,
    BasicQos, BasicQosOk, BasicReject,
};
use lebre_codec::{ContentHeader, FrameKind, Properties, TableBuilder, Value};

use super::order::InOrder;
use super::{Plan, ensure, message};
use crate::client::{CHANNEL, Connection};
use crate::error::{Error, Result};

const PREFETCH: u16 = 5000;
const ACTIVE: &[u8] = b"a";
const STANDBY: &[u8] = b"s";

pub struct Reading<'a> {
    pub plan: &'a Plan<'a>,
    pub queue: &'a str,
    /// How many deliveries end the reading, unless `limit` passes first.
    pub deliveries: u64,
    pub limit: Duration,
    pub arguments: TableBuilder,
    /// Whether a second consumer, of higher priority, joins and must get nothing.
    pub standby: bool,
}

#[derive(Default)]
pub struct Delivery {
    pub sequence: u64,
    pub redelivered: bool,
    tag: u64,
    properties: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Settlement {
    Ack,
    Requeue,
    Reject,
}

/// Joins neighbouring acks, or requeues, into one frame. A reject always has its own.
#[derive(Default)]
struct Answers {
    frames: Vec<u8>,
    open: Option<(Settlement, u64)>,
}

impl Delivery {
    pub fn header(&self, name: &str) -> Option<Value<'_>> {
        Properties::parse(&self.properties).ok()?.headers?.get(name)
    }
}

impl Answers {
    #[inline]
    fn add(&mut self, settlement: Settlement, tag: u64) {
        if self.open.is_some_and(|(open, _)| open != settlement || open == Settlement::Reject) {
            self.seal();
        }
        self.open = Some((settlement, tag));
    }

    fn seal(&mut self) {
        let Some((settlement, delivery_tag)) = self.open.take() else { return };
        let out = &mut self.frames;
        match settlement {
            Settlement::Ack => BasicAck { delivery_tag, multiple: true }.write(out, CHANNEL),
            Settlement::Requeue => {
                BasicNack { delivery_tag, multiple: true, requeue: true }.write(out, CHANNEL);
            }
            Settlement::Reject => BasicReject { delivery_tag, requeue: false }.write(out, CHANNEL),
        }
    }
}

impl Reading<'_> {
    /// Acks messages, which must be those of `due`.
    pub fn in_order(self, due: impl Iterator<Item = u64>) -> Result<u64> {
        let mut order = InOrder(due);
        self.run(|delivery| order.check(delivery.sequence).map(|()| Settlement::Ack))
    }

    /// Returns the number of deliveries. What arrives before the broker agrees to cancel is judged
    /// too, so a late duplicate is seen.
    pub fn run(self, mut judge: impl FnMut(&Delivery) -> Result<Settlement>) -> Result<u64> {
        let mut connection = self.subscribe()?;
        let mut delivery = Delivery::default();
        let mut answers = Answers::default();
        let mut delivered = 0;
        let mut is_cancelling = false;
        let mut is_cancelled = false;
        let started = Instant::now();
        while !is_cancelled {
            self.plan.check_interrupt()?;
            connection.inbox.fill(&connection.link).map_err(|e| self.explain(e, delivered))?;
            while let Some(frame) = connection.inbox.next_frame()? {
                match frame.kind {
                    FrameKind::Header => {
                        let header = ContentHeader::parse(frame.payload)?;
                        header.properties.clone_into(&mut delivery.properties);
                    }
                    FrameKind::Body => {
                        delivery.sequence = message::identify(frame.payload)?;
                        answers.add(judge(&delivery)?, delivery.tag);
                        delivered += 1;
                    }
                    _ => {
                        if let Some(deliver) = BasicDeliver::parse(frame.payload) {
                            ensure(deliver.consumer_tag == ACTIVE, || {
                                "a message went to the consumer that is not active".to_owned()
                            })?;
                            delivery.tag = deliver.delivery_tag;
                            delivery.redelivered = deliver.redelivered;
                        } else if let Some(ok) = BasicCancelOk::parse(frame.payload) {
                            is_cancelled |= ok.consumer_tag == ACTIVE;
                        } else if BasicConsumeOk::parse(frame.payload).is_none() {
                            connection.link.handle_unsolicited(frame)?;
                        }
                    }
                }
            }
            answers.seal();
            let is_late = delivered > 0 && started.elapsed() > self.limit;
            if !is_cancelling && (delivered >= self.deliveries || is_late) {
                is_cancelling = true;
                // The standby is cancelled first, or it would take over.
                for consumer_tag in self.standby.then_some(STANDBY).into_iter().chain([ACTIVE]) {
                    BasicCancel { consumer_tag, no_wait: false }
                        .write(&mut answers.frames, CHANNEL);
                }
            }
            connection.send(&answers.frames)?;
            answers.frames.clear();
        }
        connection.close().map(|()| delivered)
    }

    /// Does not wait for the replies, since deliveries may come between them.
    fn subscribe(&self) -> Result<Connection> {
        let mut connection = self.plan.connect()?;
        let qos = BasicQos { prefetch_count: PREFETCH, ..Default::default() };
        connection.call(|out| qos.write(out, CHANNEL), BasicQosOk::parse)?;
        connection.request(|out| {
            let mut consume = |consumer_tag, arguments: &TableBuilder| {
                let queue = self.queue.as_bytes();
                let arguments = arguments.as_table();
                BasicConsume { queue, consumer_tag, arguments, ..Default::default() }
                    .write(out, CHANNEL);
            };
            consume(ACTIVE, &self.arguments);
            if self.standby {
                consume(STANDBY, &TableBuilder::default().integer("x-priority", 10));
            }
        })?;
        Ok(connection)
    }

    fn explain(&self, error: Error, delivered: u64) -> Error {
        let Self { queue, deliveries, .. } = self;
        match error {
            Error::NoAnswer(wait) => Error::WrongOutcome(format!(
                "lost or stalled: {queue} made {delivered} of {deliveries} deliveries, \
                 and then nothing came for {wait:?}"
            )),
            other => other,
        }
    }
}
