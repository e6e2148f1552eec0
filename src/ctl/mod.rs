//! `lebre ctl`: rabbitmqctl's verbs and lebre's own, as a client of the HTTP API.
//!
//! ```text
//! verb → session → client → the local socket, or a URL
//!           └→ console
//! ```

mod client;
pub mod cluster;
mod console;
mod failure;
mod files;
mod local;
mod progress;
mod remote;
mod request;
mod session;
mod table;
mod terms;
mod verbs;

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use self::console::Console;
use self::failure::{Code, Outcome};
pub use self::local::listen;
use self::session::Session;
use self::verbs::Verb;

const ALIAS: &str = "rabbitmqctl";
const EVERY_VERB: &str = "Options of every command";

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
    console: Console,
    #[command(flatten, next_help_heading = "Choosing the broker")]
    target: Target,
}

#[derive(clap::Args)]
struct Target {
    /// The broker on this machine that has this node name.
    #[arg(short, long, global = true)]
    node: Option<String>,
    /// The broker on this machine that uses this data folder.
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    remote: remote::Options,
    /// How long to wait for an answer, or `infinity`. By default 60 for what only reads.
    #[arg(short, long, global = true, value_name = "SECONDS", value_parser = parse_timeout)]
    #[arg(allow_negative_numbers = true)]
    timeout: Option<Duration>,
    /// Erlang's option, which changes nothing here.
    #[arg(short, long, global = true, hide = true)]
    longnames: bool,
    /// Erlang's option, which changes nothing here.
    #[arg(long, global = true, hide = true)]
    erlang_cookie: Option<String>,
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    match text {
        "infinity" | "-1" => Ok(Duration::MAX),
        _ => text.parse().map(Duration::from_secs).map_err(|_| "give whole seconds, or infinity"),
    }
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

pub fn run(options: Options) -> ExitCode {
    let session = Session::new(options.vhost, options.console, options.target);
    conclude(&session, options.verb.run(&session))
}

fn conclude(session: &Session, outcome: Outcome) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            session.console.report(&failure);
            failure.code.into()
        }
    }
}
