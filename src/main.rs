//! The `lebre` command.

mod serve;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An AMQP 0-9-1 message broker that replaces RabbitMQ.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run the broker until SIGTERM or Ctrl-C.
    Serve(serve::Options),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Serve(options) => serve::run(&options),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("lebre: {error:#}");
            ExitCode::FAILURE
        }
    }
}
