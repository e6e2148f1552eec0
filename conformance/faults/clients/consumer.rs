//! A consumer of several queues on one channel.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lebre_conformance::raw::{Incoming, method};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Client, Line, Seat, TURN, body};
use crate::history::{Event, Id, Queue};

#[derive(Clone, Copy, Debug)]
pub struct Manner {
    pub prefetch: u16,
    /// Each message is held for a random time up to this.
    pub longest_hold: Duration,
    pub requeued_share: f64,
    /// It rejects for good, where others ack.
    pub rejects: bool,
}

pub struct Consumer {
    queues: Vec<(Queue, Manner)>,
    /// After this long it hangs up, with all that it holds.
    stay: Option<Duration>,
    random: StdRng,
    /// By when each is due, and its tag.
    held: BTreeMap<(Instant, u64), (Queue, Manner, Option<Id>)>,
}

impl Consumer {
    pub fn new(queues: Vec<(Queue, Manner)>, stay: Option<Duration>, seed: u64) -> Self {
        Self { queues, stay, random: StdRng::seed_from_u64(seed), held: BTreeMap::new() }
    }

    fn take(&mut self, incoming: &Incoming, seat: &Seat) -> Result<()> {
        let delivery = incoming.deliver();
        let now = Instant::now();
        let source = self.queues.iter().find(|(queue, _)| *queue == delivery.consumer_tag.as_str());
        let &(queue, manner) = source.context("a delivery names an unknown consumer")?;
        let body = body::parse(&incoming.content.body);
        let redelivered = delivery.redelivered;
        seat.record(&Event::Delivered { connection: seat.connection, queue, body, redelivered });
        seat.worked(queue, now);
        let due = now + manner.longest_hold.mul_f64(self.random.random());
        self.held.insert((due, delivery.delivery_tag), (queue, manner, body.map(|it| it.id)));
        Ok(())
    }

    fn answer_due(&mut self, line: &mut Line, seat: &Seat) -> Result<()> {
        while let Some(due) = self.held.first_entry().filter(|it| it.key().0 <= Instant::now()) {
            let ((_, tag), (queue, manner, id)) = due.remove_entry();
            if self.random.random_bool(manner.requeued_share) {
                line.send(&method::nack(tag))?;
                continue;
            }
            if let Some(id) = id {
                seat.record(&Event::Settled { queue, id });
            }
            line.send(&if manner.rejects { method::discard(tag) } else { method::ack(tag) })?;
        }
        Ok(())
    }
}

impl Client for Consumer {
    fn attend(&mut self, line: &mut Line, seat: &Seat) -> Result<()> {
        self.held.clear();
        for (queue, manner) in &self.queues {
            line.send(&method::prefetch_per_consumer(manner.prefetch))?;
            line.send(&method::consume(queue, queue))?;
        }
        let arrival = Instant::now();
        while !seat.is_over() && self.stay.is_none_or(|stay| arrival.elapsed() < stay) {
            if let Some(incoming) = line.receive(Instant::now() + TURN)?
                && !matches!(incoming.id, method::BASIC_QOS_OK | method::BASIC_CONSUME_OK)
            {
                self.take(&incoming, seat)?;
            }
            self.answer_due(line, seat)?;
        }
        Ok(())
    }
}
