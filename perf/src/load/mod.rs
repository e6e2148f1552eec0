//! Runs one workload against one broker.
//!
//! The generator may share its cores with the broker, so a message costs it no allocation or lock.
//! Only an ordinary client makes a system call for each. Each connection has a thread that blocks on
//! its socket.

pub(crate) mod body;
pub mod ceiling;
mod checker;
pub(crate) mod confirms;
mod consumer;
mod latency;
mod meter;
mod named;
mod neighbour;
mod ping;
mod plan;
mod publisher;
pub(crate) mod ring;
pub(crate) mod routing;
mod source;
mod supervisor;
mod tally;
mod timetable;
pub(crate) mod topology;
pub(crate) mod traffic;
mod workload;

use std::ops::ControlFlow;
use std::time::Duration;

pub use self::latency::Latency;
pub use self::named::WORKLOADS;
pub use self::neighbour::beside;
pub use self::plan::{Limit, Plan, Stage};
pub use self::tally::Progress;
use self::topology::Topology;
pub use self::workload::{Client, QueueType, Routing, Schedule, Workload};
use crate::client::Connection;
use crate::error::{Error, Result};

/// A callback that gets the progress about ten times a second, and may break off the run.
pub type Observer<'a> = &'a mut dyn FnMut(Progress) -> ControlFlow<()>;

/// A run in which every message was sound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub published: u64,
    pub delivered: u64,
    /// How many deliveries had the `redelivered` flag.
    pub redelivered: u64,
    /// The time until the last delivery, or until the last confirm of a fill.
    pub elapsed: Duration,
    /// The CPU time of the broker's processes meanwhile, if they are known.
    pub broker_cpu: Option<Duration>,
    /// The CPU time of this process meanwhile.
    pub generator_cpu: Option<Duration>,
    /// Measured when messages go one at a time, or by a timetable.
    pub latency: Option<Latency>,
    /// The longest that a consumer waited for a delivery while publishers were at work.
    pub longest_pause: Option<Duration>,
}

impl Outcome {
    /// The messages delivered, or published if none was consumed.
    fn messages(&self) -> f64 {
        (if self.delivered == 0 { self.published } else { self.delivered }) as f64
    }

    /// Messages a second.
    pub fn rate(&self) -> f64 {
        self.messages() / self.elapsed.as_secs_f64()
    }

    /// One message's part of `time`, in microseconds.
    pub fn microseconds_each(&self, time: Duration) -> f64 {
        time.as_secs_f64() * 1e6 / self.messages()
    }
}

/// Declares what the plan needs, runs it, and cleans up whether or not it succeeded.
pub fn run(plan: &Plan, observer: Observer<'_>) -> Result<Outcome> {
    plan.validate()?;
    let topology = Topology::new(&plan.workload, plan.stage.queue());
    let mut connection = Connection::open(&plan.broker, plan.timeout)?;
    let declared = if plan.stage.publishes() { topology.declare(&mut connection) } else { Ok(()) };
    let result = declared
        .and_then(|()| connection.close())
        .and_then(|()| traffic::run(plan, &topology, observer));
    drop(connection);
    match (clean_up(plan, &topology, result.is_ok()), result) {
        (Ok(()), result) => result,
        (Err(cause), Ok(_)) | (Err(_), Err(cause)) => {
            let prefix = match &plan.stage {
                Stage::Drain { queue } => queue.clone(),
                _ => topology.exchange,
            };
            Err(Error::NotCleanedUp { prefix, cause: Box::new(cause) })
        }
    }
}

/// Uses a new connection, since a failure may have taken the others with it.
fn clean_up(plan: &Plan, topology: &Topology, succeeded: bool) -> Result<()> {
    if !plan.stage.publishes() && !succeeded {
        return Ok(());
    }
    let mut connection = Connection::open(&plan.broker, plan.timeout)?;
    if plan.stage.publishes() {
        topology.delete_exchange(&mut connection)?;
    }
    if plan.stage.consumes() {
        topology.delete_queues(&mut connection)?;
    }
    connection.close()
}
