//! The grid over AMQP 0-9-1.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use lebre_codec::method::{
    BasicAck, BasicConsume, BasicGet, BasicQos, BasicQosOk, ConfirmSelect, ConfirmSelectOk,
    QueueDeclare,
};

use super::Driver;
use super::receipts::Receipts;
use super::trial::{Share, Trial};
use crate::client::{Arrival, CHANNEL, Connection, Deliveries, Server};
use crate::compare::{Figures, Product, Profile, Task};
use crate::error::{Fault, Result};
use crate::load::confirms::Confirms;
use crate::load::ring::Ring;
use crate::load::topology::{Topology, declare_queue};
use crate::load::{QueueType, Workload};
use crate::{Broker, threads};

const POLL_PERIOD: Duration = Duration::from_millis(5);

pub struct Amqp091 {
    broker: Broker,
    profile: Profile,
    version: String,
    queue_type: QueueType,
}

impl Amqp091 {
    pub fn connect(broker: Broker, profile: Profile, timeout: Duration) -> Result<Self> {
        let mut connection = Connection::open(&broker, timeout)?;
        connection.close()?;
        let Server { product, version } = connection.server;
        // RabbitMQ's classic queues confirm without a sync. lebre gets the same kind as its peer.
        let queue_type = match (profile, Product::named(&product)) {
            (Profile::LikeForLike, Some(Product::Lebre | Product::RabbitMq)) => QueueType::Quorum,
            _ => QueueType::Default,
        };
        Ok(Self { broker, profile, version: format!("{product} {version}"), queue_type })
    }

    fn open(&self, trial: &Trial<'_>) -> Result<Connection> {
        Connection::open(&self.broker, trial.timeout)
    }

    fn run(&self, trial: &Trial<'_>, topology: &Topology) -> Result<Figures> {
        let mut control = self.open(trial)?;
        let queue = &topology.queues[0];
        topology.declare(&mut control)?;
        let (figures, sent) = self.produce(trial, &topology.exchange)?;
        await_depth(&mut control, queue, figures.messages, trial.timeout)?;
        control.close()?;
        if trial.cell.task == Task::Consume {
            self.consume(trial, queue, &sent)
        } else {
            Ok(figures)
        }
    }

    fn produce(&self, trial: &Trial<'_>, exchange: &str) -> Result<(Figures, Vec<u64>)> {
        let mut producers = Vec::new();
        for index in 0..trial.workload.publishers {
            let mut connection = self.open(trial)?;
            if trial.workload.confirm_window.is_some() {
                let select = ConfirmSelect { no_wait: false };
                connection.call(|out| select.write(out, CHANNEL), ConfirmSelectOk::parse)?;
            }
            let ring =
                Ring::new(&trial.workload, &trial.bodies, exchange, index, connection.frame_max);
            producers.push(Producer { index, connection, ring });
        }
        let timed = trial.time(|started| {
            threads::each(&mut producers, |producer| match trial.workload.confirm_window {
                Some(window) => producer.publish_confirmed(trial, window, started),
                None => producer.publish_unconfirmed(trial, started),
            })
        })?;
        producers.iter_mut().try_for_each(|producer| producer.connection.close())?;
        Ok(timed)
    }

    fn consume(&self, trial: &Trial<'_>, queue: &str, sent: &[u64]) -> Result<Figures> {
        let mut consumers = Vec::new();
        for _ in 0..trial.cell.clients {
            let mut connection = self.open(trial)?;
            let qos = BasicQos { prefetch_count: trial.prefetch, ..Default::default() };
            connection.call(|out| qos.write(out, CHANNEL), BasicQosOk::parse)?;
            consumers.push(connection);
        }
        let links: Vec<_> = consumers.iter().map(|consumer| Arc::clone(&consumer.link)).collect();
        let receipts = Receipts::new(&trial.bodies, sent);
        let (figures, _) = trial.time(|started| {
            let drain = Drain {
                trial,
                queue: queue.as_bytes(),
                receipts: &receipts,
                started,
                is_cut: false.into(),
            };
            let shares = threads::each(&mut consumers, |connection| match self.profile {
                Profile::LikeForLike => {
                    let share = drain.receive(connection);
                    // The links are shut down, or the other consumers would stay blocked in a read.
                    drain.is_cut.store(true, Ordering::SeqCst);
                    for link in &links {
                        link.shut_down();
                    }
                    share
                }
                Profile::Study => drain.poll(connection),
            })?;
            if drain.is_over() { Ok(shares) } else { Err(Fault::Lost(receipts.missing()).into()) }
        })?;
        Ok(figures)
    }
}

impl Driver for Amqp091 {
    fn version(&self) -> Option<&str> {
        Some(&self.version)
    }

    fn protocol(&self) -> &'static str {
        "AMQP 0-9-1"
    }

    fn queue_kind(&self) -> &'static str {
        match self.queue_type {
            QueueType::Default => "durable queues",
            QueueType::Quorum => "quorum queues",
        }
    }

    fn offers(&self, _: Task) -> bool {
        true
    }

    fn measure(&self, trial: &Trial<'_>) -> Result<Figures> {
        let workload = Workload { queue_type: self.queue_type, ..trial.workload };
        let topology = Topology::new(&workload, None);
        let result = self.run(trial, &topology);
        let cleaned = self.open(trial).and_then(|mut connection| {
            topology.delete_queues(&mut connection)?;
            topology.delete_exchange(&mut connection)?;
            connection.close()
        });
        result.and_then(|figures| cleaned.map(|()| figures))
    }
}

/// Some brokers count a message only a moment after they have taken it.
fn await_depth(control: &mut Connection, queue: &str, due: u64, timeout: Duration) -> Result<()> {
    let started = Instant::now();
    loop {
        let passive = QueueDeclare { passive: true, ..Default::default() };
        let depth = u64::from(declare_queue(control, queue, passive)?);
        match due.checked_sub(depth) {
            Some(0) => return Ok(()),
            None => return Err(Fault::Surplus { expected: due, delivered: depth }.into()),
            Some(missing) if started.elapsed() >= timeout => {
                return Err(Fault::Lost(missing).into());
            }
            Some(_) => thread::sleep(POLL_PERIOD),
        }
    }
}

struct Producer {
    index: u16,
    connection: Connection,
    ring: Ring,
}

impl Producer {
    fn publish_confirmed(
        &mut self,
        trial: &Trial<'_>,
        window: u64,
        started: Instant,
    ) -> Result<Share> {
        let Self { index, connection, ring } = self;
        let mut share = Share::new();
        let mut confirms = Confirms::default();
        let mut sent = 0;
        // For each write that is not all confirmed: the count that it reached, and its time.
        let mut writes = VecDeque::new();
        loop {
            let room = window - (sent - share.messages);
            let wanted = room.min(trial.allowance(*index, sent, started));
            if wanted > 0 {
                let (frames, count) = ring.take(wanted);
                sent += count;
                writes.push_back((sent, Instant::now()));
                connection.send(frames)?;
                continue;
            }
            if sent == share.messages {
                return Ok(share);
            }
            connection.inbox.fill(&connection.link)?;
            while let Some(ack) = connection.inbox.take_reply(&connection.link, BasicAck::parse)? {
                confirms.record(ack, sent)?;
            }
            while let Some(&(end, time)) =
                writes.front().filter(|_| share.messages < confirms.count())
            {
                let reached = end.min(confirms.count());
                share.record(time.elapsed(), reached - share.messages);
                share.messages = reached;
                if reached == end {
                    writes.pop_front();
                }
            }
        }
    }

    /// Ends with a round trip, or messages that still lie in the socket would count as taken.
    fn publish_unconfirmed(&mut self, trial: &Trial<'_>, started: Instant) -> Result<Share> {
        let mut share = Share::new();
        while let wanted @ 1.. = trial.allowance(self.index, share.messages, started) {
            let (frames, count) = self.ring.take(wanted);
            share.messages += count;
            self.connection.send(frames)?;
        }
        self.connection.call(|out| BasicQos::default().write(out, CHANNEL), BasicQosOk::parse)?;
        Ok(share)
    }
}

struct Drain<'a> {
    trial: &'a Trial<'a>,
    queue: &'a [u8],
    receipts: &'a Receipts<'a>,
    started: Instant,
    /// The consumers are being cut off, so what one held may come again to another.
    is_cut: AtomicBool,
}

impl Drain<'_> {
    fn is_over(&self) -> bool {
        self.receipts.missing() == 0 || self.trial.is_over(self.started)
    }

    fn receive(&self, connection: &mut Connection) -> Result<Share> {
        let mut share = Share::new();
        let mut deliveries = Deliveries::default();
        let mut acks = vec![];
        BasicConsume { queue: self.queue, ..Default::default() }.write(&mut acks, CHANNEL);
        while share.messages == 0 || !self.is_over() {
            let Connection { link, inbox, .. } = connection;
            let read = link.send(&acks).and_then(|()| inbox.fill(link));
            if self.is_cut.load(Ordering::SeqCst) {
                break;
            }
            read?;
            acks.clear();
            while let Some(Arrival::Message { tag, body }) = deliveries.take(connection)? {
                self.receipts.check(body)?;
                share.messages += 1;
                BasicAck { delivery_tag: tag, multiple: false }.write(&mut acks, CHANNEL);
            }
        }
        Ok(share)
    }

    fn poll(&self, connection: &mut Connection) -> Result<Share> {
        let mut share = Share::new();
        let mut deliveries = Deliveries::default();
        let mut frames = vec![];
        while share.messages == 0 || !self.is_over() {
            BasicGet { queue: self.queue, no_ack: false }.write(&mut frames, CHANNEL);
            let asked = Instant::now();
            connection.send(&frames)?;
            frames.clear();
            let delivery_tag = loop {
                match deliveries.take(connection)? {
                    Some(Arrival::Message { tag, body }) => {
                        break self.receipts.check(body).map(|()| tag)?;
                    }
                    Some(Arrival::Empty) => return Ok(share),
                    None => connection.inbox.fill(&connection.link)?,
                }
            };
            share.record(asked.elapsed(), 1);
            share.messages += 1;
            BasicAck { delivery_tag, multiple: false }.write(&mut frames, CHANNEL);
        }
        Ok(share)
    }
}
