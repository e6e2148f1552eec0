//! Measures a workload while the broker holds a tenth of something, and then all of it.

mod idle_load;

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::Serialize;

use self::idle_load::IdleLoad;
use crate::Broker;
use crate::client::Connection;
use crate::error::{Error, Result};
use crate::load::topology::Topology;
use crate::load::{self, Limit, Outcome, Stage, Workload, traffic};
use crate::process::Process;
use crate::statistics::median;

/// Long enough for a broker to shrink the buffers of what has gone quiet.
const QUIET: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Dimension {
    /// 15,000 idle connections with a channel each, beside `work`
    Connections,
    /// 100,000 idle durable queues that have each carried a message, beside `work`
    Queues,
    /// 1,000,000 bindings with wildcards on the exchange of `topic-keys`
    Bindings,
    /// 1,000,000 bindings of two headers each on the exchange of `headers`
    HeaderBindings,
    /// `backlog` with 10,000,000 messages
    Backlog,
}

impl Dimension {
    pub fn default_count(self) -> u64 {
        [15_000, 100_000, 1_000_000, 1_000_000, 10_000_000][self as usize]
    }

    fn workload(self) -> Workload {
        let name = ["work", "work", "topic-keys", "headers", "backlog"][self as usize];
        Workload::named(name).expect("these workloads exist")
    }
}

pub struct Plan<'a> {
    pub broker: Broker,
    pub dimension: Dimension,
    /// How many to reach, at least 10.
    pub count: u64,
    pub pid: Option<u32>,
    pub duration: Duration,
    pub rounds: u32,
    pub timeout: Duration,
    pub interrupted: &'a AtomicBool,
    /// A callback that gets what is under way, and how many of how many steps are done.
    pub progress: &'a (dyn Fn(&'static str, u64, u64) + Sync),
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Level {
    pub count: u64,
    /// The median over the rounds.
    pub messages_per_second: f64,
    /// The broker's memory while idle, or for a backlog at its peak.
    pub anonymous_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Growth {
    pub tenth: Level,
    pub whole: Level,
    /// The growth of the broker's memory for each item. It includes what the workload left behind.
    pub bytes_each: Option<u64>,
}

pub fn run(plan: &Plan<'_>) -> Result<Growth> {
    if plan.dimension == Dimension::Backlog {
        let tenth = plan.backlog(plan.count / 10)?;
        let whole = plan.backlog(plan.count)?;
        return Ok(Growth { tenth, whole, bytes_each: None });
    }
    let topology = Topology::new(&plan.dimension.workload(), None);
    let mut idle_load = IdleLoad::new(plan, &topology);
    let result = plan.grow(&topology, &mut idle_load);
    let cleaned = idle_load.shrink_to(0).and_then(|()| {
        let mut connection = plan.connect()?;
        topology.delete_exchange(&mut connection)?;
        topology.delete_queues(&mut connection)?;
        connection.close()
    });
    match (cleaned, result) {
        (Ok(()), result) => result,
        (Err(cause), Ok(_)) | (Err(_), Err(cause)) => {
            Err(Error::NotCleanedUp { prefix: topology.exchange, cause: Box::new(cause) })
        }
    }
}

impl Plan<'_> {
    fn connect(&self) -> Result<Connection> {
        Connection::open(&self.broker, self.timeout)
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    fn grow(&self, topology: &Topology, idle_load: &mut IdleLoad<'_>) -> Result<Growth> {
        let mut connection = self.connect()?;
        topology.declare(&mut connection).and_then(|()| connection.close())?;
        let load = self.load(Limit::Time(self.duration));
        let rate = || self.median_rate(|observer| traffic::run(&load, topology, observer));
        let empty = self.idle_memory()?;
        let mut level = |count| -> Result<_> {
            idle_load.grow_to(count)?;
            let anonymous_bytes = self.idle_memory()?;
            let messages_per_second = rate()?;
            idle_load.check()?;
            Ok(Level { count, messages_per_second, anonymous_bytes })
        };
        let mut tenth = level(self.count / 10)?;
        let whole = level(self.count)?;
        // The tenth is measured on both sides of the whole, in case the machine's speed drifts.
        idle_load.shrink_to(tenth.count)?;
        self.idle_memory()?;
        tenth.messages_per_second = tenth.messages_per_second.midpoint(rate()?);
        let grown = whole.anonymous_bytes.zip(empty).map(|(now, then)| now.saturating_sub(then));
        Ok(Growth { tenth, whole, bytes_each: grown.map(|bytes| bytes / whole.count) })
    }

    fn backlog(&self, count: u64) -> Result<Level> {
        let load = self.load(Limit::Messages(count));
        let rounds = || self.median_rate(|observer| load::run(&load, observer));
        let (rate, anonymous_bytes) = match self.pid {
            Some(pid) => {
                Process(pid).watch_memory(rounds).map(|(rate, of)| (rate, Some(of.peak)))?
            }
            None => (rounds(), None),
        };
        Ok(Level { count, messages_per_second: rate?, anonymous_bytes })
    }

    fn load(&self, limit: Limit) -> load::Plan {
        load::Plan {
            workload: self.dimension.workload(),
            broker: self.broker.clone(),
            consumer_broker: None,
            pids: Vec::new(),
            limit,
            stage: Stage::Whole,
            timeout: self.timeout,
        }
    }

    fn median_rate(&self, run: impl Fn(load::Observer<'_>) -> Result<Outcome>) -> Result<f64> {
        let round = |round: u32| {
            let outcome = run(&mut |_| {
                (self.progress)("measuring", round.into(), self.rounds.into());
                if self.is_interrupted() {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            });
            outcome.map(|outcome| outcome.rate())
        };
        let rates = (0..self.rounds).map(round).collect::<Result<Vec<_>>>()?;
        Ok(median(rates).unwrap_or_default())
    }

    fn idle_memory(&self) -> Result<Option<u64>> {
        let read = |process: Process| {
            std::thread::sleep(QUIET);
            process.await_idle(self.timeout)?;
            process.anonymous_bytes()
        };
        self.pid.map(Process).map(read).transpose()
    }
}
