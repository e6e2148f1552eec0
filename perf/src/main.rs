//! The `lebre-perf` command line.

mod command;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

/// Measures, compares and models AMQP brokers.
#[derive(Parser)]
#[command(name = "lebre-perf", version)]
enum Command {
    /// Runs named workloads, and checks every message for loss, duplication, order and damage
    Load(command::load::Arguments),
    /// Measures what each queue feature costs while a deep backlog waits, and checks the outcome
    Deep(command::deep::Arguments),
    /// Measures a workload and the broker's memory while connections, queues, bindings or a backlog grow tenfold
    Scale(command::scale::Arguments),
    /// Measures lebre, RabbitMQ, Qpid, ActiveMQ and LavinMQ on one grid, and keeps the samples
    Compare(command::compare::Arguments),
    /// Ranks the brokers of a comparison by AHP, and writes a report
    Score(command::score::Arguments),
    /// Predicts what a queue's length, discipline, longest wait and consumers do to its requests
    Model(command::model::Arguments),
}

fn main() -> ExitCode {
    let result = match Command::try_parse().unwrap_or_else(|error| exit_with_usage(error)) {
        Command::Load(arguments) => command::load::run(&arguments),
        Command::Deep(arguments) => command::deep::run(&arguments),
        Command::Scale(arguments) => command::scale::run(&arguments),
        Command::Compare(arguments) => command::compare::run(&arguments),
        Command::Score(arguments) => command::score::run(&arguments),
        Command::Model(arguments) => command::model::run(&arguments),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("lebre-perf: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// clap quotes a misplaced argument, which may be a URL with a password. So the error that is shown
/// comes from parsing again without the passwords.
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
