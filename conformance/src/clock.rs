//! The clock of one broker's machine, through the library in `preload/`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::preload::preload;

/// A clock that starts right, on a machine that no other clock shares.
pub struct FakeClock(PathBuf);

impl FakeClock {
    /// Keeps its files in `folder`, which it makes.
    pub fn new(folder: &Path) -> Self {
        fs::create_dir_all(folder).expect("the clock's folder is made");
        let clock = Self(folder.to_owned());
        clock.set(0);
        clock.reboot();
        clock
    }

    pub fn install<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        preload(command, "jumping_clock")
            .env("CLOCK_JUMP", self.0.join("jump"))
            .env("CLOCK_BOOT", self.0.join("boot"))
    }

    /// Makes the clock this many seconds fast, also under a running broker.
    pub fn set(&self, seconds: i64) {
        self.replace("jump", &seconds.to_string());
    }

    /// The broker that starts next finds that the machine has been started again.
    pub fn reboot(&self) {
        self.replace("boot", &format!("{:032x}\n", rand::random::<u128>()));
    }

    /// Replaces the file by a rename, so that a broker never reads it half written.
    fn replace(&self, name: &str, text: &str) {
        let draft = self.0.join("draft");
        let written = fs::write(&draft, text).and_then(|()| fs::rename(&draft, self.0.join(name)));
        written.expect("the clock's file is written");
    }
}
