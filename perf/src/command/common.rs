//! What several subcommands need.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lebre_perf::Broker;
use serde::Serialize;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

const MAX_SECONDS: f64 = 86_400.0;

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    match text.parse() {
        Ok(seconds @ 0.001..=MAX_SECONDS) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("expected seconds, from 0.001 to 86400"),
    }
}

pub fn parse_pid(text: &str) -> Result<(String, u32), &'static str> {
    let parse = |(name, pid): (&str, &str)| Some((name.to_owned(), pid.parse().ok()?));
    text.split_once('=').and_then(parse).ok_or("expected NAME=PID")
}

/// The URL is parsed here, because clap would quote a bad one with its password.
pub fn parse_broker(url: Option<&str>) -> Result<Option<Broker>> {
    url.map(str::parse).transpose().context("the URL of --broker is not valid")
}

/// The first signal lets the run clean up. A second one ends the process at once.
pub fn catch_interrupts() -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&interrupted))?;
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    // A closing terminal can send SIGHUP twice, so a second one does not end the process.
    signal_hook::flag::register(SIGHUP, Arc::clone(&interrupted))?;
    Ok(interrupted)
}

/// A progress bar, drawn only when standard error is a terminal.
pub fn bar(len: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    ProgressBar::new(len).with_style(style).with_finish(ProgressFinish::AndClear)
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

pub fn write_file(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
