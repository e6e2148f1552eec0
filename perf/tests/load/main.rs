//! Runs the `lebre-perf` binary against a real broker.

mod arguments;
mod faults;
mod proxy;
mod workloads;

use std::process::{Command, Output};

use lebre_conformance::Broker;

fn url(address: &str, broker: &Broker) -> String {
    format!("amqp://guest:guest@{address}/{}", broker.vhost())
}

fn load(arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lebre-perf"));
    command.arg("load").args(arguments.split_whitespace()).output().unwrap()
}

/// The JSON report of a command that must succeed.
#[track_caller]
fn report(arguments: &str) -> serde_json::Value {
    let output = load(&format!("{arguments} --json"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Asserts that a command fails and says `expected`, and returns all that it said.
#[track_caller]
fn assert_fails(arguments: &str, expected: &str) -> String {
    let output = load(arguments);
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && output.stdout.is_empty(), "{arguments} succeeded");
    assert!(complaint.contains(expected), "{arguments}: {complaint}");
    complaint
}
