//! `lebre-faults`: runs a cluster of real processes under load and faults, and checks its promises.

mod campaign;
mod check;
mod clients;
mod cluster;
mod fan_out;
mod fault;
mod history;
mod pauses;
mod recorder;
mod reversion;
mod summary;
mod trial;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Parser, Subcommand, value_parser};

use crate::campaign::Campaign;
use crate::fault::Kind;
use crate::summary::Summary;
use crate::trial::Trial;

const VIOLATIONS_SHOWN: usize = 10;

/// Runs a lebre cluster on loopback under load and faults.
#[derive(Parser)]
struct Arguments {
    /// The lebre binary.
    binary: PathBuf,
    #[command(subcommand)]
    mode: Mode,
}

#[derive(Subcommand)]
enum Mode {
    /// Checks that no promise is broken.
    Check {
        /// The seed decides the faults, but not their timing against the load. [default: random]
        #[arg(long)]
        seed: Option<u64>,
        /// How many faults to deal, shared among the clusters.
        #[arg(long, default_value_t = 200)]
        faults: usize,
        /// The size of each cluster.
        #[arg(long, value_delimiter = ',', default_value = "3,5", value_parser = sizes())]
        nodes: Vec<usize>,
        /// Messages a second.
        #[arg(long, default_value_t = 200, value_parser = value_parser!(u32).range(50..))]
        rate: u32,
        /// Deals only the faults whose name, as in the summary, contains this.
        #[arg(long, default_value = "", hide_default_value = true)]
        only: String,
    },
    /// Measures how long confirms pause when a node is lost.
    Pauses {
        #[arg(long, default_value_t = 6, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
        rounds: usize,
        #[arg(long, default_value_t = 3, value_parser = sizes())]
        nodes: usize,
        /// The time between one publisher's messages, each of which goes to every shard.
        #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..))]
        interval_ms: u64,
    },
}

fn sizes() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(3..=9)
}

fn main() -> ExitCode {
    let Err(error) = Arguments::parse().run() else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

impl Arguments {
    fn run(&self) -> Result<()> {
        match self.mode {
            Mode::Check { seed, faults, ref nodes, rate, ref only } => {
                let seed = seed.unwrap_or(rand::random::<u32>().into());
                let mut kinds = Kind::deck();
                kinds.retain(|kind| kind.to_string().contains(only));
                ensure!(!kinds.is_empty(), "no fault has {only:?} in its name");
                self.check(&Campaign { seed, faults, rate, kinds: &kinds }, nodes)
            }
            Mode::Pauses { rounds, nodes, interval_ms } => self.with_cluster(nodes, |trial| {
                println!("{}", pauses::measure(trial, rounds, Duration::from_millis(interval_ms))?);
                Ok(())
            }),
        }
    }

    fn check(&self, whole: &Campaign, sizes: &[usize]) -> Result<()> {
        let Campaign { seed, faults, .. } = *whole;
        let mut summary = Summary::new(seed, faults);
        let outcome = sizes.iter().enumerate().try_for_each(|(index, &size)| {
            let faults = (faults - summary.faults()) / (sizes.len() - index);
            eprintln!("seed {seed}: {faults} faults on {size} nodes");
            self.with_cluster(size, |trial| {
                let campaign = Campaign { seed: seed ^ (size as u64) << 32, faults, ..*whole };
                let outcome = campaign.run(trial, &mut summary);
                summary.add(size, trial);
                outcome
            })
        });
        print!("\n{summary}");
        outcome
    }

    /// Keeps the folder if the work fails.
    fn with_cluster(&self, size: usize, work: impl FnOnce(&mut Trial) -> Result<()>) -> Result<()> {
        let binary = self.binary.canonicalize();
        let binary = binary.with_context(|| format!("cannot find {}", self.binary.display()))?;
        let folder = tempfile::Builder::new().prefix("lebre-faults-").tempdir()?;
        let outcome = Trial::start(&binary, folder.path(), size).and_then(|mut trial| {
            work(&mut trial).inspect_err(|_| {
                eprintln!();
                trial.cluster.save_reports();
                let checker = trial.recorder.checker();
                checker
                    .violations
                    .iter()
                    .take(VIOLATIONS_SHOWN)
                    .for_each(|violation| eprintln!("{violation}"));
            })
        });
        outcome.with_context(|| {
            format!("the history, logs and data are in {}", folder.keep().display())
        })
    }
}
