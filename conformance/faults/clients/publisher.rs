//! A steady publisher with confirms, which publishes again whatever was not confirmed.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use lapin::BasicProperties;
use lapin::protocol::AMQPClass;
use lapin::protocol::basic::AMQPMethod::{Ack, Nack};
use lebre_conformance::raw::{Incoming, method, wire};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{Channel, Client, ClientContext, READ_TIMEOUT, body};
use crate::history::{Body, Event, Id, Route};

/// How many publishes may be unconfirmed.
const WINDOW: usize = 500;

#[derive(Clone, Debug)]
pub struct Target {
    pub exchange: &'static str,
    pub key: &'static str,
    pub route: Route,
    pub sizes: Range<usize>,
    /// How many messages go to the target in one burst.
    pub bursts: Range<u32>,
}

struct Message {
    target: Target,
    size: usize,
    /// The id of the message's latest publish.
    id: Option<Id>,
}

pub struct Publisher {
    last: Id,
    targets: Vec<Target>,
    /// If present, the publisher sends one burst to each target that arrives here, and nothing
    /// else.
    orders: Option<Receiver<Target>>,
    interval: Duration,
    random: StdRng,
    /// The messages to send before any new burst, and without waiting for the interval.
    waiting: VecDeque<Message>,
    unconfirmed: BTreeMap<u64, (Message, Instant)>,
}

impl Publisher {
    /// A publisher passes this check once all that it published before some time has been
    /// confirmed.
    pub const CHECK: &str = "confirms";

    pub fn new(publisher: u32, targets: Vec<Target>, interval: Duration, seed: u64) -> Self {
        let random = StdRng::seed_from_u64(seed ^ u64::from(publisher) << 32);
        let last = Id { publisher, number: 0 };
        Self {
            last,
            targets,
            orders: None,
            interval,
            random,
            waiting: VecDeque::new(),
            unconfirmed: BTreeMap::new(),
        }
    }

    /// A publisher that sends only to the targets that arrive through `orders`.
    pub fn to_order(publisher: u32, orders: Receiver<Target>) -> Self {
        Self { orders: Some(orders), ..Self::new(publisher, Vec::new(), READ_TIMEOUT, 0) }
    }

    fn next_target(&mut self) -> Option<Target> {
        match &self.orders {
            Some(orders) => orders.try_recv().ok(),
            None => self.targets.choose(&mut self.random).cloned(),
        }
    }

    /// Returns how many messages the burst has.
    pub fn add_burst(&mut self, target: &Target) -> u32 {
        let count = self.random.random_range(target.bursts.clone());
        for _ in 0..count {
            let size = self.random.random_range(target.sizes.clone());
            self.waiting.push_back(Message { target: target.clone(), size, id: None });
        }
        count
    }

    fn publish(
        &mut self,
        tag: u64,
        mut message: Message,
        channel: &mut Channel,
        context: &ClientContext,
    ) -> Result<()> {
        self.last.number += 1;
        let id = self.last;
        let Target { exchange, key, route, .. } = message.target.clone();
        let bytes = body::make(id, message.size);
        let repeats = message.id.replace(id);
        let body = Body { id, digest: body::digest(id, &bytes) };
        context.record(&Event::Published { connection: context.connection, body, route, repeats });
        self.unconfirmed.insert(tag, (message, Instant::now()));
        let persistent = wire::properties(&BasicProperties::default().with_delivery_mode(2));
        channel.send(&method::publish(exchange, key).content(&persistent, bytes))
    }

    fn take_answer(&mut self, incoming: &Incoming, context: &ClientContext) -> Result<()> {
        let (tag, multiple, is_ack) = match incoming.parsed() {
            AMQPClass::Basic(Ack(ack)) => (ack.delivery_tag, ack.multiple, true),
            AMQPClass::Basic(Nack(nack)) => (nack.delivery_tag, nack.multiple, false),
            other => bail!("a publisher received {other:?}"),
        };
        context.record(&Event::Answered { connection: context.connection, tag, multiple, is_ack });
        let tags = if multiple { 0..=tag } else { tag..=tag };
        let mut newest = None;
        for (_, (message, sent_at)) in self.unconfirmed.extract_if(tags, |_, _| true) {
            context.waited(sent_at.elapsed());
            newest = Some(sent_at);
            self.waiting.extend((!is_ack).then_some(message));
        }
        if let Some(newest) = newest.filter(|_| self.waiting.is_empty()) {
            let oldest = self.unconfirmed.values().next().map_or(newest, |(_, sent_at)| *sent_at);
            context.worked(Self::CHECK, newest.min(oldest));
        }
        Ok(())
    }
}

impl Client for Publisher {
    fn run(&mut self, channel: &mut Channel, context: &ClientContext) -> Result<()> {
        for (message, _) in std::mem::take(&mut self.unconfirmed).into_values().rev() {
            self.waiting.push_front(message);
        }
        channel.call(&method::confirm_select())?;
        let mut tag = 0;
        let mut due = Instant::now();
        while !context.is_over() {
            let now = Instant::now();
            if now >= due {
                let mut count = 1;
                if self.waiting.is_empty()
                    && context.is_publishing()
                    && let Some(target) = self.next_target()
                {
                    count = self.add_burst(&target);
                }
                due = (due + self.interval * count).max(now);
            }
            while self.unconfirmed.len() < WINDOW
                && let Some(message) = self.waiting.pop_front()
            {
                tag += 1;
                self.publish(tag, message, channel, context)?;
            }
            if let Some(incoming) = channel.receive(due.min(now + READ_TIMEOUT))? {
                self.take_answer(&incoming, context)?;
            }
        }
        Ok(())
    }
}
