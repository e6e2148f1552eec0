//! Consumes and checks all of a run's queues on one connection, with a channel each.

use std::time::{Duration, Instant};

use lebre_codec::method::{
    BasicAck, BasicCancel, BasicCancelOk, BasicConsume, BasicConsumeOk, BasicDeliver, BasicQos,
    BasicQosOk,
};
use lebre_codec::{ContentHeader, Frame, FrameKind, MethodId};

use super::Plan;
use super::body::Bodies;
use super::checker::Checker;
use super::tally::Tally;
use crate::client::{CHANNEL, Connection};
use crate::error::{Error, Fault, Result};

const CONSUMER_TAG: &[u8] = b"perf";

pub struct Consumer<'a> {
    pub connection: Connection,
    pub delivered: u64,
    pub redelivered: u64,
    queues: &'a [String],
    subscriptions: Vec<Subscription<'a>>,
    tally: &'a Tally,
    copies: u64,
    acking: bool,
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
    pub fn open(
        plan: &Plan,
        queues: &'a [String],
        bodies: &'a Bodies,
        tally: &'a Tally,
    ) -> Result<Self> {
        let workload = &plan.workload;
        let mut connection = Connection::open(plan.consumers_broker(), plan.timeout)?;
        let mut subscriptions = Vec::new();
        for queue in 0..workload.queues {
            let channel = CHANNEL + queue;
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
            queues,
            subscriptions,
            tally,
            copies: workload.copies(),
            acking: workload.prefetch.is_some(),
            acks: Vec::new(),
            awaited_replies: 0,
        })
    }

    pub fn subscribe(&mut self) -> Result<()> {
        let consume =
            BasicConsume { consumer_tag: CONSUMER_TAG, no_ack: !self.acking, ..Default::default() };
        self.call_each(|out, channel, queue| BasicConsume { queue, ..consume }.write(out, channel))
    }

    /// Returns as soon as the run's last message has arrived, with the longest wait for a read.
    pub fn receive_all(&mut self) -> Result<Duration> {
        let mut last_read = Instant::now();
        let mut longest_pause = Duration::ZERO;
        while self.expected() != Some(self.delivered) {
            self.receive()?;
            let now = Instant::now();
            longest_pause = longest_pause.max(now - last_read);
            last_read = now;
        }
        Ok(longest_pause)
    }

    /// Whatever arrives before the broker agrees is checked too, so a late duplicate is seen.
    pub fn cancel(&mut self) -> Result<()> {
        let cancel = BasicCancel { consumer_tag: CONSUMER_TAG, no_wait: false };
        self.call_each(|out, channel, _| cancel.write(out, channel))
    }

    fn expected(&self) -> Option<u64> {
        self.tally.total().map(|total| total.saturating_mul(self.copies))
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

    /// Checks what one read brings, and acks it in one write.
    pub fn receive(&mut self) -> Result<()> {
        let Connection { link, inbox, .. } = &mut self.connection;
        inbox.fill(link)?;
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
            } else if subscription.add_body(frame.payload)? {
                subscription.awaiting = FrameKind::Method;
                self.delivered += 1;
                if self.acking {
                    BasicAck { delivery_tag: subscription.delivery_tag, multiple: false }
                        .write(&mut self.acks, frame.channel);
                }
            }
        }
        self.settle()
    }

    fn settle(&mut self) -> Result<()> {
        self.tally.set_delivered(self.delivered);
        if let Some(expected) = self.expected().filter(|&expected| self.delivered > expected) {
            return Err(Error::Fault(Fault::Surplus { expected, delivered: self.delivered }));
        }
        self.connection.send(&self.acks)?;
        self.acks.clear();
        Ok(())
    }
}

fn is_reply(frame: Frame<'_>) -> bool {
    matches!(MethodId::of(frame.payload), BasicConsumeOk::ID | BasicCancelOk::ID)
}

impl Subscription<'_> {
    /// Returns whether that completed a sound body.
    #[inline]
    fn add_body(&mut self, part: &[u8]) -> std::result::Result<bool, Fault> {
        if self.partial_body.is_empty() && part.len() >= self.body_bytes {
            return self.checker.check(part).map(|()| true);
        }
        self.partial_body.extend_from_slice(part);
        let complete = self.partial_body.len() >= self.body_bytes;
        if complete {
            self.checker.check(&self.partial_body)?;
            self.partial_body.clear();
        }
        Ok(complete)
    }
}
