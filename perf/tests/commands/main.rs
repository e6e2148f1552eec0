//! Runs the `lebre-perf` binary, against a real broker where it needs one.

#![expect(clippy::cast_precision_loss, reason = "counts stay far below 2^52")]

mod arguments;
mod compare;
mod deep;
mod faults;
mod lavinmq;
mod model;
mod rewrite;
mod scale;
mod score;
mod workloads;

use std::path::Path;
use std::process::{Command, Output};

use lebre_conformance::Broker;
use serde_json::Value;
use tempfile::TempDir;

fn url(address: &str, broker: &Broker) -> String {
    format!("amqp://guest:guest@{address}/{}", broker.vhost())
}

fn start() -> (Broker, String) {
    let broker = Broker::start();
    let url = url(broker.amqp_address(), &broker);
    (broker, url)
}

/// Not in the temporary folder, which may be in memory.
fn folder() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn command(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lebre-perf"));
    command.current_dir(folder).args(line.split_whitespace());
    command
}

fn run_in(folder: impl AsRef<Path>, line: &str) -> Output {
    command(folder.as_ref(), line).output().unwrap()
}

fn run(line: &str) -> Output {
    run_in(env!("CARGO_TARGET_TMPDIR"), line)
}

/// What a command that must succeed printed.
#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn json(output: Output) -> Value {
    serde_json::from_str(&printed(output)).unwrap()
}

/// Asserts that a command failed and said `expected`, and returns all that it said.
#[track_caller]
fn error_output(output: Output, expected: &str) -> String {
    let error_output = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && output.stdout.is_empty(), "it did not say {expected}");
    assert!(error_output.contains(expected), "{error_output} lacks {expected}");
    error_output
}

#[track_caller]
fn report(arguments: &str) -> Value {
    json(run(&format!("load {arguments} --json")))
}

#[track_caller]
fn assert_fails(arguments: &str, expected: &str) -> String {
    error_output(run(&format!("load {arguments}")), expected)
}
