//! Consumes and checks some of a run's queues on one connection, with a channel each.

use std::ops::Range;
use std::time::{Duration, Instant};

use lebre_codec::method::{
    BasicAck, BasicCancel, BasicCancelOk, BasicConsume, BasicConsumeOk, BasicDeliver, BasicQos,
    BasicQosOk,
};
use lebre_codec::{ContentHeader, Frame, FrameKind, MethodId};

use super::body::{Bodies, Stamp};
use super::checker::Checker;
use super::latency::{Latency, Times};
use super::source::share;
use super::tally::Tally;
use super::timetable::Timetable;
use super::{Client, Plan, Workload};
use crate::client::{CHANNEL, Connection};
use crate::error::{Error, Fault, Result};

const CONSUMER_TAG: &[u8] = b"perf";
const ACK_FRAME_BYTES: usize = 21;

pub struct Consumer<'a> {
    pub connection: Connection,
    pub delivered: u64,
    pub redelivered: u64,
    /// The longest wait for a read in `receive_all`.
    pub longest_pause: Duration,
    /// When `receive_all` read the last message.
    pub finished: Option<Instant>,
    workload: Workload,
    first_queue: u16,
    queues: &'a [String],
    subscriptions: Vec<Subscription<'a>>,
    tally: &'a Tally,
    /// The timetable of a paced run, and how long after it each message has arrived.
    lateness: Option<(Timetable, Times)>,
    acks: Vec<u8>,
    awaited_replies: usize,
}

struct Subscription<'a> {
    checker: Checker<'a>,
    awaiting: FrameKind,
    delivery_tag: u64,
    body_bytes: usize,
    /// Holds a body only if it comes in several frames.
    partial_body: Vec<u8>,
}

impl<'a> Consumer<'a> {
    /// Connects a consumer for each of the run's queues.
    pub fn open_all(
        plan: &Plan,
        queues: &'a [String],
        bodies: &'a Bodies,
        tally: &'a Tally,
    ) -> Result<Vec<Self>> {
        let count = plan.workload.queues;
        let open = |indices| Self::open(plan, indices, queues, bodies, tally);
        match plan.workload.client {
            Client::Batching => Ok(vec![open(0..count)?]),
            Client::Ordinary => (0..count).map(|index| open(index..index + 1)).collect(),
        }
    }

    fn open(
        plan: &Plan,
        indices: Range<u16>,
        queues: &'a [String],
        bodies: &'a Bodies,
        tally: &'a Tally,
    ) -> Result<Self> {
        let workload = &plan.workload;
        let mut connection = Connection::open(plan.consumers_broker(), plan.timeout)?;
        let mut subscriptions = Vec::new();
        for (channel, queue) in (CHANNEL..).zip(indices.clone()) {
            if channel != CHANNEL {
                connection.open_channel(channel)?;
            }
            if let Some(prefetch_count) = workload.prefetch {
                let qos = BasicQos { prefetch_count, ..Default::default() };
                connection.call(|out| qos.write(out, channel), BasicQosOk::parse)?;
            }
            subscriptions.push(Subscription {
                checker: Checker::new(workload, bodies, queue),
                awaiting: FrameKind::Method,
                delivery_tag: 0,
                body_bytes: workload.body_bytes,
                partial_body: Vec::new(),
            });
        }
        Ok(Self {
            connection,
            delivered: 0,
            redelivered: 0,
            longest_pause: Duration::ZERO,
            finished: None,
            workload: *workload,
            first_queue: indices.start,
            queues: &queues[indices.start.into()..indices.end.into()],
            subscriptions,
            tally,
            lateness: None,
            acks: Vec::new(),
            awaited_replies: 0,
        })
    }

    pub fn subscribe(&mut self) -> Result<()> {
        let no_ack = self.workload.prefetch.is_none();
        let consume = BasicConsume { consumer_tag: CONSUMER_TAG, no_ack, ..Default::default() };
        self.call_each(|out, channel, queue| BasicConsume { queue, ..consume }.write(out, channel))
    }

    /// Returns as soon as this connection's last message has arrived.
    pub fn receive_all(&mut self, started: Instant) -> Result<()> {
        self.lateness =
            Timetable::of(&self.workload, started).map(|timetable| (timetable, Times::new()));
        let mut last_read = Instant::now();
        while self.expected() != Some(self.delivered) {
            self.receive()?;
            let now = Instant::now();
            self.longest_pause = self.longest_pause.max(now - last_read);
            last_read = now;
        }
        self.finished = Some(last_read);
        Ok(())
    }

    /// Known after a paced run.
    pub fn latency(&self) -> Option<Latency> {
        self.lateness.as_ref().map(|(_, times)| times.latency())
    }

    /// Whatever arrives before the broker agrees is checked too, so a late duplicate is seen.
    pub fn cancel(&mut self) -> Result<()> {
        let cancel = BasicCancel { consumer_tag: CONSUMER_TAG, no_wait: false };
        self.call_each(|out, channel, _| cancel.write(out, channel))
    }

    fn expected(&self) -> Option<u64> {
        let routes = self.workload.routes();
        self.tally.total().map(|total| match self.workload.client {
            Client::Batching => total.saturating_mul(self.workload.copies()),
            Client::Ordinary => share(total, routes, self.first_queue % routes),
        })
    }

    fn call_each(&mut self, write: impl Fn(&mut Vec<u8>, u16, &[u8])) -> Result<()> {
        self.connection.request(|out| {
            for (channel, queue) in (CHANNEL..).zip(self.queues) {
                write(out, channel, queue.as_bytes());
            }
        })?;
        self.awaited_replies = self.queues.len();
        while self.awaited_replies > 0 {
            self.receive()?;
        }
        Ok(())
    }

    /// Checks what one read brings, and acks it.
    pub fn receive(&mut self) -> Result<()> {
        let Connection { link, inbox, .. } = &mut self.connection;
        inbox.fill(link)?;
        let before = self.delivered;
        let mut lateness = self.lateness.as_mut().map(|lateness| (Instant::now(), lateness));
        while let Some(frame) = inbox.next_frame()? {
            let index = usize::from(frame.channel.wrapping_sub(CHANNEL));
            let subscription = match self.subscriptions.get_mut(index) {
                Some(subscription) if subscription.awaiting == frame.kind => subscription,
                _ => {
                    link.handle_unsolicited(frame)?;
                    continue;
                }
            };
            if frame.kind == FrameKind::Method {
                if let Some(deliver) = BasicDeliver::parse(frame.payload) {
                    subscription.delivery_tag = deliver.delivery_tag;
                    subscription.awaiting = FrameKind::Header;
                    self.redelivered += u64::from(deliver.redelivered);
                } else if self.awaited_replies > 0 && is_reply(frame) {
                    self.awaited_replies -= 1;
                } else {
                    link.handle_unsolicited(frame)?;
                }
            } else if frame.kind == FrameKind::Header {
                subscription.checker.check_size(ContentHeader::parse(frame.payload)?.body_size)?;
                subscription.awaiting = FrameKind::Body;
            } else if let Some(stamp) = subscription.add_body(frame.payload)? {
                subscription.awaiting = FrameKind::Method;
                self.delivered += 1;
                if let Some((arrived, (timetable, times))) = &mut lateness {
                    times.record(*arrived - timetable.due(stamp.publisher, stamp.sequence));
                }
                if self.workload.prefetch.is_some() {
                    BasicAck { delivery_tag: subscription.delivery_tag, multiple: false }
                        .write(&mut self.acks, frame.channel);
                }
            }
        }
        self.settle(self.delivered - before)
    }

    fn settle(&mut self, arrivals: u64) -> Result<()> {
        self.tally.add_delivered(arrivals);
        if let Some(expected) = self.expected().filter(|&expected| self.delivered > expected) {
            return Err(Error::Fault(Fault::Surplus { expected, delivered: self.delivered }));
        }
        let write_bytes = match self.workload.client {
            Client::Batching => usize::MAX,
            Client::Ordinary => ACK_FRAME_BYTES,
        };
        self.acks.chunks(write_bytes).try_for_each(|acks| self.connection.send(acks))?;
        self.acks.clear();
        Ok(())
    }
}

fn is_reply(frame: Frame<'_>) -> bool {
    matches!(MethodId::of(frame.payload), BasicConsumeOk::ID | BasicCancelOk::ID)
}

impl Subscription<'_> {
    /// Returns the body's stamp, if that completed a sound body.
    #[inline]
    fn add_body(&mut self, part: &[u8]) -> std::result::Result<Option<Stamp>, Fault> {
        if self.partial_body.is_empty() && part.len() >= self.body_bytes {
            return self.checker.check(part).map(Some);
        }
        self.partial_body.extend_from_slice(part);
        if self.partial_body.len() < self.body_bytes {
            return Ok(None);
        }
        let stamp = self.checker.check(&self.partial_body)?;
        self.partial_body.clear();
        Ok(Some(stamp))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ordinary_clients_write_is_one_whole_ack() {
        let mut frame = Vec::new();
        BasicAck { delivery_tag: 1, multiple: false }.write(&mut frame, CHANNEL);
        assert_eq!(frame.len(), ACK_FRAME_BYTES);
    }
}
