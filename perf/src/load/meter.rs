//! Measures the time and the CPU that a part of a run takes.

use std::time::{Duration, Instant};

use super::Outcome;
use crate::error::Result;
use crate::process::Process;

pub struct Meter<'a> {
    pub started: Instant,
    pids: &'a [u32],
    broker_cpu: Duration,
    generator_cpu: Duration,
}

impl<'a> Meter<'a> {
    /// `pids` are the broker's processes, if they are known.
    pub fn start(pids: &'a [u32]) -> Result<Self> {
        let broker_cpu = cpu_time(pids)?;
        let generator_cpu = cpu_time(&[std::process::id()])?;
        Ok(Self { started: Instant::now(), pids, broker_cpu, generator_cpu })
    }

    /// Gives an outcome with its times, for work that ended at `finished`.
    pub fn stop(self, finished: Instant) -> Result<Outcome> {
        let now = Self::start(self.pids)?;
        let broker_cpu = now.broker_cpu.saturating_sub(self.broker_cpu);
        Ok(Outcome {
            elapsed: finished - self.started,
            broker_cpu: (!self.pids.is_empty()).then_some(broker_cpu),
            generator_cpu: Some(now.generator_cpu.saturating_sub(self.generator_cpu)),
            ..Outcome::default()
        })
    }
}

fn cpu_time(pids: &[u32]) -> Result<Duration> {
    pids.iter().map(|&pid| Process(pid).cpu_time()).sum()
}
