//! A broker that is started from a configuration file.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use lebre_conformance::Lebre;
use lebre_conformance::raw::Raw;
use lebre_conformance::raw::method::{self, start_ok};
use tempfile::TempDir;

use crate::BINARY;

/// A broker's working folder, with its `rabbitmq.conf`, its other files and its data. Flags keep
/// the plain listeners on free loopback ports.
pub struct WorkDir(TempDir);

impl WorkDir {
    pub fn new(configuration: &str) -> Self {
        let work_dir = Self(TempDir::new().unwrap());
        work_dir.configure(configuration);
        work_dir
    }

    pub fn configure(&self, configuration: &str) {
        self.write("rabbitmq.conf", configuration);
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn command(&self) -> Command {
        let mut command = Lebre::command(BINARY);
        command.current_dir(self.0.path()).args(["--config", "rabbitmq.conf"]);
        command
    }

    pub fn start(&self) -> Lebre {
        Lebre::spawn(&mut self.command())
    }

    #[track_caller]
    pub fn refusal(&self) -> String {
        Lebre::refusal(&mut self.command())
    }
}

/// The connection, ready to be tuned, if the broker lets it in.
pub fn log_in(address: &str, mechanism: &str, response: &str) -> Option<Raw> {
    let mut raw = Raw::connect(address);
    raw.greet();
    raw.send(start_ok(mechanism, response.as_bytes(), &[]));
    (raw.try_receive()?.id == method::CONNECTION_TUNE).then_some(raw)
}

pub fn accepts(lebre: &Lebre, user: &str, password: &str) -> bool {
    log_in(lebre.amqp_address(), "PLAIN", &format!("\0{user}\0{password}")).is_some()
}
