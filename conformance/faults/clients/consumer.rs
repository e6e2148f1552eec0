//! A consumer of several queues on one channel.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lebre_conformance::raw::{Incoming, method};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Channel, Client, ClientContext, READ_TIMEOUT, body};
use crate::history::{Event, Id, Queue};

#[derive(Clone, Copy, Debug)]
pub struct Behaviour {
    pub prefetch: u16,
    /// Each message is held for a random time up to this.
    pub longest_hold: Duration,
    pub requeued_share: f64,
    /// Whether the consumer rejects without requeueing, in place of an ack.
    pub rejects: bool,
}

pub struct Consumer {
    queues: Vec<(Queue, Behaviour)>,
    /// After this long the consumer disconnects, without settling the messages that it holds.
    stay: Option<Duration>,
    random: StdRng,
    /// The unsettled deliveries, by the time at which each is to be settled and by its tag.
    held: BTreeMap<(Instant, u64), (Queue, Behaviour, Option<Id>)>,
}

impl Consumer {
    pub fn new(queues: Vec<(Queue, Behaviour)>, stay: Option<Duration>, seed: u64) -> Self {
        Self { queues, stay, random: StdRng::seed_from_u64(seed), held: BTreeMap::new() }
    }

    fn take(&mut self, incoming: &Incoming, context: &ClientContext) -> Result<()> {
        let delivery = incoming.deliver();
        let now = Instant::now();
        let source = self.queues.iter().find(|(queue, _)| *queue == delivery.consumer_tag.as_str());
        let &(queue, behaviour) = source.context("a delivery names an unknown consumer")?;
        let body = body::parse(&incoming.content.body);
        let redelivered = delivery.redelivered;
        context.record(&Event::Delivered {
            connection: context.connection,
            queue,
            body,
            redelivered,
        });
        context.worked(queue, now);
        let due = now + behaviour.longest_hold.mul_f64(self.random.random());
        self.held
            .insert((due, delivery.delivery_tag), (queue, behaviour, body.map(|body| body.id)));
        Ok(())
    }

    fn answer_due(&mut self, channel: &mut Channel, context: &ClientContext) -> Result<()> {
        while let Some(due) =
            self.held.first_entry().filter(|entry| entry.key().0 <= Instant::now())
        {
            let ((_, tag), (queue, behaviour, id)) = due.remove_entry();
            if self.random.random_bool(behaviour.requeued_share) {
                channel.send(&method::nack(tag))?;
                continue;
            }
            if let Some(id) = id {
                context.record(&Event::Settled { queue, id });
            }
            channel.send(&if behaviour.rejects {
                method::discard(tag)
            } else {
                method::ack(tag)
            })?;
        }
        Ok(())
    }
}

impl Client for Consumer {
    fn run(&mut self, channel: &mut Channel, context: &ClientContext) -> Result<()> {
        self.held.clear();
        for (queue, behaviour) in &self.queues {
            channel.send(&method::prefetch_per_consumer(behaviour.prefetch))?;
            channel.send(&method::consume(queue, queue))?;
        }
        let arrival = Instant::now();
        while !context.is_over() && self.stay.is_none_or(|stay| arrival.elapsed() < stay) {
            if let Some(incoming) = channel.receive(Instant::now() + READ_TIMEOUT)?
                && !matches!(incoming.id, method::BASIC_QOS_OK | method::BASIC_CONSUME_OK)
            {
                self.take(&incoming, context)?;
            }
            self.answer_due(channel, context)?;
        }
        Ok(())
    }
}
