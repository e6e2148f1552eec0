//! `lebre ctl`, run from a shell. Each test has a registry of its own, so it finds no other broker.

mod backup;
mod discovery;
mod messages;
mod remote;
mod transcripts;
mod verbs;

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use lebre_conformance::{Lebre, Run};
use serde_json::Value;
use tempfile::TempDir;

use crate::BINARY;

/// A working folder, with `lebre` and `rabbitmqctl` on the path.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let machine = Self(TempDir::new().unwrap());
        fs::create_dir(machine.path("bin")).unwrap();
        for name in ["bin/lebre", "bin/rabbitmqctl"] {
            symlink(BINARY, machine.path(name)).unwrap();
        }
        machine
    }

    fn with_broker() -> (Self, Lebre) {
        let machine = Self::new();
        let lebre = machine.start("data", "");
        (machine, lebre)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn start(&self, data_dir: &str, configuration: &str) -> Lebre {
        fs::write(self.path("lebre.conf"), configuration).unwrap();
        let mut command = Lebre::command(BINARY);
        command.args(["--config", "lebre.conf", "--data-dir", data_dir]);
        Lebre::spawn(self.enter(&mut command))
    }

    fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .current_dir(self.0.path())
            .env("PATH", format!("{}:{}", self.path("bin").display(), env::var("PATH").unwrap()))
            .env("LEBRE_RUNTIME_DIR", self.path("run"))
            .env_remove("LEBRE_URL")
            .env_remove("LEBRE_PASSWORD")
    }

    fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("sh");
        self.enter(&mut command).args(["-c", line]);
        command
    }

    fn run(&self, line: &str) -> Run {
        Run::of(&mut self.shell(line))
    }

    /// The output of a command that must succeed.
    #[track_caller]
    fn ok(&self, line: &str) -> String {
        let run = self.run(line);
        assert_eq!(run.code, 0, "{line}: {run:?}");
        run.stdout
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --formatter json"))).unwrap()
    }

    #[track_caller]
    fn fails(&self, line: &str, code: i32, reason: &str) -> Run {
        let run = self.run(line);
        assert!(run.code == code && run.stderr.contains(reason), "{line}: {run:?}");
        run
    }
}
