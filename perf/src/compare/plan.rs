//! How a comparison is run, whichever brokers it compares.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};

use super::{Cell, FORMAT, Hardware, Record, Settings};
use crate::Error;

pub struct Plan<'a> {
    pub settings: Settings,
    pub rounds: u32,
    /// Where the samples go. If it exists, only what it lacks is measured.
    pub file: PathBuf,
    /// Where started brokers keep their data for a while.
    pub data_dir: PathBuf,
    pub lebre_binary: PathBuf,
    pub lavinmq_binary: Option<PathBuf>,
    pub timeout: Duration,
    pub interrupted: &'a AtomicBool,
}

impl Plan<'_> {
    /// How many cells this many brokers run, over all rounds.
    pub fn cells(&self, brokers: usize) -> u64 {
        (Cell::all().count() * brokers) as u64 * u64::from(self.rounds)
    }

    /// Ctrl-C reaches a started broker too, so a failure after it means nothing.
    pub(super) fn check_interrupt(&self) -> Result<(), Error> {
        if self.interrupted.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub(super) fn open_record(&self) -> Result<Record> {
        let hardware = Hardware::measure(&self.data_dir)?;
        if !self.file.exists() {
            return Ok(Record {
                format: FORMAT,
                started_unix_seconds: SystemTime::UNIX_EPOCH.elapsed()?.as_secs(),
                settings: self.settings,
                hardware,
                brokers: Vec::new(),
                samples: Vec::new(),
            });
        }
        let record = Record::read(&self.file)?;
        let file = self.file.display();
        let Settings { profile, messages, seconds, in_flight, warm_up_seconds } = record.settings;
        ensure!(
            record.settings == self.settings,
            "{file} was begun with --profile {} --messages {messages} --seconds {seconds} \
             --in-flight {in_flight} --warm-up {warm_up_seconds}: give those, or another file",
            profile.name()
        );
        ensure!(
            record.hardware.is_like(&hardware),
            "{file} was begun on another machine: give another file"
        );
        Ok(record)
    }
}
