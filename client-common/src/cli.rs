//! What the commands that are AMQP clients share.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use crate::Broker;
use crate::terminal::note;

#[derive(Args)]
pub struct BrokerOption {
    /// The broker, or a cluster's nodes with commas between. By default `$LEBRE_AMQP_URL`, or this machine's.
    #[arg(long, global = true, value_name = "amqp[s]://USER:PASSWORD@HOST:PORT/VHOST")]
    broker: Option<String>,
}

impl BrokerOption {
    pub fn resolve(self) -> Result<Broker> {
        let url = self
            .broker
            .or_else(|| std::env::var("LEBRE_AMQP_URL").ok().filter(|url| !url.is_empty()));
        Ok(url.as_deref().unwrap_or("amqp://127.0.0.1").parse()?)
    }
}

pub fn parse_time(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text)
        .ok()
        .filter(|time| *time <= Duration::from_hours(1))
        .ok_or("expected a time such as 500ms, of up to an hour")
}

/// Resolves at the first SIGTERM, SIGINT or SIGHUP after this call.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let [terminate, interrupt, hang_up] =
        [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
    let mut terminate = terminate?;
    let mut interrupt = interrupt?;
    let mut hang_up = hang_up?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hang_up.recv() => {}
        }
    })
}

/// Prints a command's error, and gives its exit code. A reader that closes the pipe early, as `head`
/// does, is no failure.
pub fn exit_code(outcome: Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        format!("lebre: {error:#}").lines().for_each(note);
        ExitCode::FAILURE
    })
}
