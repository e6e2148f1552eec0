//! `lebre flow`, with peers as processes.

mod booking;
mod commands;
mod endpoint;
mod executors;
mod failures;
mod fixture;
mod forest_fire;
mod kills;
mod providers;
mod worklists;

use std::fs;
use std::path::Path;
use std::process::Command;

use lebre_conformance::Process;

use crate::BINARY;

/// Starts `lebre flow peer` with these services, and returns once other peers can find it.
fn start_peer(folder: &Path, broker: &str, name: &str, services: &str) -> Process {
    let file = folder.join(format!("{name}.toml"));
    fs::write(&file, format!("name = '{name}'\n{services}")).unwrap();
    spawn_peer(Command::new(BINARY).args(["flow", "peer"]).arg(file), broker)
}

/// Runs a peer's command, and waits until the peer says that it is ready.
fn spawn_peer(command: &mut Command, broker: &str) -> Process {
    let mut peer = Process::spawn(command.env("LEBRE_AMQP_URL", broker));
    assert_eq!(peer.first_line(), "ready");
    peer
}
