//! Reads a local broker's CPU time and memory from `/proc`.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, io, thread};

use super::Memory;
use crate::error::{Error, Result};

/// Linux reports CPU time in hundredths of a second, whatever its timer runs at.
const TICK: Duration = Duration::from_millis(10);
const SAMPLE_PERIOD: Duration = Duration::from_millis(20);
const IDLE_PERIOD: Duration = Duration::from_millis(100);
const MAX_IDLE_CHECKS: u32 = 50;

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    pub fn cpu_time(self) -> Result<Duration> {
        self.read("stat", |stat| {
            // The command's name may hold spaces. User and system time are fields 14 and 15.
            let mut times = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
            let mut next = || Some(TICK * times.next()?.parse::<u32>().ok()?);
            Some(next()? + next()?)
        })
    }

    /// Keeps the deletion of one backlog from being charged to the next.
    pub fn await_idle(self) -> Result<()> {
        for _ in 0..MAX_IDLE_CHECKS {
            let before = self.cpu_time()?;
            thread::sleep(IDLE_PERIOD);
            if self.cpu_time()? <= before + TICK {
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
                while done.recv_timeout(SAMPLE_PERIOD) == Err(RecvTimeoutError::Timeout) {
                    // If the broker has died, the work fails and says more.
                    peak = peak.max(self.anonymous_bytes().unwrap_or(0));
                }
                peak
            });
            let result = work();
            drop(working);
            (result, Memory { before, peak: sampler.join().expect("sampling does not panic") })
        }))
    }

    fn anonymous_bytes(self) -> Result<u64> {
        self.read("status", |status| {
            let kibibytes = status.split_once("RssAnon:")?.1.split_whitespace().next()?;
            Some(kibibytes.parse::<u64>().ok()? * 1024)
        })
    }

    fn read<T>(self, file: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let Self(pid) = self;
        fs::read_to_string(format!("/proc/{pid}/{file}"))
            .and_then(|text| parse(&text).ok_or_else(|| io::Error::other("a figure is missing")))
            .map_err(|cause| Error::Process { pid, cause })
    }
}
