//! Exercises one queue feature while a deep backlog waits, and measures what it costs.
//!
//! A trial has two timed phases. The fill builds the backlog, and the service is the work that
//! the feature is about. Whatever else checks the outcome is not timed.

mod consumer;
mod feature;
mod message;
mod order;

mod publisher;
mod queues;
mod streams;
mod topology;
mod trial;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use self::feature::{FEATURES, Feature};

use self::topology::Topology;
use self::trial::Trial;
use crate::Broker;
use crate::client::Connection;
use crate::error::{Error, Result};
pub use crate::process::Memory;
use crate::process::Process;

const SETTLING: Duration = Duration::from_secs(5);

pub struct Plan<'a> {
    pub broker: Broker,
    /// The depth of the backlog, at least 1.
    pub messages: u64,
    /// The broker's process, if it is on this machine.
    pub pid: Option<u32>,
    /// When a phase that need not finish is cut short.
    pub service_limit: Duration,
    pub timeout: Duration,
    pub interrupted: &'a AtomicBool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Phase {
    pub messages: u64,
    pub elapsed: Duration,
    /// The broker's CPU time, over all its threads.
    pub cpu: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    pub fill: Phase,
    pub service: Phase,
    pub memory: Option<Memory>,
}

impl Plan<'_> {
    fn connect(&self) -> Result<Connection> {
        Connection::open(&self.broker, self.timeout)
    }

    fn check_interrupt(&self) -> Result<()> {
        if self.interrupted.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }
}

/// Declares what the feature needs, tries it, and cleans up whether or not it succeeded.
pub fn run(plan: &Plan<'_>, feature: &Feature) -> Result<Outcome> {
    let process = plan.pid.map(Process);
    process.map(|process| process.await_idle(SETTLING)).transpose()?;
    let topology = Topology::new(feature);
    let control = plan.connect()?;
    let attempt = || Trial::new(plan, feature, &topology, control).run();
    let result = match process {
        Some(process) => process
            .watch_memory(attempt)
            .and_then(|(outcome, memory)| Ok(Outcome { memory: Some(memory), ..outcome? })),
        None => attempt(),
    };
    // The clean-up uses a new connection, since a failure may have taken the others with it.
    match (plan.connect().and_then(|connection| topology.delete(connection)), result) {
        (Ok(()), result) => result,
        (Err(cause), Ok(_)) | (Err(_), Err(cause)) => {
            Err(Error::NotCleanedUp { prefix: topology.queue, cause: Box::new(cause) })
        }
    }
}

#[inline]
fn ensure(holds: bool, complaint: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::WrongOutcome(complaint())) }
}
