//! The `lebre` command.

mod check;
mod config;
mod ctl;
mod definitions;
mod engine;
mod listener;
mod logging;
mod monitor;
mod serve;
mod tls;

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{self, ExitCode};

use clap::Parser;
use lebre_broker::StoreError;
use lebre_replicate::cli as replicate;
use lebre_workflow::cli as flow;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An AMQP 0-9-1 message broker that replaces RabbitMQ.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run the broker until SIGTERM or Ctrl-C.
    Serve(Box<config::Flags>),
    Check(check::Options),
    Ctl(Box<ctl::Options>),
    Cluster(Box<ctl::cluster::Options>),
    Flow(Box<flow::Options>),
    Replicate(Box<replicate::Options>),
}

fn main() -> ExitCode {
    let command = if ctl::is_aliased() {
        Parser::try_parse().map(Command::Ctl)
    } else {
        Command::try_parse()
    };
    // A peer's or a cursor's commands would inherit it.
    if !matches!(command, Ok(Command::Flow(_) | Command::Replicate(_))) {
        keep_files_private();
    }
    let result = match command {
        Err(error) => return ctl::explain(&error),
        Ok(Command::Ctl(options)) => return ctl::run(*options),
        Ok(Command::Cluster(options)) => return ctl::cluster::run(*options),
        Ok(Command::Flow(options)) => return flow::run(*options, log_to_stderr),
        Ok(Command::Replicate(options)) => return replicate::run(*options, log_to_stderr),
        Ok(Command::Check(options)) => {
            monitor::raise_file_limit();
            check::run(&options)
        }
        Ok(Command::Serve(flags)) => serve::run(&flags).or_else(restart_to_rebuild),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("lebre: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn log_to_stderr() -> anyhow::Result<()> {
    logging::start(&logging::Settings::plain_stderr())
}

/// A data folder is set aside only as it is opened, so a node that finds its own to be out of date
/// starts again, under the same process id. Any other error is passed on.
fn restart_to_rebuild(error: anyhow::Error) -> anyhow::Result<()> {
    if !matches!(error.downcast_ref(), Some(lebre_cluster::Error::Store(StoreError::Reverted(_)))) {
        return Err(error);
    }
    let restart = |program| process::Command::new(program).args(env::args_os().skip(1)).exec();
    let cause = env::current_exe().map_or_else(|cause| cause, restart);
    anyhow::bail!(
        "{error}. Start lebre again to have it rebuilt, since it could not itself: {cause}"
    )
}

/// A data folder that someone else has made may be open to all. What goes into it is not.
fn keep_files_private() {
    use rustix::fs::Mode;
    use rustix::process::umask;
    umask(umask(Mode::RWXO) | Mode::RWXO | Mode::WGRP);
}
