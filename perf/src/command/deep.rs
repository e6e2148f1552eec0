//! `lebre-perf deep`: its arguments and its table.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use indicatif::{HumanCount, HumanFloatCount};

use lebre_perf::deep::{self, FEATURES, Feature, Outcome, Phase, Plan};
use serde::Serialize;

use super::common::{catch_interrupts, parse_broker, parse_seconds, print_json};

const HEADINGS: [&str; 7] =
    ["feature", "fill msg/s", "serve msg/s", "served", "fill µs/msg", "serve µs/msg", "peak MiB"];
const COLUMNS_WITHOUT_PID: usize = 4;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to try [default: all]
    #[arg(value_name = "FEATURE", value_parser = feature_parser())]
    features: Vec<&'static Feature>,

    /// How many persistent 64-byte messages wait
    #[arg(long, value_name = "N", default_value_t = 10_000_000)]
    #[arg(value_parser = value_parser!(u64).range(1..=2_000_000_000))]
    messages: u64,

    /// The broker's amqp:// URL [default: guest on 127.0.0.1:5672, vhost /]
    #[arg(long, value_name = "URL")]
    broker: Option<String>,

    /// The broker's process on this machine, to report its CPU time and peak anonymous memory
    #[arg(long)]
    pid: Option<u32>,

    /// When to cut a service phase short. Those of `expiry` and `retry` always finish
    #[arg(long, default_value = "10", value_parser = parse_seconds)]
    seconds: Duration,

    /// Fail when the broker makes no progress for this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    timeout: Duration,

    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    feature: &'static str,
    fill: Figures,
    service: Figures,
    #[serde(skip_serializing_if = "Option::is_none")]
    anonymous_bytes_before: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_anonymous_bytes: Option<u64>,
}

#[derive(Serialize)]
struct Figures {
    messages: u64,
    seconds: f64,
    messages_per_second: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu_us_per_message: Option<f64>,
}

impl From<Phase> for Figures {
    #[expect(clippy::cast_precision_loss, reason = "counts stay far below 2^52")]
    fn from(Phase { messages, elapsed, cpu }: Phase) -> Self {
        Self {
            messages,
            seconds: elapsed.as_secs_f64(),
            messages_per_second: messages as f64 / elapsed.as_secs_f64(),
            cpu_us_per_message: cpu.map(|cpu| cpu.as_secs_f64() * 1e6 / messages as f64),
        }
    }
}

impl Row {
    fn new(feature: &Feature, Outcome { fill, service, memory }: Outcome) -> Self {
        Self {
            feature: feature.name,
            fill: fill.into(),
            service: service.into(),
            anonymous_bytes_before: memory.map(|memory| memory.before),
            peak_anonymous_bytes: memory.map(|memory| memory.peak),
        }
    }

    fn cells(&self) -> Vec<String> {
        let phases = [&self.fill, &self.service];
        let mut cells = vec![self.feature.to_owned()];
        cells.extend(
            phases.map(|phase| HumanFloatCount(phase.messages_per_second.round()).to_string()),
        );
        cells.push(HumanCount(self.service.messages).to_string());
        cells.extend(
            phases.iter().filter_map(|phase| Some(format!("{:.2}", phase.cpu_us_per_message?))),
        );
        cells.extend(self.peak_anonymous_bytes.map(|bytes| HumanCount(bytes >> 20).to_string()));
        cells
    }
}

fn feature_parser() -> impl TypedValueParser<Value = &'static Feature> {
    let names =
        FEATURES.iter().map(|feature| PossibleValue::new(feature.name).help(feature.summary));
    PossibleValuesParser::new(names)
        .try_map(|name| FEATURES.iter().find(|feature| feature.name == name).ok_or("unknown"))
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let interrupted = catch_interrupts()?;
    let plan = Plan {
        broker: parse_broker(arguments.broker.as_deref())?.unwrap_or_default(),
        messages: arguments.messages,
        pid: arguments.pid,
        service_limit: arguments.seconds,
        timeout: arguments.timeout,
        interrupted: &interrupted,
    };
    let mut features = arguments.features.clone();
    if features.is_empty() {
        features.extend(FEATURES);
    }
    if !arguments.json {
        print_line(if plan.pid.is_some() { &HEADINGS } else { &HEADINGS[..COLUMNS_WITHOUT_PID] })?;
    }
    let mut rows = Vec::new();
    let result = features.into_iter().try_for_each(|feature| {
        let row = Row::new(feature, deep::run(&plan, feature).context(feature.name)?);
        if !arguments.json {
            print_line(&row.cells())?;
        }
        rows.push(row);
        Ok(())
    });
    // A late failure should not cost the rows that took minutes to measure.
    if arguments.json && !rows.is_empty() {
        print_json(&rows)?;
    }
    result
}

fn print_line(cells: &[impl AsRef<str>]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    write!(out, "{:<19}", cells[0].as_ref())?;
    for cell in &cells[1..] {
        write!(out, "{:>14}", cell.as_ref())?;
    }
    writeln!(out)
}
