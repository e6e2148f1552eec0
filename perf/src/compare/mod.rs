//! Measures brokers on the study's grid, one at a time, in interleaved rounds.

mod broker_run;
mod driver;
mod grid;
mod hardware;
mod peers;
mod rounds;
mod samples;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};

pub use self::grid::{BODY_BYTES, CLIENTS, Cell, Profile, Series, Task};
pub use self::hardware::Hardware;
pub use self::peers::{Contender, Origin, Product};
pub use self::rounds::run;
pub use self::samples::{
    Entry, FORMAT, Figures, Identity, Outcome, Percentiles, Presence, Record, Sample, Settings,
    folder_of,
};

use crate::Error;

pub struct Plan<'a> {
    pub contenders: Vec<Contender>,
    pub settings: Settings,
    pub rounds: u32,
    /// Where the samples go. If it exists, only what it lacks is measured.
    pub file: PathBuf,
    /// Where started brokers keep their data for a while.
    pub data_dir: PathBuf,
    pub lebre_binary: PathBuf,
    pub timeout: Duration,
    pub interrupted: &'a AtomicBool,
}

pub enum Event<'a> {
    /// A broker's turn begins.
    Turn(&'a str),
    /// What is under way.
    Doing(&'a str),
    /// This many more cells need no further work.
    Done(u64),
    /// Something that the user should still see afterwards.
    Notice(&'a str),
}

impl Plan<'_> {
    pub fn cells(&self) -> u64 {
        (Cell::all().count() * self.contenders.len()) as u64 * u64::from(self.rounds)
    }

    /// Ctrl-C reaches a started broker too, so a failure after it means nothing.
    fn check_interrupt(&self) -> Result<(), Error> {
        if self.interrupted.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn open_record(&self) -> Result<Record> {
        let hardware = Hardware::survey(&self.data_dir)?;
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
