//! Faults of one process's disk, through the library in `preload/`.

mod power;
mod shadow;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

pub use self::power::PowerSupply;
use crate::preload::preload;

#[derive(Clone, Copy, Debug)]
pub enum DiskFault {
    /// Syncs do not return.
    Stalled,
    /// Syncs succeed and do nothing, as if the broker had none.
    Unsynced,
    FailingSyncs,
    FailingWrites,
    Full,
}

/// Turns one fault of a data folder's disk on and off, also under a running broker.
pub struct DiskSwitch(PathBuf, DiskFault);

impl DiskSwitch {
    pub fn of(data_dir: &Path, fault: DiskFault) -> Self {
        Self(data_dir.with_extension(format!("{fault:?}")), fault)
    }

    pub fn install<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        preload(command, "faulty_disk").env(format!("DISK_{:?}", self.1), &self.0)
    }

    pub fn is_on(&self) -> bool {
        self.0.exists()
    }

    pub fn set(&self, is_on: bool) -> io::Result<()> {
        match (self.is_on(), is_on) {
            (false, true) => fs::write(&self.0, ""),
            (true, false) => fs::remove_file(&self.0),
            _ => Ok(()),
        }
    }
}
