//! Reads a local broker's CPU time and memory.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use nix::time::ClockId;
use nix::unistd::Pid;

use crate::error::{Error, Result};

const SAMPLE_PERIOD: Duration = Duration::from_millis(20);
const IDLE_PERIOD: Duration = Duration::from_millis(40);

#[derive(Clone, Copy)]
pub struct Process(pub u32);

/// The broker's anonymous resident memory, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// The memory before the work. An allocator may still hold what an earlier trial used.
    pub before: u64,
    pub peak: u64,
}

impl Process {
    /// The CPU time of all the process's threads. `/proc` is not used, because it counts in
    /// hundredths of a second, which a short run may not last.
    pub fn cpu_time(self) -> Result<Duration> {
        let Self(pid) = self;
        ClockId::pid_cpu_clock_id(Pid::from_raw(pid.cast_signed()))
            .and_then(ClockId::now)
            .map(Duration::from)
            .map_err(|cause| Error::Process { pid, cause: cause.into() })
    }

    /// Waits until the process is idle, so that the clearing up after one trial is not charged to
    /// the next.
    pub fn await_idle(self, timeout: Duration) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < timeout {
            let before = self.cpu_time()?;
            thread::sleep(IDLE_PERIOD);
            if self.cpu_time()? <= before + IDLE_PERIOD / 10 {
                break;
            }
        }
        Ok(())
    }

    pub fn watch_memory<T>(self, work: impl FnOnce() -> T) -> Result<(T, Memory)> {
        let before = self.anonymous_bytes()?;
        let (working, done) = mpsc::channel::<()>();
        Ok(thread::scope(|scope| {
            let sampler = scope.spawn(move || {
                let mut peak = before;
                let mut is_working = true;
                while is_working {
                    is_working = done.recv_timeout(SAMPLE_PERIOD) == Err(RecvTimeoutError::Timeout);
                    // If the broker has died, the work fails with a better message.
                    peak = peak.max(self.anonymous_bytes().unwrap_or(0));
                }
                peak
            });
            let result = work();
            drop(working);
            (result, Memory { before, peak: sampler.join().expect("sampling does not panic") })
        }))
    }

    pub fn anonymous_bytes(self) -> Result<u64> {
        let Self(pid) = self;
        let parse = |status: &str| {
            let kibibytes = status.split_once("RssAnon:")?.1.split_whitespace().next()?;
            Some(kibibytes.parse::<u64>().ok()? * 1024)
        };
        fs::read_to_string(format!("/proc/{pid}/status"))
            .and_then(|text| parse(&text).ok_or_else(|| io::Error::other("it has ended")))
            .map_err(|cause| Error::Process { pid, cause })
    }
}
