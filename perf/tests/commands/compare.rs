//! `lebre-perf compare`, with a few messages to a cell.

use std::collections::BTreeSet;
use std::{fs, thread};

use lebre_codec::FrameKind;
use lebre_conformance::{Process, lebre_binary, pause};
use lebre_perf::compare::{Outcome, Presence, Record, Sample, Task};
use tempfile::TempDir;

use crate::{command, error_output, folder, json, printed, rewrite, run, run_in, start, url};

pub const BRIEF: &str = "compare --messages 23 --in-flight 12 --seconds 600 --warm-up 0";

pub fn record(folder: &TempDir) -> Record {
    Record::read(&folder.path().join("samples.json")).unwrap()
}

#[track_caller]
pub fn assert_all_measured(record: &Record, count: usize) {
    let cells: BTreeSet<_> =
        record.samples.iter().map(|sample| (&sample.broker, sample.round, sample.cell)).collect();
    assert_eq!((cells.len(), record.samples.len()), (count, count));
    for sample in &record.samples {
        assert!(
            matches!(sample.outcome, Outcome::Measured(figures) if figures.messages == 23),
            "{sample:?}"
        );
    }
}

#[test]
fn a_broker_is_started_measured_and_cleared_away_and_a_missing_one_is_left_out() {
    let folder = folder();
    let mut compare =
        command(folder.path(), &format!("{BRIEF} --rounds 1 --broker lebre --broker qpid"));
    compare.arg("--lebre").arg(lebre_binary()).env("PATH", "").env("XDG_CACHE_HOME", folder.path());
    printed(compare.output().unwrap());
    let record = record(&folder);
    assert_all_measured(&record, 80);
    assert!(
        matches!(record.entry("qpid"), Some(Presence::NotMeasured { reason }) if reason.contains("cannot run mvn"))
    );
    let Some(Presence::Measured(lebre)) = record.entry("lebre") else { panic!() };
    assert_eq!(lebre.version, concat!("lebre ", env!("CARGO_PKG_VERSION")));
    assert_eq!(lebre.durability, "persistent messages in quorum queues, confirmed after a sync");
    let mut cpu_us = 0.0;
    for sample in &record.samples {
        let Outcome::Measured(figures) = sample.outcome else { panic!() };
        assert_eq!(figures.latency_us.is_some(), sample.cell.task != Task::Consume);
        assert!(figures.peak_anonymous_bytes > Some(0));
        cpu_us += figures.cpu_us_per_message.unwrap();
    }
    assert!(cpu_us > 0.0);
    let names = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(
        names.collect::<BTreeSet<_>>(),
        ["lebre-peers".into(), "samples.json".into()].into()
    );
    assert_eq!(json(run_in(&folder, "score --json"))["standings"].as_array().unwrap().len(), 1);
}

#[test]
fn an_interrupted_comparison_goes_on_where_it_stopped() {
    let (broker, url) = start();
    let folder = folder();
    let line = format!("{BRIEF} --profile study --broker a={url} --broker b={url} --rounds");
    let mut process = Process::spawn(&mut command(folder.path(), &format!("{line} 100")));
    // The first broker's turn comes before this line, and on a busy machine can outlast `wait_until`.
    while process.log().len() < 2 && process.try_wait().is_none() {
        pause(2);
    }
    assert_eq!(process.log()[1], "round 1 of 100: b");
    process.terminate();
    assert!(!process.wait().success());
    assert!(process.log().last().unwrap().contains("the same command goes on"));

    let first = serde_json::to_string(&record(&folder).samples[..80]).unwrap();
    error_output(
        run_in(&folder, &format!("compare --broker a={url}")),
        "was begun with --profile study",
    );
    printed(run_in(&folder, &format!("{line} 2")));
    let record = record(&folder);
    assert_all_measured(&record, 320);
    assert_eq!(serde_json::to_string(&record.samples[..80]).unwrap(), first);
    let turns: Vec<_> = record.samples.iter().step_by(80).map(|sample| &*sample.broker).collect();
    assert_eq!(turns, ["a", "b", "b", "a"]);
    assert!(!fs::read_to_string(folder.path().join("samples.json")).unwrap().contains("guest"));
    assert_eq!(broker.http().read(&format!("queues/{}", broker.vhost())), serde_json::json!([]));
}

#[test]
fn a_broker_that_misbehaves_fails_that_cell_only() {
    let (broker, _) = start();
    let folder = folder();
    let mut is_first = true;
    let proxy = rewrite::proxy(broker.amqp_address(), move |frame, out| {
        frame.write(out);
        if frame.kind == FrameKind::Body && std::mem::take(&mut is_first) {
            let last = out.len() - 2;
            out[last] ^= 1;
        }
    });
    let url = url(&proxy, &broker);
    printed(run_in(&folder, &format!("{BRIEF} --rounds 1 --broker x={url}")));
    let failure = |sample: Sample| match sample.outcome {
        Outcome::Failed { reason } => Some(reason),
        _ => None,
    };
    let failures: Vec<_> = record(&folder).samples.into_iter().filter_map(failure).collect();
    assert!(matches!(&failures[..], [only] if only.starts_with("damaged")), "{failures:?}");
}

#[test]
fn a_cell_ends_with_its_time_box() {
    let (_broker, url) = start();
    let folder = folder();
    let line = "compare --rounds 1 --messages 100000000 --in-flight 10 --seconds 0.001 --warm-up 1";
    printed(run_in(&folder, &format!("{line} --broker x={url}")));
    let is_cut_short = |sample: &&Sample| matches!(sample.outcome, Outcome::Measured(figures) if (1..100_000).contains(&figures.messages));
    assert_eq!(record(&folder).samples.iter().filter(is_cut_short).count(), 80);
}

#[test]
fn a_broker_that_dies_under_load_has_failed_and_is_still_scored() {
    let (broker, _) = start();
    let folder = folder();
    let mut is_dead = false;
    let proxy = rewrite::proxy(broker.amqp_address(), move |frame, out| {
        is_dead |= frame.kind == FrameKind::Body;
        if is_dead { out.extend([0xFF; 16]) } else { frame.write(out) }
    });
    let url = url(&proxy, &broker);
    printed(run_in(&folder, &format!("{BRIEF} --rounds 2 --broker lebre={url}")));
    let last = record(&folder).samples.pop().unwrap();
    assert!(
        matches!(last.outcome, Outcome::Failed { reason } if reason.contains("did not come back"))
    );
    assert_eq!(json(run_in(&folder, "score --json"))["rounds"], 2);
}

#[test]
fn brokers_must_be_named_well() {
    error_output(run("compare --broker kafka"), "qpid, activemq, lavinmq or a URL");
    error_output(run("compare --broker lebre --broker lebre=amqp://127.0.0.1:1"), "two brokers");
    error_output(run("compare --broker lebre --pid lebre=1"), "no --broker URL does");
    error_output(run("compare --broker lebre --data-dir /dev/shm"), "a sync costs nothing");
}

#[test]
#[ignore = "installs three brokers; `make test-peers` runs it"]
fn every_peer_runs_the_whole_grid() {
    thread::scope(|scope| {
        for peer in ["rabbitmq", "qpid", "activemq"] {
            scope.spawn(move || {
                let folder = folder();
                printed(run_in(&folder, &format!("{BRIEF} --rounds 1 --broker {peer}")));
                assert_all_measured(&record(&folder), 80);
            });
        }
    });
}
