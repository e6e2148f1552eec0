//! Publishes a range of messages with confirms.

use std::ops::Range;
use std::time::{Duration, Instant};

use lebre_codec::TableBuilder;
use lebre_codec::content::{write_body, write_header};
use lebre_codec::method::{BasicAck, BasicNack, BasicPublish, ConfirmSelect, ConfirmSelectOk};

use super::message::{self, BODY_BYTES, Mark};
use super::topology::Topology;
use super::{Plan, ensure};
use crate::client::CHANNEL;
use crate::error::Result;
use crate::load::confirms::Confirms;

/// Enough unconfirmed publishes that the wait for an fsync does not set the rate.
pub const WINDOW: u64 = 20_000;
const MESSAGES_PER_WRITE: u64 = 1000;

pub struct Batch {
    pub sequences: Range<u64>,
    pub mark: Mark,
    /// Whether each publish must be nacked. Otherwise each must be acked.
    pub refused: bool,
    pub limit: Duration,
}

impl Batch {
    pub fn new(sequences: Range<u64>, mark: Mark) -> Self {
        Self { sequences, mark, refused: false, limit: Duration::MAX }
    }

    /// Returns how many were published, once all of them have been answered.
    pub fn publish(mut self, plan: &Plan<'_>, topology: &Topology) -> Result<u64> {
        let mut connection = plan.connect()?;
        let select = ConfirmSelect { no_wait: false };
        connection.call(|out| select.write(out, CHANNEL), ConfirmSelectOk::parse)?;
        let mut method = Vec::new();
        BasicPublish {
            exchange: topology.exchange().unwrap_or_default().as_bytes(),
            routing_key: topology.queue.as_bytes(),
            ..Default::default()
        }
        .write(&mut method, CHANNEL);

        let mut frames = Vec::new();
        let mut properties = Vec::new();
        let mut headers = TableBuilder::default();
        let mut confirms = Confirms::default();
        let mut published = 0;
        let started = Instant::now();
        loop {
            plan.check_interrupt()?;
            let in_flight = published - confirms.count();
            let is_over = published > 0 && started.elapsed() > self.limit;
            let room = if is_over { 0 } else { MESSAGES_PER_WRITE.min(WINDOW - in_flight) };
            frames.clear();
            for (_, sequence) in (0..room).zip(&mut self.sequences) {
                self.mark.write_properties(sequence, &mut headers, &mut properties);
                frames.extend_from_slice(&method);
                write_header(&mut frames, CHANNEL, &properties, BODY_BYTES);
                write_body(&mut frames, CHANNEL, &message::body(sequence), connection.frame_max);
                published += 1;
            }
            if !frames.is_empty() {
                connection.send(&frames)?;
                continue;
            }
            if in_flight == 0 {
                return connection.close().map(|()| published);
            }
            connection.inbox.fill(&connection.link)?;
            while let Some((answer, refused)) =
                connection.inbox.take_reply(&connection.link, parse_answer)?
            {
                ensure(refused == self.refused, || {
                    let verb = if refused { "nacked" } else { "acked" };
                    format!("wrong answer: the broker {verb} publish {}", answer.delivery_tag)
                })?;
                confirms.record(answer, published)?;
            }
        }
    }
}

/// The publishes that an ack or a nack covers, and whether it is a nack.
fn parse_answer(payload: &[u8]) -> Option<(BasicAck, bool)> {
    BasicAck::parse(payload).map(|ack| (ack, false)).or_else(|| {
        let BasicNack { delivery_tag, multiple, .. } = BasicNack::parse(payload)?;
        Some((BasicAck { delivery_tag, multiple }, true))
    })
}
