//! Puts the events of all threads in one order, for the history's file and for the checker.

use std::fmt::Arguments;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::UNIX_EPOCH;

use crate::check::Checker;
use crate::history::Event;

pub struct Recorder {
    checker: Mutex<Checker>,
    file: Mutex<BufWriter<File>>,
}

/// Ignores poisoning, because a thread that panics fails the run by itself.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Recorder {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self {
            checker: Mutex::default(),
            file: Mutex::new(BufWriter::new(File::create(path)?)),
        })
    }

    pub fn record(&self, event: &Event) {
        let mut checker = self.checker();
        let known = checker.violations.len();
        checker.observe(event);
        self.note(format_args!("{event:?}"));
        for violation in &checker.violations[known..] {
            self.note(format_args!("VIOLATION {violation}"));
        }
    }

    /// Each line starts with the time of day in UTC, as in the nodes' logs.
    pub fn note(&self, text: Arguments) {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let seconds = now.as_secs();
        let micros = now.subsec_micros();
        let hour = seconds / 3600 % 24;
        let minute = seconds / 60 % 60;
        let second = seconds % 60;
        writeln!(locked(&self.file), "{hour:02}:{minute:02}:{second:02}.{micros:06} {text}")
            .expect("the history is written");
    }

    pub fn checker(&self) -> MutexGuard<'_, Checker> {
        locked(&self.checker)
    }
}
