//! One broker, and a peer whose services are programs.

use std::fs;
use std::process::Command;

use lebre_conformance::{Lebre, Process, Run, wait_until};
use tempfile::TempDir;

use super::start_peer;
use crate::{BINARY, start};

/// The setting of a service that runs this shell script.
pub fn script(text: &str) -> String {
    format!("command = ['sh', '-c', '''{text}''']")
}

pub struct Fixture {
    pub peer: Process,
    pub lebre: Lebre,
    pub folder: TempDir,
}

impl Fixture {
    /// Starts a broker and one peer, which has the service `t` with these settings.
    pub fn offering(service: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let lebre = start(&folder.path().join("data"));
        let url = format!("amqp://guest:guest@{}/", lebre.amqp_address());
        Self {
            peer: start_peer(folder.path(), &url, "ana", &format!("[services.t]\n{service}")),
            lebre,
            folder,
        }
    }

    pub fn script(text: &str) -> Self {
        Self::offering(&script(text))
    }

    pub fn flow(&self, arguments: &[&str]) -> Run {
        let mut command = Command::new(BINARY);
        command.args(["flow", "--broker", &format!("amqp://{}", self.lebre.amqp_address())]);
        Run::of(command.args(arguments).current_dir(self.folder.path()))
    }

    /// Runs a process whose one task has these settings.
    pub fn run(&self, settings: &str, options: &[&str]) -> Run {
        fs::write(
            self.folder.path().join("p.toml"),
            format!("name = 'p'\nstart = 't'\n[tasks.t]\nbackoff = '1ms'\n{settings}"),
        )
        .unwrap();
        self.flow(&[&["run", "p.toml"], options].concat())
    }

    pub fn noted(&self, name: &str) -> String {
        let read = || fs::read_to_string(self.folder.path().join(name)).unwrap_or_default();
        wait_until("the script has written", || read().ends_with('\n'));
        read().trim().into()
    }

    pub fn another_peer(&self, name: &str, services: &str) -> Process {
        let url = format!("amqp://{}", self.lebre.amqp_address());
        start_peer(self.folder.path(), &url, name, services)
    }

    pub fn touch(&self, name: &str) {
        fs::write(self.folder.path().join(name), "").unwrap();
    }
}
