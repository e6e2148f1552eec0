//! The `lebre-perf` command line.

mod command;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

/// Measures any AMQP 0-9-1 broker.
#[derive(Parser)]
#[command(name = "lebre-perf", version)]
enum Command {
    /// Runs named workloads, and checks every message for loss, duplication, order and damage
    Load(command::load::Arguments),
    /// Measures what each queue feature costs while a deep backlog waits, and checks the outcome
    Deep(command::deep::Arguments),
}

fn main() -> ExitCode {
    let result = match Command::try_parse().unwrap_or_else(|error| exit_with_usage(error)) {
        Command::Load(arguments) => command::load::run(&arguments),
        Command::Deep(arguments) => command::deep::run(&arguments),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("lebre-perf: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// clap quotes a misplaced argument, which may be a URL with a password. So the complaint that is
/// shown comes from parsing again without them.
fn exit_with_usage(error: clap::Error) -> ! {
    let without_password = |argument: OsString| {
        let text = argument.to_string_lossy();
        match (text.split_once(':'), text.rsplit_once('@')) {
            (Some((start, _)), Some((_, host))) => format!("{start}:***@{host}").into(),
            _ => argument,
        }
    };
    let redacted = Command::try_parse_from(std::env::args_os().map(without_password));
    redacted.err().unwrap_or(error).exit()
}
