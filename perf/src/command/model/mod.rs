//! `lebre-perf model`: its arguments, and the cases that they make.

mod answer;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use lebre_perf::Error;
use lebre_perf::model::{Case, Delay, Discipline, QueueNet, live};

use self::answer::{Answer, Row};
use super::common::{bar, catch_interrupts, parse_broker, parse_seconds, print_json, write_file};

const MAX_CASES: usize = 10_000;
const MAX_LIVE_CONSUMERS: u16 = 500;

/// The defaults are the case of Bokhan and Khudoley's study. Options that take a list are tried in
/// every combination.
#[derive(clap::Args)]
pub struct Arguments {
    /// How many requests come
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u64).range(1..=1_000_000))]
    requests: u64,

    /// From one request to the next
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = parse_seconds)]
    interval: Duration,

    /// Make the intervals exponential, with that mean
    #[arg(long)]
    random_arrivals: bool,

    /// How long a consumer takes for a request
    #[arg(long, value_name = "SECONDS", default_value = "3", value_parser = parse_seconds)]
    service: Duration,

    /// Make the service times exponential, with that mean
    #[arg(long)]
    random_service: bool,

    /// How many consumers serve, each with a prefetch of 1
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "2")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    consumers: Vec<u16>,

    /// How many requests may wait: x-max-length, with reject-publish
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "10,30,50")]
    #[arg(value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    length: Vec<u64>,

    /// How long a request may wait: x-message-ttl
    #[arg(long, value_name = "SECONDS,...", value_delimiter = ',', default_value = "30,60,90")]
    #[arg(value_parser = parse_seconds)]
    wait: Vec<Duration>,

    /// Which request is served next: x-queue-discipline
    #[arg(long, value_enum, value_delimiter = ',', default_value = "fifo,lifo")]
    discipline: Vec<Discipline>,

    /// How often a case with anything random in it is run
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u64).range(1..=100_000))]
    runs: u64,

    /// The first run's seed
    #[arg(long, default_value_t = 1)]
    seed: u32,

    /// Write the net of a single case as PNML
    #[arg(long, value_name = "FILE")]
    pnml: Option<PathBuf>,

    /// Also run each case on this broker, beside the one run of the model that has the same times
    #[arg(long, value_name = "URL", conflicts_with = "runs")]
    broker: Option<String>,

    /// How many times faster than real time the broker's runs go
    #[arg(long, default_value_t = 1, requires = "broker")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    speed: u16,

    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    fn cases(&self) -> Result<Vec<Case>> {
        let lists =
            [self.consumers.len(), self.discipline.len(), self.length.len(), self.wait.len()];
        let count = lists.into_iter().fold(1, usize::saturating_mul);
        ensure!(count <= MAX_CASES, "the lists make {count} cases, and the limit is {MAX_CASES}");
        ensure!(
            self.pnml.is_none() || count == 1,
            "--pnml writes one net: give one each of --consumers, --discipline, --length and --wait"
        );
        ensure!(
            self.broker.is_none()
                || self.consumers.iter().all(|&count| count <= MAX_LIVE_CONSUMERS),
            "a run on a broker has at most {MAX_LIVE_CONSUMERS} consumers"
        );
        let requests = self.requests;
        let arrivals = Delay { mean: self.interval, stream: self.random_arrivals.then_some(0) };
        let service = Delay { mean: self.service, stream: self.random_service.then_some(1) };
        let mut cases = Vec::new();
        for &consumers in &self.consumers {
            for &discipline in &self.discipline {
                for &length in &self.length {
                    let case = |&wait| Case {
                        requests,
                        arrivals,
                        service,
                        consumers,
                        length,
                        wait,
                        discipline,
                    };
                    cases.extend(self.wait.iter().map(case));
                }
            }
        }
        Ok(cases)
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let cases = arguments.cases()?;
    let seed = u64::from(arguments.seed);
    let broker = parse_broker(arguments.broker.as_deref())?;
    broker.iter().try_for_each(|broker| live::check(broker, &cases))?;
    let interrupted = catch_interrupts()?;
    let runs = |case: &Case| if case.is_random() && broker.is_none() { arguments.runs } else { 1 };
    let steps = cases.iter().map(|case| runs(case) * case.requests).sum();
    let bar = bar(steps, "{bar:20} {percent}%, {eta} left");
    let mut rows = Vec::new();
    for &case in &cases {
        let net = QueueNet::new(&case);
        let before = bar.position();
        if let Some(path) = &arguments.pnml {
            write_file(path, &net.to_pnml())?;
        }
        let mut predictions = Vec::new();
        for run in 0..runs(&case) {
            ensure!(!interrupted.load(Ordering::Relaxed), Error::Interrupted);
            bar.set_position(before + run * case.requests);
            predictions.push(net.run(seed + run));
        }
        let live = broker.as_ref().map(|broker| {
            let progress = &|sent| bar.set_position(before + sent);
            live::run(&live::Plan {
                broker,
                case,
                seed,
                speed: arguments.speed.into(),
                interrupted: &interrupted,
                progress,
            })
        });
        rows.push(Row::new(&case, &predictions, live.transpose()?));
        bar.set_position(before + runs(&case) * case.requests);
    }
    bar.finish_and_clear();
    let answer = Answer::new(rows);
    if arguments.json { print_json(&answer) } else { Ok(write!(io::stdout(), "{answer}")?) }
}
