//! `lebre-perf load`: its arguments and its rounds.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, value_parser};
use lebre_perf::Broker;
use lebre_perf::load::{self, Limit, Outcome, Plan, Stage, WORKLOADS, Workload};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::progress::Display;
use super::report::Comparison;

const MAX_SECONDS: f64 = 86_400.0;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("stage").requires("queue").conflicts_with("rounds"))]
pub struct Arguments {
    /// What to run. Each publisher has a connection; the consumers share one, a channel each
    #[arg(value_name = "WORKLOAD", required = true, value_parser = workload_parser())]
    workloads: Vec<Workload>,

    /// A broker's amqp:// URL. Several take turns, and are compared with the last
    /// [default: guest on 127.0.0.1:5672, vhost /]
    #[arg(long = "broker", value_name = "[NAME=]URL")]
    brokers: Vec<String>,

    /// The node that the consumer of `mirrored` uses: one for each broker, in the same order
    #[arg(long = "consumer-broker", value_name = "URL")]
    consumer_brokers: Vec<String>,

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

pub(super) fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    match text.parse() {
        Ok(seconds @ 0.001..=MAX_SECONDS) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("expected seconds, from 0.001 to 86400"),
    }
}

/// Not left to clap, which would quote a bad URL with its password.
fn parse_brokers(urls: &[String], option: &str) -> Result<Vec<Broker>> {
    let parse = |(url, place): (&String, u32)| {
        url.parse().with_context(|| format!("the URL of {option} number {place} is not valid"))
    };
    urls.iter().zip(1..).map(parse).collect()
}

impl Arguments {
    /// For each workload, a plan for each broker.
    fn plans(&self) -> Result<Vec<Vec<Plan>>> {
        let mut brokers = parse_brokers(&self.brokers, "--broker")?;
        if brokers.is_empty() {
            brokers.push(Broker::default());
        }
        let consumer_brokers = parse_brokers(&self.consumer_brokers, "--consumer-broker")?;
        ensure!(
            consumer_brokers.is_empty() || consumer_brokers.len() == brokers.len(),
            "give one --consumer-broker for each --broker"
        );
        let stage = match self.queue.clone() {
            None => Stage::Whole,
            Some(queue) if self.fill => Stage::Fill { queue },
            Some(queue) => Stage::Drain { queue },
        };
        let plan = |workload: &Workload, index: usize| {
            let plan = Plan {
                workload: *workload,
                broker: brokers[index].clone(),
                consumer_broker: consumer_brokers.get(index).cloned(),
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
    let all_plans = arguments.plans()?;
    let interrupted = catch_interrupts()?;
    let mut comparisons = Vec::new();
    for plans in &all_plans {
        // Brokers take turns, so that a machine whose speed drifts treats them alike.
        let mut outcomes = vec![Vec::new(); plans.len()];
        for round in 1..=arguments.rounds {
            for (plan, outcomes) in plans.iter().zip(&mut outcomes) {
                outcomes.push(run_once(plan, (round, arguments.rounds), &interrupted)?);
            }
        }
        let comparison = Comparison::new(plans, &outcomes);
        if !arguments.json {
            write!(io::stdout(), "{comparison}")?;
        }
        comparisons.push(comparison);
    }
    if arguments.json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&comparisons)?)?;
    }
    Ok(())
}

fn run_once(plan: &Plan, (round, rounds): (u32, u32), interrupted: &AtomicBool) -> Result<Outcome> {
    let title = format!("{} on {}", plan.workload.name, plan.broker.name);
    let mut display = Display::new(plan, format!("{title}, round {round}/{rounds}"));
    let mut observe = |progress| {
        display.show(progress);
        if interrupted.load(Ordering::Relaxed) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    load::run(plan, &mut observe).context(title)
}

/// The first signal lets the run delete its queues. A second one ends the process at once.
pub(super) fn catch_interrupts() -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&interrupted))?;
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    Ok(interrupted)
}
