//! `lebre replicate`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use lebre_client_common::Broker;
use lebre_client_common::cli::{BrokerOption, exit_code, parse_time, stop_signal};
use lebre_client_common::terminal::say;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{Cursor, CursorError, Endpoint, Gateway, Position, PositionSource, RequestId};

/// The exit code after which a process supervisor should not restart the cursor.
const NEEDS_AN_OPERATOR: u8 = 3;

/// Make an unmodified Redis or HTTP server fault-tolerant, through a stream.
#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    broker: BrokerOption,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Take clients' requests into a service's log, and give them the first reply.
    Gateway {
        #[command(flatten)]
        target: Target,
        /// How long a client waits for a reply. By default 3s for Redis, and 30s for HTTP.
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        timeout: Option<Duration>,
    },
    /// Feed a service's log to one replica.
    Cursor {
        #[command(flatten)]
        replica: Replica,
        /// A request that no replica can do. Give every cursor the same, from then on.
        #[arg(long, value_name = "OFFSET.INDEX")]
        skip: Vec<RequestId>,
        /// For HTTP: a server that starts empty. The cursor runs it, and rebuilds it from the log.
        #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["position_path", "position_file"])]
        command: Vec<OsString>,
    },
    /// Say that a replica has the data with which its service begins.
    Seed(Replica),
    /// Print a replica's position in the log.
    Position {
        #[command(flatten)]
        replica: Replica,
        /// Set that of a position file instead. A wrong one makes the replica wrong.
        #[arg(long, value_name = "POSITION")]
        set: Option<Position>,
    },
}

#[derive(Args)]
struct Target {
    /// The name that its gateways and cursors share.
    service: String,
    /// Where the gateway or the replica listens. `$LEBRE_REDIS_PASSWORD` can stand for the password.
    #[arg(value_name = "redis://[:PASSWORD@]HOST:PORT | http://HOST:PORT")]
    url: String,
}

#[derive(Args)]
struct Replica {
    #[command(flatten)]
    target: Target,
    /// For HTTP: where the server reports its position.
    #[arg(long, value_name = "/PATH", conflicts_with = "position_file")]
    position_path: Option<String>,
    /// For HTTP: where to keep the position of a server that never loses what it has answered.
    #[arg(long, value_name = "FILE")]
    position_file: Option<PathBuf>,
}

impl Target {
    fn endpoint(&self) -> Result<Endpoint> {
        let password =
            std::env::var("LEBRE_REDIS_PASSWORD").ok().filter(|password| !password.is_empty());
        Ok(self.url.parse::<Endpoint>()?.or_password(password))
    }
}

impl Replica {
    fn cursor(self, broker: Broker, command: Vec<OsString>) -> Result<Cursor> {
        let source = self
            .position_path
            .map(PositionSource::Path)
            .or(self.position_file.map(PositionSource::File));
        let source = source.or((!command.is_empty()).then_some(PositionSource::Command(command)));
        Ok(Cursor::new(broker, &self.target.service, self.target.endpoint()?, source)?)
    }
}

// The runtime has one thread, which gathers larger batches and has no other thread to wake.
#[tokio::main(flavor = "current_thread")]
pub async fn run(options: Options, start_logging: fn() -> Result<()>) -> ExitCode {
    let outcome = perform(options, start_logging).await;
    let is_unsafe = outcome
        .as_ref()
        .is_err_and(|error| matches!(error.downcast_ref(), Some(CursorError::Unsafe(_))));
    let code = exit_code(outcome.map(|()| ExitCode::SUCCESS));
    if is_unsafe { NEEDS_AN_OPERATOR.into() } else { code }
}

async fn perform(
    Options { broker, verb }: Options,
    start_logging: fn() -> Result<()>,
) -> Result<()> {
    let broker = broker.resolve()?;
    start_logging()?;
    match verb {
        Verb::Gateway { target, timeout } => {
            // Each client takes a file descriptor.
            let maximum = getrlimit(Resource::Nofile).maximum;
            let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
            let gateway =
                Gateway::bind(broker, &target.service, target.endpoint()?, timeout).await?;
            let ready = || drop(say(format_args!("listening on {}", gateway.endpoint())));
            let stop = stop_signal()?;
            gateway.run(stop, ready).await?;
        }
        Verb::Cursor { replica, skip, command } => {
            let mut cursor = replica.cursor(broker, command)?;
            cursor.skip(skip);
            cursor.run(stop_signal()?, || drop(say("ready"))).await?;
        }
        Verb::Seed(replica) => {
            let mut cursor = replica.cursor(broker, Vec::new())?;
            cursor.seed().await?;
            say(cursor.position().await?)?;
        }
        Verb::Position { replica, set } => {
            let mut cursor = replica.cursor(broker, Vec::new())?;
            if let Some(position) = set {
                cursor.set_position(position)?;
            }
            say(cursor.position().await?)?;
        }
    }
    Ok(())
}
