//! The `lebre` command.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use lebre::{check, config, logging, serve};
use lebre_ctl as ctl;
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
    // The umask is left alone for these two, because the programs that they run would inherit it.
    if !matches!(command, Ok(Command::Flow(_) | Command::Replicate(_))) {
        keep_files_private();
    }
    let result = match command {
        Err(error) => return ctl::explain(&error),
        Ok(Command::Ctl(options)) => return ctl::run(*options, Command::command),
        Ok(Command::Cluster(options)) => return ctl::cluster::run(*options),
        Ok(Command::Flow(options)) => return flow::run(*options, log_to_stderr),
        Ok(Command::Replicate(options)) => return replicate::run(*options, log_to_stderr),
        Ok(Command::Check(options)) => check::run(&options),
        Ok(Command::Serve(flags)) => serve::run(&flags),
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

/// Tightens the umask, so that the files in a data folder are private even if the folder is open to
/// all.
fn keep_files_private() {
    use rustix::fs::Mode;
    use rustix::process::umask;
    umask(umask(Mode::RWXO) | Mode::RWXO | Mode::WGRP);
}
