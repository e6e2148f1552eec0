//! `lebre-perf compare`: its arguments and its progress.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use lebre_perf::compare::{
    self, Contender, Event, Origin, Outcome, Plan, Presence, Product, Profile, Record, Settings,
};
use lebre_perf::table::Table;
use lebre_perf::{Broker, Error};

use super::common::{bar, catch_interrupts, parse_pid, parse_seconds};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where the samples go. If it exists, the comparison goes on where it stopped
    #[arg(default_value = "samples.json")]
    file: PathBuf,

    /// lebre, rabbitmq, qpid, activemq or lavinmq, to start it; or NAME=URL for one that is running.
    /// One named activemq is driven over AMQP 1.0 [default: start all, lavinmq only with --lavinmq]
    #[arg(long = "broker", value_name = "NAME[=URL]")]
    brokers: Vec<String>,

    /// The process of a running broker on this machine, to record its CPU time and memory
    #[arg(long = "pid", value_name = "NAME=PID", value_parser = parse_pid)]
    pids: Vec<(String, u32)>,

    #[arg(long, value_enum, default_value = "like-for-like")]
    profile: Profile,

    /// How often each broker runs the grid. The study made 100
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,

    /// A cell ends after this many messages
    #[arg(long, value_name = "N", default_value_t = 50_000)]
    #[arg(value_parser = value_parser!(u64).range(1..=100_000_000))]
    messages: u64,

    /// ... or after this long
    #[arg(long, default_value = "0.75", value_parser = parse_seconds)]
    seconds: Duration,

    /// Unconfirmed or unacked messages, shared between a cell's clients
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u16).range(1..))]
    in_flight: u16,

    /// How long each broker works after its start before it is measured
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    warm_up: u16,

    /// Where started brokers keep their data [default: beside the samples]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// The lebre to start [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    lebre: Option<PathBuf>,

    /// The LavinMQ to start
    #[arg(long, value_name = "FILE")]
    lavinmq: Option<PathBuf>,

    /// A cell fails when a broker does not answer for this long
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = parse_seconds)]
    timeout: Duration,
}

impl Arguments {
    fn contenders(&self) -> Result<Vec<Contender>> {
        let started = |product: Product| Contender {
            name: product.name().to_owned(),
            origin: Origin::Started(product),
        };
        let can_start = |product: &Product| *product != Product::LavinMq || self.lavinmq.is_some();
        let mut contenders: Vec<Contender> = Vec::new();
        for (text, place) in self.brokers.iter().zip(1..) {
            let contender = if let Some(product) = Product::named(text) {
                ensure!(can_start(&product), "--broker {text} needs --lavinmq, its program");
                started(product)
            } else {
                let broker: Broker = text.parse().with_context(|| {
                    format!(
                        "--broker number {place} is not lebre, rabbitmq, qpid, activemq, lavinmq or a URL"
                    )
                })?;
                let name = broker.name.clone();
                let pid = self.pids.iter().find(|(of, _)| *of == name).map(|&(_, pid)| pid);
                Contender { name, origin: Origin::Running { broker, pid } }
            };
            let name = &contender.name;
            ensure!(!name.is_empty() && !name.contains(char::is_control), "{name:?} is no name");
            let is_new = contenders.iter().all(|other| !other.name.eq_ignore_ascii_case(name));
            ensure!(is_new, "two brokers are named {name}");
            contenders.push(contender);
        }
        for (name, _) in &self.pids {
            let is_named = |contender: &Contender| {
                contender.name == *name && matches!(contender.origin, Origin::Running { .. })
            };
            ensure!(
                contenders.iter().any(is_named),
                "--pid names {name:?}, and no --broker URL does"
            );
        }
        if contenders.is_empty() {
            contenders.extend(Product::ALL.into_iter().filter(can_start).map(started));
        }
        Ok(contenders)
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { file, profile, messages, in_flight, .. } = arguments;
    let interrupted = catch_interrupts()?;
    let contenders = arguments.contenders()?;
    let plan = Plan {
        settings: Settings {
            profile: *profile,
            messages: *messages,
            seconds: (arguments.seconds.as_secs_f64() * 1e3).round() / 1e3,
            in_flight: *in_flight,
            warm_up_seconds: arguments.warm_up,
        },
        rounds: arguments.rounds,
        file: file.clone(),
        data_dir: arguments.data_dir.clone().unwrap_or_else(|| compare::folder_of(file).into()),
        lebre_binary: match &arguments.lebre {
            Some(path) => path.clone(),
            None => std::env::current_exe()?.with_file_name("lebre"),
        },
        lavinmq_binary: arguments.lavinmq.clone(),
        timeout: arguments.timeout,
        interrupted: &interrupted,
    };
    let bar =
        bar(plan.cells(contenders.len()), "{elapsed_precise} {bar:20} {pos}/{len} {wide_msg}");
    bar.enable_steady_tick(Duration::from_secs(1));
    let say = |text: &str| bar.suspend(|| eprintln!("{text}"));
    let result = compare::run(&plan, &contenders, &|event| match event {
        Event::Doing(what) => bar.set_message(what.to_owned()),
        Event::Turn(whose) if bar.is_hidden() => say(whose),
        Event::Turn(whose) => bar.set_message(whose.to_owned()),
        Event::Done(cells) => bar.inc(cells),
        Event::Notice(text) => say(text),
    });
    bar.finish_and_clear();
    let record = match result {
        Err(error) if matches!(error.downcast_ref(), Some(Error::Interrupted)) => {
            bail!("interrupted: the same command goes on from {}", file.display())
        }
        result => result?,
    };
    write!(io::stdout(), "{}", summary(&record))?;
    ensure!(!record.samples.is_empty(), "no broker could be measured");
    Ok(writeln!(io::stdout(), "\nNext: lebre-perf score {}", file.display())?)
}

fn summary(record: &Record) -> Table {
    let mut table = Table::new(["broker", "version", "measured", "failed"], 2);
    for entry in &record.brokers {
        let count = |is: fn(&Outcome) -> bool| {
            let samples = record.samples.iter();
            samples
                .filter(|sample| sample.broker == entry.name && is(&sample.outcome))
                .count()
                .to_string()
        };
        let version = match &entry.presence {
            Presence::Measured(identity) => &identity.version,
            Presence::NotMeasured { .. } => "not measured",
        };
        table.rows.push(vec![
            lebre_perf::printable(&entry.name),
            lebre_perf::printable(version),
            count(|outcome| matches!(outcome, Outcome::Measured(_))),
            count(|outcome| matches!(outcome, Outcome::Failed { .. })),
        ]);
    }
    table
}
