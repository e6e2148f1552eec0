//! The node as a whole, and this program.

use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use lebre_engine::{RABBITMQ_VERSION, VERSION};
use serde_json::json;

use super::status;
use crate::client::DEFAULT_TIMEOUT;
use crate::context::Context;
use crate::failure::{Code, Outcome};
use crate::output;
use crate::request::get;

const IN_SERVICE: &str = "health/checks/is-in-service";
const STARTUP_TIMEOUT: Duration = Duration::from_mins(5);
const STARTUP_POLL: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Show the node's version, resources, alarms and listeners.
    Status,
    /// Show the cluster's name, nodes, alarms and listeners.
    ClusterStatus,
    /// Check that the broker answers.
    Ping,
    /// Wait until the broker serves clients, for 300 seconds unless -t says otherwise.
    AwaitStartup,
    /// Print the release of RabbitMQ that this program stands in for.
    Version,
    /// Print a script that completes commands in a shell.
    Completions { shell: clap_complete::Shell },
}

impl Verb {
    pub fn run(&self, context: &Context, program: fn() -> clap::Command) -> Outcome {
        match self {
            Self::Status => status::of_node(context),
            Self::ClusterStatus => status::of_cluster(context),
            Self::Ping => {
                let timeout = context.target.timeout.unwrap_or(DEFAULT_TIMEOUT).as_millis();
                context.announce(format_args!(
                    "Will ping {}. Timeout: {timeout} ms.",
                    context.node()?
                ));
                match context.send(get("whoami", &[])) {
                    Err(failure) if !failure.is_out_of_service() => Err(failure),
                    _ => context.output.message("Ping succeeded"),
                }
            }
            Self::AwaitStartup => await_startup(context),
            Self::Version if context.output.is_json() => {
                let value = json!({ "version": RABBITMQ_VERSION, "lebre_version": VERSION });
                output::json(&json!({ "result": "ok", "value": value }))
            }
            Self::Version => output::line(RABBITMQ_VERSION),
            Self::Completions { shell } => {
                let mut command = program();
                let name = command.get_name().to_owned();
                let mut script = Vec::new();
                clap_complete::generate(*shell, &mut command, name, &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
        }
    }
}

fn await_startup(context: &Context) -> Outcome {
    let began = Instant::now();
    let timeout = context.target.timeout.unwrap_or(STARTUP_TIMEOUT);
    loop {
        match context.send(get(IN_SERVICE, &[])) {
            Ok(_) => return context.done(),
            Err(failure) if failure.code != Code::Unavailable => return Err(failure),
            Err(failure) if began.elapsed() >= timeout => {
                return Err(
                    failure.and(format_args!("Gave up after {} seconds.", timeout.as_secs()))
                );
            }
            Err(_) => thread::sleep(STARTUP_POLL),
        }
    }
}
