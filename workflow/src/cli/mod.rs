//! `lebre flow`

mod show;
mod work;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::{Args, Subcommand, ValueEnum};
use lebre_client_common::cli::{BrokerOption, exit_code, parse_time, stop_signal};
use lebre_client_common::terminal::{note, say};
use serde_json::json;

use self::show::say_json;
use crate::{Broker, Client, Error, Instance, Outcome, Peer, Process, Rule, Start, Terms};

const FAILED: u8 = 2;
const CANCELLED: u8 = 3;

/// Check and run workflows, whose agents live on peers and need nothing but the broker.
#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    broker: BrokerOption,
    /// Print JSON.
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Find what is wrong with a process.
    Check(Source),
    /// Print a picture of a process, as SVG.
    Draw(Source),
    /// Offer the services of a file, and host agents. SIGTERM or Ctrl-C lets its calls finish, and a second one does not.
    Peer {
        /// Without one, it only hosts agents.
        file: Option<PathBuf>,
    },
    /// Find services by the words of their descriptions.
    Services { query: Vec<String> },
    /// Start an instance, and print its result.
    Run(Run),
    /// List the instances that run, and those that have ended lately.
    List,
    /// Say how an instance stands.
    Status { id: String },
    /// Print all that has happened in an instance, and each peer's share.
    History { id: String },
    /// Stop an instance, and undo its tasks that have a compensation.
    Cancel {
        id: String,
        #[arg(long, default_value = "by an operator")]
        reason: String,
        /// End it at once, and run no more compensations.
        #[arg(long)]
        force: bool,
    },
    /// Take and do the tasks of your roles.
    Work(work::Options),
}

#[derive(Args)]
struct Source {
    /// TOML, or a UML activity in .xmi, .uml or .xml.
    file: PathBuf,
    /// Which one, if a model has several.
    #[arg(long)]
    activity: Option<String>,
}

#[derive(Args)]
struct Run {
    #[command(flatten)]
    source: Source,
    /// An object, or - to read one from standard input.
    #[arg(long, value_name = "JSON", default_value = "{}")]
    input: String,
    /// If it has been used for this process and input, nothing starts, and that instance's result is printed.
    #[arg(long)]
    id: Option<String>,
    /// Print the id once the instance has started, and exit.
    #[arg(long, short)]
    detach: bool,
    /// Show no progress.
    #[arg(long, short)]
    quiet: bool,
    /// Let bidders hear the best cost, and go below it.
    #[arg(long)]
    open: bool,
    /// Who wins a task.
    #[arg(long, value_enum, default_value = "lowest-cost")]
    winner: Winner,
    /// How long the auction waits for a peer that does not bid.
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_time)]
    deadline: Duration,
}

#[derive(Clone, Copy, ValueEnum)]
enum Winner {
    LowestCost,
    LeastLoad,
}

/// Puts the file's name before each fault.
fn in_file<T>(file: &Path, result: Result<T, Error>) -> Result<T> {
    result.map_err(|error| match error {
        Error::Invalid(faults) => anyhow!(
            faults
                .iter()
                .map(|fault| format!("{}: {fault}", file.display()))
                .collect::<Vec<_>>()
                .join("\n")
        ),
        other => other.into(),
    })
}

impl Source {
    fn load(&self) -> Result<Process> {
        in_file(&self.file, Process::load(&self.file, self.activity.as_deref()))
    }

    fn load_checked(&self) -> Result<Process> {
        let process = self.load()?;
        in_file(&self.file, process.check()).map(|()| process)
    }
}

/// Only a peer logs, and it calls `start_logging` first.
#[tokio::main]
pub async fn run(options: Options, start_logging: fn() -> Result<()>) -> ExitCode {
    exit_code(perform(options, start_logging).await)
}

async fn perform(
    Options { broker, json, verb }: Options,
    start_logging: fn() -> Result<()>,
) -> Result<ExitCode> {
    let broker = broker.resolve()?;
    let client = Client::new(broker.clone());
    match verb {
        Verb::Check(source) if json => say_json(&source.load_checked()?)?,
        Verb::Check(source) => {
            let Process { name, nodes, edges, .. } = source.load_checked()?;
            say(format_args!("\"{name}\" is sound: {} nodes, {} edges", nodes.len(), edges.len()))?;
        }
        Verb::Draw(source) => {
            in_file(&source.file, source.load()?.draw())?.lines().try_for_each(say)?;
        }
        Verb::Peer { file } => serve(file.as_deref(), &broker, start_logging).await?,
        Verb::Services { query } => {
            show::services(&client.services(&query.join(" ")).await?, json)?;
        }
        Verb::Run(run) => return start(run, &client, json).await,
        Verb::List => show::list(&client.list().await?, json)?,
        Verb::Status { id } => {
            let instance = Instance::replay(client.history(&id).await?)?;
            show::status(&instance, &client.absent_inboxes(&instance).await?, json)?;
        }
        Verb::History { id } => show::history(&client.history(&id).await?, json)?,
        Verb::Cancel { id, reason, force } => {
            let instance = if force {
                client.abandon(&id, &reason).await
            } else {
                client.cancel(&id, &reason).await
            };
            show::cancellation(&instance?, json)?;
        }
        Verb::Work(options) => return work::perform(options, broker, json).await,
    }
    Ok(ExitCode::SUCCESS)
}

/// `-` stands for standard input.
fn read_json(what: &str, mut text: String) -> Result<serde_json::Value> {
    if text == "-" {
        text.clear();
        io::stdin()
            .take(1 << 24)
            .read_to_string(&mut text)
            .with_context(|| format!("cannot read {what}"))?;
    }
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{what} is not JSON"))
}

async fn serve(
    file: Option<&Path>,
    broker: &Broker,
    start_logging: fn() -> Result<()>,
) -> Result<()> {
    let peer = file.map_or_else(|| Ok(Peer::default()), |file| in_file(file, Peer::load(file)))?;
    start_logging()?;
    let stop = stop_signal()?;
    let first_stop = stop_signal()?;
    let second_stop = async {
        stop.await;
        stop_signal()?.await;
        io::Result::Ok(())
    };
    tokio::select! {
        outcome = peer.run_until(broker, || drop(say("ready")), first_stop) => outcome?,
        signalled = second_stop => signalled?,
    }
    Ok(())
}

async fn start(run: Run, client: &Client, json: bool) -> Result<ExitCode> {
    let process = run.source.load_checked()?;
    let input = read_json("the input", run.input)?;
    let rule = if let Winner::LeastLoad = run.winner { Rule::LeastLoad } else { Rule::LowestCost };
    let terms = Terms { rule, is_open: run.open, deadline: run.deadline };
    let started =
        client.start(&process, Start { id: run.id, terms, ..Start::with_input(input)? }).await?;
    let id = started.id.clone();
    if !started.is_new {
        note(format_args!("{id} was started before, and is not started again"));
    }
    if run.detach {
        if json {
            say_json(&json!({ "id": id, "is_new": started.is_new }))?;
        } else {
            say(&id)?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let ending =
        if run.quiet { started.ending().await } else { started.follow(show::progress).await };
    let ending = ending.with_context(|| format!("{id} may go on; see `lebre flow status {id}`"))?;
    match ending.outcome {
        _ if json => say_json(&json!({ "id": id, "ending": ending }))?,
        Outcome::Completed => say_json(&ending.result)?,
        outcome => note(format_args!("lebre: {id} {}: {}", outcome.name(), ending.reason)),
    }
    Ok(match ending.outcome {
        Outcome::Completed => ExitCode::SUCCESS,
        Outcome::Failed => FAILED.into(),
        Outcome::Cancelled => CANCELLED.into(),
    })
}
