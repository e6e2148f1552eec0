//! Stalling the disk of one process.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// A process's syncs do not return while this is on.
pub struct StallSwitch(PathBuf);

impl StallSwitch {
    pub fn of(data_dir: &Path) -> Self {
        Self(data_dir.with_extension("stalled"))
    }

    pub fn wire<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let program = env::current_exe().expect("a program knows its own path");
        let mut places = program.ancestors().map(|it| it.join("examples/libstalling_disk.so"));
        let library = places.find(|it| it.is_file()).expect("`make debug` builds stalling_disk");
        command.env("LD_PRELOAD", library).env("STALL_WHILE", &self.0)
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
