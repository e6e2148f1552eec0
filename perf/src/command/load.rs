//! `lebre-perf load`: its arguments and its rounds.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, value_parser};
use lebre_perf::load::{
    self, Limit, Outcome, Plan, Progress, QueueType, Schedule, Stage, WORKLOADS, Workload, ceiling,
};
use lebre_perf::{Broker, Running, lavinmq};

use super::common::{catch_interrupts, parse_pid, parse_seconds, print_json};
use super::progress::Display;
use super::report::{Comparison, Round};
use super::timeline::Timeline;

/// How long a broker may go on clearing up after one run before the next begins.
const SETTLING: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(group = ArgGroup::new("stage").requires("queue").conflicts_with("rounds"))]
pub struct Arguments {
    /// What to run. An ordinary client writes each publish and ack by itself, and has a connection
    /// for each consumer. The other workloads batch their writes
    #[arg(value_name = "WORKLOAD", required = true, value_parser = workload_parser())]
    workloads: Vec<Workload>,

    /// A broker's amqp:// URL. Several take turns, and are compared with the later ones
    /// [default: guest on 127.0.0.1:5672, vhost /]
    #[arg(long = "broker", value_name = "[NAME=]URL")]
    brokers: Vec<String>,

    /// Also start this LavinMQ program, on loopback with its default settings, as the last broker
    #[arg(long, value_name = "FILE", conflicts_with_all = ["stage", "consumer_brokers"])]
    lavinmq: Option<PathBuf>,

    /// Where that LavinMQ keeps its data for a while
    #[arg(long, value_name = "DIR", default_value = ".", requires = "lavinmq")]
    data_dir: PathBuf,

    /// The node for a consumer on another node: one for each broker, in the same order
    #[arg(long = "consumer-broker", value_name = "URL")]
    consumer_brokers: Vec<String>,

    /// A broker's process on this machine, to report its CPU time for a message. Give one for each
    /// node of a cluster
    #[arg(long = "pid", value_name = "NAME=PID", value_parser = parse_pid)]
    pids: Vec<(String, u32)>,

    /// Give this broker classic queues in place of quorum queues. That is fair only if its classic
    /// queues sync before they confirm, as lebre's do
    #[arg(long, value_name = "NAME")]
    classic: Vec<String>,

    /// How long publishers send. Consumers then take what is left
    #[arg(long, default_value = "4", value_parser = parse_seconds)]
    seconds: Duration,

    /// Publish this many messages, instead of for a time
    #[arg(long, value_name = "N", conflicts_with = "seconds")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    messages: Option<u64>,

    /// How often to run each workload on each broker. The median is reported
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,

    /// Keep another workload running on its own queue meanwhile
    #[arg(long, value_name = "WORKLOAD", value_parser = workload_parser(), hide_possible_values = true, conflicts_with = "stage")]
    beside: Option<Workload>,

    /// Also measure the same bytes with no broker. Those that are confirmed are synced in this folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["messages", "beside"])]
    ceiling: Option<PathBuf>,

    /// The queue that `backlog` fills or drains
    #[arg(long, value_name = "NAME", requires = "stage")]
    queue: Option<String>,

    /// Only publish, and leave the queue
    #[arg(long, group = "stage")]
    fill: bool,

    /// Consume and check the N messages of a fill, then delete the queue if all were sound
    #[arg(long, group = "stage", requires = "messages")]
    drain: bool,

    /// Fail when a broker makes no progress for this long
    #[arg(long, value_name = "SECONDS", default_value = "20", value_parser = parse_seconds)]
    timeout: Duration,

    /// Print the results as JSON, with every round
    #[arg(long)]
    json: bool,
}

fn workload_parser() -> impl TypedValueParser<Value = Workload> {
    let names = WORKLOADS.iter().map(|load| PossibleValue::new(load.name).help(load.summary));
    PossibleValuesParser::new(names).try_map(|name| Workload::named(&name).ok_or("unknown"))
}

/// The URLs are parsed here, because clap would quote a bad one with its password.
fn parse_brokers(urls: &[String], option: &str) -> Result<Vec<Broker>> {
    let parse = |(url, place): (&String, u32)| {
        url.parse().with_context(|| format!("the URL of {option} number {place} is not valid"))
    };
    urls.iter().zip(1..).map(parse).collect()
}

impl Arguments {
    /// For each workload, a plan for each broker.
    fn plans(&self, started: Option<&Running>) -> Result<Vec<Vec<Plan>>> {
        let mut brokers = parse_brokers(&self.brokers, "--broker")?;
        let mut pids = self.pids.clone();
        if let Some(started) = started {
            let name = &started.broker.name;
            ensure!(
                brokers.iter().all(|other| other.name != *name),
                "two brokers are named {name}"
            );
            pids.extend(started.pid().map(|pid| (name.clone(), pid)));
            brokers.push(started.broker.clone());
        }
        if brokers.is_empty() {
            brokers.push(Broker::default());
        }
        let consumer_brokers = parse_brokers(&self.consumer_brokers, "--consumer-broker")?;
        ensure!(
            consumer_brokers.is_empty() || consumer_brokers.len() == brokers.len(),
            "give one --consumer-broker for each --broker"
        );
        let pid_names = self.pids.iter().map(|(name, _)| ("--pid", name));
        for (option, name) in pid_names.chain(self.classic.iter().map(|name| ("--classic", name))) {
            let is_named = brokers.iter().any(|broker| broker.name == *name);
            ensure!(is_named, "{option} names {name:?}, and no --broker does");
        }
        let stage = match self.queue.clone() {
            None => Stage::Whole,
            Some(queue) if self.fill => Stage::Fill { queue },
            Some(queue) => Stage::Drain { queue },
        };
        let plan = |workload: &Workload, index: usize| {
            let pids = pids.iter().filter(|(name, _)| *name == brokers[index].name);
            let is_classic = self.classic.contains(&brokers[index].name);
            let queue_type = if is_classic { QueueType::Default } else { workload.queue_type };
            let plan = Plan {
                workload: Workload { queue_type, ..*workload },
                broker: brokers[index].clone(),
                consumer_broker: consumer_brokers.get(index).cloned(),
                pids: pids.map(|&(_, pid)| pid).collect(),
                limit: self.messages.map_or(Limit::Time(self.seconds), Limit::Messages),
                stage: stage.clone(),
                timeout: self.timeout,
            };
            plan.validate().context(workload.name).map(|()| plan)
        };
        let plans = |workload| (0..brokers.len()).map(|index| plan(workload, index)).collect();
        self.workloads.iter().map(plans).collect()
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let interrupted = catch_interrupts()?;
    let serve =
        |program| lavinmq::serve(program, &arguments.data_dir, arguments.timeout, &interrupted);
    let started = arguments.lavinmq.as_deref().map(serve).transpose().context(lavinmq::NAME)?;
    let all_plans = arguments.plans(started.as_ref())?;
    let mut comparisons = Vec::new();
    for plans in &all_plans {
        // Brokers take turns, so that a machine whose speed drifts treats them alike.
        let mut rounds = vec![Vec::new(); plans.len()];
        let mut ceilings = Vec::new();
        for round in 1..=arguments.rounds {
            if let Some(folder) = &arguments.ceiling {
                settle(plans, arguments)?;
                let outcome = ceiling::measure(&plans[0].workload, arguments.seconds, folder)?;
                ceilings.extend(outcome.as_ref().map(Round::from));
            }
            for (plan, rounds) in plans.iter().zip(&mut rounds) {
                settle(plans, arguments)?;
                rounds.push(run_once(plan, round, arguments, &interrupted)?);
            }
        }
        let comparison = Comparison::new(plans, rounds, ceilings);
        if !arguments.json {
            write!(io::stdout(), "{comparison}")?;
        }
        comparisons.push(comparison);
    }
    if arguments.json { print_json(&comparisons) } else { Ok(()) }
}

/// Keeps what one run left to be done out of the next.
fn settle(plans: &[Plan], arguments: &Arguments) -> Result<()> {
    plans.iter().try_for_each(|plan| plan.await_idle(SETTLING))?;
    if arguments.lavinmq.is_some() { lavinmq::flush_disk(&arguments.data_dir) } else { Ok(()) }
}

fn run_once(
    plan: &Plan,
    round: u32,
    arguments: &Arguments,
    interrupted: &AtomicBool,
) -> Result<Round> {
    let title = format!("{} on {}", plan.workload.name, plan.broker.name);
    let mut display = Display::new(plan, format!("{title}, round {round}/{}", arguments.rounds));
    let mut timeline = Timeline::default();
    let mut observe = |progress: Progress| {
        display.show(progress);
        if !matches!(plan.workload.schedule, Schedule::PublishFirst | Schedule::TimedFill) {
            timeline.observe(Instant::now(), progress.delivered);
        }
        if interrupted.load(Ordering::Relaxed) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let mut run = || load::run(plan, &mut observe);
    let result = match arguments.beside {
        // The CPU time of two workloads cannot be told apart.
        Some(neighbour) => load::beside(plan, neighbour, run).map(|(outcome, rate)| {
            (Outcome { broker_cpu: None, generator_cpu: None, ..outcome }, Some(rate))
        }),
        None => run().map(|outcome| (outcome, None)),
    };
    let (outcome, neighbours_rate) = result.context(title)?;
    Ok(Round::from(&outcome).with(neighbours_rate, timeline.rates))
}
