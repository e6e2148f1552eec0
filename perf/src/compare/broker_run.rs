//! One broker's turn: from its start, through its cells, to its stop.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::driver::{Amqp10, Amqp091, Driver, Trial};
use super::peers::Contender;
use super::{Cell, Identity, Outcome, Plan, Product, Profile, Task};
use crate::{Broker, Error, Running, printable};

/// How long a broker may go on clearing up after one cell before the next begins.
const SETTLING: Duration = Duration::from_millis(400);
const WARM_UP_CELL: Duration = Duration::from_millis(500);

pub struct BrokerRun<'a> {
    pub identity: Identity,
    plan: &'a Plan<'a>,
    driver: Box<dyn Driver>,
    running: Running,
}

impl<'a> BrokerRun<'a> {
    pub fn begin(plan: &'a Plan<'a>, contender: &Contender) -> Result<Self> {
        let mut running = contender.start(plan)?;
        let product = contender.product();
        let profile = plan.settings.profile;
        let driver = running.await_ready(plan.interrupted, |broker| {
            connect(product, broker.clone(), profile, plan.timeout)
        })?;
        let identity = Identity {
            version: driver.version().map_or_else(|| contender.version(), str::to_owned),
            protocol: driver.protocol().to_owned(),
            settings: contender.settings(plan)?,
            durability: contender.durability(profile, driver.queue_kind()),
        };
        Ok(Self { identity, plan, driver, running })
    }

    /// Runs these tasks for a while, so that a virtual machine has compiled its code. Stops at one that fails.
    pub fn warm_up(&self, tasks: &[Task]) -> Result<(), (Task, String)> {
        let started = Instant::now();
        let duration = Duration::from_secs(self.plan.settings.warm_up_seconds.into());
        let is_due =
            |_: &&Task| started.elapsed() < duration && self.plan.check_interrupt().is_ok();
        for &task in tasks.iter().cycle().take_while(is_due) {
            let cell = Cell { task, clients: 3, body_bytes: 256 };
            if let Outcome::Failed { reason } = self.run(cell, WARM_UP_CELL) {
                return Err((task, reason));
            }
        }
        Ok(())
    }

    pub fn measure(&self, cell: Cell) -> Outcome {
        if let Some(process) = self.running.process {
            // The error is ignored, because a broker that has died fails the cell, with a better
            // message.
            let _ = process.await_idle(SETTLING);
        }
        self.run(cell, Duration::from_secs_f64(self.plan.settings.seconds))
    }

    fn run(&self, cell: Cell, time_box: Duration) -> Outcome {
        if !self.driver.offers(cell.task) {
            return Outcome::Unsupported;
        }
        let trial = Trial::new(self.plan, cell, time_box, self.running.process);
        match self.driver.measure(&trial) {
            Ok(figures) => Outcome::Measured(figures),
            Err(error) => Outcome::Failed { reason: printable(error.to_string()) },
        }
    }
}

fn connect(
    product: Option<Product>,
    broker: Broker,
    profile: Profile,
    timeout: Duration,
) -> Result<Box<dyn Driver>, Error> {
    Ok(if product == Some(Product::ActiveMq) {
        Box::new(Amqp10::connect(broker, profile, timeout)?)
    } else {
        Box::new(Amqp091::connect(broker, profile, timeout)?)
    })
}
