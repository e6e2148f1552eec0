//! Starts LavinMQ from a program that the user has.

use std::env;
use std::fs::File;
use std::path::{self, Path};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use nix::unistd::syncfs;

use crate::client::Connection;
use crate::load::ceiling::refuse_memory_disk;
use crate::running::{Running, cluster_port, http_port};

pub const NAME: &str = "lavinmq";

/// Returns once it accepts a login. Its data is in a temporary folder in `data_dir`.
pub fn serve(
    program: &Path,
    data_dir: &Path,
    timeout: Duration,
    interrupted: &AtomicBool,
) -> Result<Running> {
    refuse_memory_disk(data_dir)?;
    let mut running = start(program, data_dir)?;
    running.await_ready(interrupted, |broker| Connection::open(broker, timeout)?.close())?;
    NAME.clone_into(&mut running.broker.name);
    Ok(running)
}

/// LavinMQ syncs its whole file system, so it would otherwise pay for what other brokers left unwritten.
pub fn flush_disk(data_dir: &Path) -> Result<()> {
    Ok(syncfs(File::open(data_dir)?)?)
}

/// Sets only where it listens and keeps its files.
pub(crate) fn start(program: &Path, data_dir: &Path) -> Result<Running> {
    let program = path::absolute(program)?;
    Running::child(data_dir, |folder, port| {
        let mut command = Command::new(program);
        // The user's variables, or an installed LavinMQ's configuration, would replace the defaults.
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"LAVINMQ_") {
                command.env_remove(name);
            }
        }
        command.env("LAVINMQ_CONFIGURATION_DIRECTORY", folder);
        // The paths are relative, because a socket's may have only about 100 bytes.
        command.current_dir(folder).args(["--data-dir=data", "--control-unix-path=control.sock"]);
        command.args(["--bind=127.0.0.1", "--clustering-bind=127.0.0.1"]);
        command.arg(format!("--amqp-port={port}"));
        command.arg(format!("--http-port={}", http_port(port)));
        // It binds this port even when it is no cluster.
        command.arg(format!("--clustering-port={}", cluster_port(port)));
        // These listeners would take fixed ports, which another broker may have.
        command.args(["--mqtt-port=-1", "--metrics-http-port=-1"]);
        command
    })
}
