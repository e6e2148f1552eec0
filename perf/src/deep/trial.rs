//! The steps that a feature's script is made of.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use lebre_codec::TableBuilder;
use lebre_codec::method::QueueDeclare;

use super::consumer::Reading;
use super::message::Mark;

use super::publisher::Batch;
use super::topology::Topology;
use super::{Feature, Outcome, Phase, Plan, ensure};
use crate::client::Connection;
use crate::error::Result;
use crate::load::topology::declare_queue;
use crate::process::Process;

const POLL_PERIOD: Duration = Duration::from_millis(10);
const MIN_FURTHER_MESSAGES: u64 = 100_000;

pub struct Trial<'a> {
    /// The depth of the backlog.
    pub messages: u64,
    pub queue: &'a str,
    pub dead_letters: &'a str,
    plan: &'a Plan<'a>,
    feature: &'a Feature,
    topology: &'a Topology,
    control: Connection,
    outcome: Outcome,
}

impl<'a> Trial<'a> {
    pub fn new(
        plan: &'a Plan<'a>,
        feature: &'a Feature,
        topology: &'a Topology,
        control: Connection,
    ) -> Self {
        let Topology { queue, dead_letters, .. } = topology;
        let messages = plan.messages;
        let outcome = Outcome::default();
        Self { messages, queue, dead_letters, plan, feature, topology, control, outcome }
    }

    pub fn run(mut self) -> Result<Outcome> {
        self.topology.declare(&mut self.control, self.messages)?;
        (self.feature.script)(&mut self)?;
        self.control.close().map(|()| self.outcome)
    }

    /// Builds the whole backlog, and checks that it waits in the queue.
    pub fn fill(&mut self) -> Result<()> {
        self.fill_with(0..self.messages)?;
        self.expect_depth(self.queue, self.messages)
    }

    pub fn fill_with(&mut self, sequences: Range<u64>) -> Result<()> {
        let batch = Batch::new(sequences, self.feature.mark);
        self.outcome.fill = self.measure(self.outcome.fill, |trial| trial.publish(batch))?;
        Ok(())
    }

    /// Times `work`, which returns how many messages it served.
    pub fn serve(&mut self, work: impl FnOnce(&mut Self) -> Result<u64>) -> Result<u64> {
        self.outcome.service = self.measure(Phase::default(), work)?;
        Ok(self.outcome.service.messages)
    }

    fn measure(
        &mut self,
        earlier: Phase,
        work: impl FnOnce(&mut Self) -> Result<u64>,
    ) -> Result<Phase> {
        let process = self.plan.pid.map(Process);
        let cpu_time = || process.map(Process::cpu_time).transpose();
        let cpu_before = cpu_time()?;
        let started = Instant::now();
        let messages = earlier.messages + work(self)?;
        let elapsed = earlier.elapsed + started.elapsed();
        let used = cpu_time()?.zip(cpu_before).map(|(now, before)| now.saturating_sub(before));
        Ok(Phase { messages, elapsed, cpu: used.map(|cpu| cpu + earlier.cpu.unwrap_or_default()) })
    }

    /// Messages to publish after the backlog: a tenth as many, or more if that is too few to time.
    pub fn further(&self, mark: Mark) -> Batch {
        let count = (self.messages / 10).max(self.messages.min(MIN_FURTHER_MESSAGES));
        let batch = Batch::new(self.messages..self.messages + count, mark);
        Batch { limit: self.plan.service_limit, ..batch }
    }

    pub fn publish(&self, batch: Batch) -> Result<u64> {
        batch.publish(self.plan, self.topology)
    }

    pub fn reading(&self, queue: &'a str, deliveries: u64) -> Reading<'a> {
        let Self { plan, .. } = *self;
        let arguments = TableBuilder::default();
        Reading { plan, queue, deliveries, limit: plan.service_limit, arguments, standby: false }
    }

    /// Checks that `queue` holds `sequences`: one by one while time allows, and the rest by count.
    pub fn expect_contents(&mut self, queue: &'a str, sequences: Range<u64>) -> Result<()> {
        let count = sequences.end - sequences.start;
        self.expect_depth(queue, count)?;
        let read = self.reading(queue, count).in_order(sequences)?;
        self.expect_depth(queue, count - read)
    }

    pub fn expect_depth(&mut self, queue: &str, depth: u64) -> Result<()> {
        self.await_depth(queue, depth..depth + 1)
    }

    /// Waits for as long as the count keeps changing.
    pub fn await_depth(&mut self, queue: &str, wanted: Range<u64>) -> Result<()> {
        let passive = QueueDeclare { passive: true, ..Default::default() };
        let mut last = 0;
        let mut changed = Instant::now();
        loop {
            self.plan.check_interrupt()?;
            let depth = u64::from(declare_queue(&mut self.control, queue, passive)?);
            if wanted.contains(&depth) {
                return Ok(());
            }
            if depth != last {
                last = depth;
                changed = Instant::now();
            }
            ensure(changed.elapsed() < self.plan.timeout, || {
                let nearest = depth.clamp(wanted.start, wanted.end - 1);
                format!("wrong count: {queue} holds {depth} messages, and should hold {nearest}")
            })?;
            thread::sleep(POLL_PERIOD);
        }
    }
}
