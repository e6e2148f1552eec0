//! Runs `lebre-perf deep` against a real broker, with shallow backlogs.

use std::process::Output;

use lebre_conformance::Broker;
use lebre_perf::deep::FEATURES;
use serde_json::Value;

use crate::{error_output, json, run, url};

fn deep(broker: &Broker, arguments: &str) -> Output {
    run(&format!("deep --broker {} {arguments}", url(broker.amqp_address(), broker)))
}

#[track_caller]
fn rows(broker: &Broker, arguments: &str) -> Vec<Value> {
    serde_json::from_value(json(deep(broker, &format!("{arguments} --json")))).unwrap()
}

#[test]
fn every_feature_serves_its_backlog() {
    let broker = Broker::start();
    if broker.lacks("delays, deduplication, disciplines and stream cursors") {
        return;
    }
    let rows = rows(&broker, "--messages 3001 --seconds 600");
    assert_eq!(rows.len(), FEATURES.len());
    for (row, feature) in rows.iter().zip(FEATURES) {
        let served = match feature.name {
            "stream-timestamp" => 1501,
            "stream-filter" => 301,
            _ => 3001,
        };
        assert_eq!(row["feature"], feature.name);
        assert_eq!(row["fill"]["messages"], 3001, "{row}");
        assert_eq!(row["service"]["messages"], served, "{row}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_pid_adds_cpu_time_and_memory() {
    // Any process can be measured, and the harness's broker may not be a local one.
    let rows = rows(&Broker::start(), &format!("plain --messages 10 --pid {}", std::process::id()));
    assert!(rows[0]["service"]["cpu_us_per_message"].is_number());
    assert!(rows[0]["peak_anonymous_bytes"].as_u64() > Some(0));
}

#[test]
fn a_missing_process_is_a_failure() {
    error_output(
        deep(&Broker::start(), "plain --messages 10 --pid 0 --json"),
        "plain: cannot measure process 0",
    );
}
