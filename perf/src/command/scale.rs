//! `lebre-perf scale`: its arguments and its table.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{ValueEnum, value_parser};
use indicatif::HumanCount;
use lebre_perf::scale::{self, Dimension, Growth, Plan};
use lebre_perf::table::{Table, whole};

use super::common::{bar, catch_interrupts, parse_broker, parse_seconds, print_json};

#[derive(clap::Args)]
pub struct Arguments {
    /// What grows. Use a fresh broker for each, or freed memory hides the growth
    #[arg(value_enum)]
    dimension: Dimension,

    /// How many to reach, in place of the number above
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(10..=2_000_000_000))]
    count: Option<u64>,

    /// The broker's amqp:// URL [default: guest on 127.0.0.1:5672, vhost /]
    #[arg(long, value_name = "URL")]
    broker: Option<String>,

    /// The broker's process on this machine, to report its anonymous memory
    #[arg(long)]
    pid: Option<u32>,

    /// How long each round of the workload lasts
    #[arg(long, default_value = "2", value_parser = parse_seconds)]
    seconds: Duration,

    /// How often to run the workload at each size. The median is reported
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,

    /// Fail when the broker makes no progress for this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    timeout: Duration,

    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let &Arguments { dimension, pid, rounds, timeout, .. } = arguments;
    let value = dimension.to_possible_value().context("every dimension has a name")?;
    let name = value.get_name();
    let interrupted = catch_interrupts()?;
    let bar = bar(0, "{bar:20} {msg} {human_pos}/{human_len}");
    let growth = scale::run(&Plan {
        broker: parse_broker(arguments.broker.as_deref())?.unwrap_or_default(),
        dimension,
        count: arguments.count.unwrap_or(dimension.default_count()),
        pid,
        duration: arguments.seconds,
        rounds,
        timeout,
        interrupted: &interrupted,
        progress: &|doing, done, len| {
            bar.set_message(doing);
            bar.set_length(len);
            bar.set_position(done);
        },
    });
    bar.finish_and_clear();
    let growth = growth.context(name.to_owned())?;
    if arguments.json {
        print_json(&growth)
    } else {
        Ok(write!(io::stdout(), "{}", table(name, growth))?)
    }
}

fn table(name: &str, Growth { tenth, whole: all, bytes_each }: Growth) -> Table {
    let mut table = Table::new([name, "msg/s", "ratio", "MiB", "bytes each"], 0);
    let count =
        |count: Option<u64>| count.map(|count| HumanCount(count).to_string()).unwrap_or_default();
    for (level, bytes_each) in [(tenth, None), (all, bytes_each)] {
        table.rows.push(vec![
            count(Some(level.count)),
            whole(level.messages_per_second),
            format!("{:.2}", level.messages_per_second / tenth.messages_per_second),
            count(level.anonymous_bytes.map(|bytes| bytes >> 20)),
            count(bytes_each),
        ]);
    }
    table
}
