//! `lebre ctl`: rabbitmqctl's verbs and lebre's own, as a client of the HTTP API.
//!
//! ```text
//! verb → context → client → the local socket, or a URL
//!           └→ output
//! ```

mod client;
pub mod cluster;
mod context;
mod failure;
mod files;
mod local;
mod members;
mod output;
mod progress;
mod remote;
mod request;
mod table;
mod target;
mod terms;
mod verbs;

use std::env;
use std::path::Path;
use std::process::ExitCode;

use clap::CommandFactory;

use self::context::Context;
use self::failure::Code;
pub use self::local::listen;
use self::output::{EVERY_VERB, Output};
use self::target::Target;
use self::verbs::Verb;

const ALIAS: &str = "rabbitmqctl";

/// Administer a running broker, as rabbitmqctl does.
#[derive(clap::Parser)]
#[command(name = ALIAS, version, args_override_self = true)]
pub struct Options {
    #[command(subcommand)]
    verb: Verb,
    /// The virtual host to work in. By default /.
    #[arg(short = 'p', long, global = true, help_heading = EVERY_VERB)]
    vhost: Option<String>,
    #[command(flatten, next_help_heading = EVERY_VERB)]
    output: Output,
    #[command(flatten, next_help_heading = "Choosing the broker")]
    target: Target,
}

/// Whether the program was called through a link named `rabbitmqctl`.
pub fn is_aliased() -> bool {
    env::args_os().next().is_some_and(|program| Path::new(&program).ends_with(ALIAS))
}

/// Prints help or a usage error. Scripts know rabbitmqctl's code for the latter.
pub fn explain(error: &clap::Error) -> ExitCode {
    let is_ctl = is_aliased()
        || env::args_os().nth(1).is_some_and(|command| command == "ctl" || command == "cluster");
    if !is_ctl || !error.use_stderr() {
        error.exit();
    }
    let _ = error.print();
    Code::Usage.into()
}

/// Runs one verb. `program` describes the whole command line that `options` is part of, from which
/// the verb `completions` makes its script.
pub fn run(options: Options, program: fn() -> clap::Command) -> ExitCode {
    let context = Context::new(options.vhost, options.output, options.target);
    let program = if is_aliased() { Options::command } else { program };
    context.conclude(options.verb.run(&context, program))
}
