//! `lebre serve --config`. Flags keep the plain listeners on free loopback ports.

mod alarms;
mod authorities;
pub mod certificates;
mod defaults;
mod definitions;
mod logs;
mod overload;
mod samples;
mod tls;
mod tunnel;
mod upgrade;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use lebre_conformance::Lebre;
use lebre_conformance::raw::Raw;
use lebre_conformance::raw::method::{self, start_ok};
use tempfile::TempDir;

use crate::BINARY;

/// A broker's working folder, with its `rabbitmq.conf`, its other files and its data.
struct Site(TempDir);

impl Site {
    fn new(configuration: &str) -> Self {
        let site = Self(TempDir::new().unwrap());
        site.configure(configuration);
        site
    }

    fn configure(&self, configuration: &str) {
        self.write("rabbitmq.conf", configuration);
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn command(&self) -> Command {
        let mut command = Lebre::command(BINARY);
        command.current_dir(self.0.path()).args(["--config", "rabbitmq.conf"]);
        command
    }

    fn start(&self) -> Lebre {
        Lebre::spawn(&mut self.command())
    }

    #[track_caller]
    fn refusal(&self) -> String {
        crate::startup::refusal(&mut self.command())
    }
}

/// The addresses of the further listeners with this scheme.
pub fn other_addresses<'a>(lebre: &'a Lebre, scheme: &str) -> Vec<&'a str> {
    let (_, urls) = lebre.ready_line().split_once(", also on ").unwrap();
    let addresses = urls.split(" and ").filter_map(|url| url.strip_prefix(scheme));
    addresses.map(|address| address.trim_end_matches("/metrics")).collect()
}

/// The connection, ready to be tuned, if the broker lets it in.
fn log_in(address: &str, mechanism: &str, response: &str) -> Option<Raw> {
    let mut raw = Raw::connect(address);
    raw.greet();
    raw.send(start_ok(mechanism, response.as_bytes(), &[]));
    (raw.try_receive()?.id == method::CONNECTION_TUNE).then_some(raw)
}

fn accepts(lebre: &Lebre, user: &str, password: &str) -> bool {
    log_in(lebre.amqp_address(), "PLAIN", &format!("\0{user}\0{password}")).is_some()
}
