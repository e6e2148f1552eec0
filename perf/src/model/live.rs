//! Runs a case on a broker, with the arrival and service times of one of the model's runs.
//!
//! Every request's outcome is seen: the refused are nacked, and the timed out reach a dead-letter
//! queue.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use lebre_codec::method::{
    BasicAck, BasicConsume, BasicConsumeOk, BasicNack, BasicPublish, BasicQos, BasicQosOk,
    ConfirmSelect, ConfirmSelectOk, QueueDeclare,
};
use lebre_codec::{Properties, TableBuilder, content};

use super::{Case, Discipline, Draws, Outcomes};
use crate::Broker;
use crate::client::{Arrival, CHANNEL, Connection, Deliveries};
use crate::error::{Error, Fault, Result};
use crate::load::topology::{declare_queue, delete_queue};

const TIMEOUT: Duration = Duration::from_secs(20);
const POLL_PERIOD: Duration = Duration::from_millis(20);

pub struct Plan<'a> {
    pub broker: &'a Broker,
    pub case: Case,
    pub seed: u64,
    /// How many times faster than the case's own clock the run goes.
    pub speed: f64,
    pub interrupted: &'a AtomicBool,
    /// A callback that gets the number of requests sent so far.
    pub progress: &'a (dyn Fn(u64) + Sync),
}

struct Run<'a> {
    plan: &'a Plan<'a>,
    queue: &'a str,
    started: Instant,
    service_times: Mutex<Draws>,
    served: AtomicU64,
    in_service: AtomicU64,
    waits_ns: AtomicU64,
}

/// Refuses a broker that would ignore a case's discipline, and so seem to contradict the model.
pub fn check(broker: &Broker, cases: &[Case]) -> Result<()> {
    let mut connection = Connection::open(broker, TIMEOUT)?;
    connection.close()?;
    if connection.server.product == "lebre"
        || cases.iter().all(|case| case.discipline == Discipline::Fifo)
    {
        return Ok(());
    }
    Err(Error::Plan("only lebre has a discipline other than fifo: give --discipline fifo"))
}

pub fn run(plan: &Plan<'_>) -> Result<Outcomes> {
    let queue = format!("perf-{:08x}", rand::random::<u32>());
    let expired = format!("{queue}-expired");
    let mut control = plan.connect()?;

    let result = plan.declare(&mut control, &queue, &expired).and_then(|()| {
        let mut consumers = Vec::new();
        for _ in 0..plan.case.consumers {
            consumers.push(plan.subscribe(&queue)?);
        }
        let run = Run {
            plan,
            queue: &queue,
            started: Instant::now(),
            service_times: Mutex::new(plan.case.service.draws(plan.seed)),
            served: 0.into(),
            in_service: 0.into(),
            waits_ns: 0.into(),
        };
        run.with_consumers(consumers, &mut control, &expired)
    });
    let cleaned = plan.connect().and_then(|mut connection| {
        [&queue, &expired].into_iter().try_for_each(|name| delete_queue(&mut connection, name))?;
        connection.close()
    });
    result.and_then(|outcomes| cleaned.and_then(|()| control.close()).map(|()| outcomes))
}

impl Plan<'_> {
    fn connect(&self) -> Result<Connection> {
        Connection::open(self.broker, TIMEOUT)
    }

    fn declare(&self, control: &mut Connection, queue: &str, expired: &str) -> Result<()> {
        let Case { length, wait, discipline, .. } = self.case;
        let wait_ms = (wait.div_f64(self.speed) + Duration::from_micros(500)).as_millis();
        if wait_ms == 0 {
            return Err(Error::Plan("at this speed the wait is under a millisecond"));
        }
        let arguments = TableBuilder::default()
            .integer("x-max-length", length.try_into().unwrap_or(i64::MAX))
            .string("x-overflow", "reject-publish")
            .integer("x-message-ttl", wait_ms.try_into().unwrap_or(i64::MAX))
            .string("x-dead-letter-exchange", "")
            .string("x-dead-letter-routing-key", expired);
        let arguments = match discipline {
            Discipline::Fifo => arguments,
            _ => arguments.string("x-queue-discipline", discipline.name()),
        };
        let durable = QueueDeclare { durable: true, ..Default::default() };
        declare_queue(control, expired, durable)?;
        declare_queue(control, queue, QueueDeclare { arguments: arguments.as_table(), ..durable })?;
        let select = ConfirmSelect { no_wait: false };
        control.call(|out| select.write(out, CHANNEL), ConfirmSelectOk::parse).map(drop)
    }

    fn subscribe(&self, queue: &str) -> Result<Connection> {
        let mut connection = self.connect()?;
        let qos = BasicQos { prefetch_count: 1, ..Default::default() };
        connection.call(|out| qos.write(out, CHANNEL), BasicQosOk::parse)?;
        let consume = BasicConsume { queue: queue.as_bytes(), ..Default::default() };
        let is_reply = |reply: &[u8]| BasicConsumeOk::parse(reply).map(drop);
        connection.call(|out| consume.write(out, CHANNEL), is_reply)?;
        connection.link.set_timeouts(false).map(|()| connection)
    }

    fn sleep_until(&self, time: Instant) -> Result<()> {
        while !self.interrupted.load(Relaxed) {
            let Some(left) = time.checked_duration_since(Instant::now()) else { return Ok(()) };
            thread::sleep(left.min(POLL_PERIOD));
        }
        Err(Error::Interrupted)
    }
}

impl Run<'_> {
    fn with_consumers(
        &self,
        consumers: Vec<Connection>,
        control: &mut Connection,
        expired: &str,
    ) -> Result<Outcomes> {
        let links: Vec<_> = consumers.iter().map(|consumer| Arc::clone(&consumer.link)).collect();
        thread::scope(|scope| {
            let serve = |connection| scope.spawn(move || self.serve(connection));
            let servers: Vec<_> = consumers.into_iter().map(serve).collect();
            let outcomes = self
                .publish(control)
                .and_then(|refused| self.await_outcomes(control, expired, refused));
            for link in &links {
                link.shut_down();
            }
            servers
                .into_iter()
                .try_for_each(|server| server.join().expect("a consumer does not panic"))?;
            outcomes
        })
    }

    /// Returns how many requests were refused. Each body holds the time at which it was sent.
    fn publish(&self, control: &mut Connection) -> Result<u64> {
        let Plan { case, seed, speed, progress, .. } = self.plan;
        let mut intervals = case.arrivals.draws(*seed);
        let mut due = self.started;
        let properties = Properties::default().to_bytes();
        let frame_max = control.frame_max;
        let mut refused = 0;
        for sent in 1..=case.requests {
            due += intervals().div_f64(*speed);
            self.plan.sleep_until(due)?;
            let body = self.now_ns().to_le_bytes();
            let publish = |out: &mut Vec<u8>| {
                let routing_key = self.queue.as_bytes();
                BasicPublish { routing_key, ..Default::default() }.write(out, CHANNEL);
                content::write_header(out, CHANNEL, &properties, body.len());
                content::write_body(out, CHANNEL, &body, frame_max);
            };
            refused += control.call(publish, |reply| {
                BasicAck::parse(reply).map(|_| 0).or_else(|| BasicNack::parse(reply).map(|_| 1))
            })?;
            progress(sent);
        }
        Ok(refused)
    }

    fn serve(&self, mut connection: Connection) -> Result<()> {
        let mut deliveries = Deliveries::default();
        loop {
            let Some(Arrival::Message { tag, body }) = deliveries.take(&mut connection)? else {
                match connection.inbox.fill(&connection.link) {
                    Err(_) if connection.link.is_severed() => return Ok(()),
                    result => result?,
                }
                continue;
            };
            let sent_ns = u64::from_le_bytes(body.try_into().map_err(|_| Fault::DamagedStamp)?);
            self.waits_ns.fetch_add(self.now_ns().saturating_sub(sent_ns), Relaxed);
            self.in_service.fetch_add(1, Relaxed);
            let service = self.service_times.lock().unwrap_or_else(PoisonError::into_inner)();
            let slept = self.plan.sleep_until(Instant::now() + service.div_f64(self.plan.speed));
            self.in_service.fetch_sub(1, Relaxed);
            slept?;
            let ack = BasicAck { delivery_tag: tag, multiple: false };
            connection.request(|out| ack.write(out, CHANNEL))?;
            self.served.fetch_add(1, Relaxed);
        }
    }

    fn await_outcomes(
        &self,
        control: &mut Connection,
        expired: &str,
        refused: u64,
    ) -> Result<Outcomes> {
        let expected = self.plan.case.requests;
        let mut last_busy = Instant::now();
        loop {
            let passive = QueueDeclare { passive: true, ..Default::default() };
            let timed_out = declare_queue(control, expired, passive)?.into();
            let served = self.served.load(Relaxed);
            let delivered = served + timed_out + refused;
            if self.in_service.load(Relaxed) > 0 {
                last_busy = Instant::now();
            }
            match expected.checked_sub(delivered) {
                None => return Err(Fault::Surplus { expected, delivered }.into()),
                Some(0) => {
                    let waits = Duration::from_nanos(self.waits_ns.load(Relaxed));
                    return Ok(Outcomes {
                        served,
                        timed_out,
                        refused,
                        waits: waits.mul_f64(self.plan.speed),
                    });
                }
                Some(left) if last_busy.elapsed() > TIMEOUT => return Err(Fault::Lost(left).into()),
                Some(_) => self.plan.sleep_until(Instant::now() + POLL_PERIOD)?,
            }
        }
    }

    fn now_ns(&self) -> u64 {
        self.started.elapsed().as_nanos().try_into().unwrap_or(u64::MAX)
    }
}
