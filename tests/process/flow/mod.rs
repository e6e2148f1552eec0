//! `lebre flow`, with peers as processes.

mod booking;
mod commands;
mod crew;
mod endpoint;
mod fire;
mod mishaps;
mod people;
mod providers;
mod site;
mod storm;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::BINARY;

/// It is killed on drop.
struct Peer(Child);

impl Peer {
    /// Returns once it can be found.
    fn start(folder: &Path, broker: &str, name: &str, services: &str) -> Self {
        let file = folder.join(format!("{name}.toml"));
        fs::write(&file, format!("name = '{name}'\n{services}")).unwrap();
        Self::ready(Command::new(BINARY).args(["flow", "peer"]).arg(file), broker)
    }

    fn ready(command: &mut Command, broker: &str) -> Self {
        command.env("LEBRE_AMQP_URL", broker);
        let mut peer = Self(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let first = BufReader::new(peer.0.stdout.take().unwrap()).lines().next();
        assert_eq!(first.unwrap().unwrap(), "ready");
        peer
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}
