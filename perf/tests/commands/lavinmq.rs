//! Starting a given LavinMQ program, for which a script around lebre stands in.

use std::fs;
use std::path::Path;
use std::process::Output;

use lebre_conformance::lebre_binary;

use crate::compare::{BRIEF, assert_all_measured, record};
use crate::{assert_fails, command, error_output, folder, json, printed, run, run_in, start};

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fake-lavinmq");

/// Also asserts that the program had default settings, and that neither it nor its folder is left.
fn run_with_lavinmq(folder: &Path, line: &str) -> Output {
    let start_record = folder.join("start");
    let mut command = command(folder, line);
    command.args(["--lavinmq", PROGRAM]).env("LAVINMQ_SYNC", "false");
    command.env("LEBRE_BIN", lebre_binary()).env("START_RECORD", &start_record);
    let output = command.output().unwrap();
    let start_record = fs::read_to_string(start_record).unwrap();
    let value = |name| start_record.lines().find_map(|line| line.strip_prefix(name));
    assert_eq!(value("--bind="), Some("127.0.0.1"));
    assert_eq!(value("LAVINMQ_SYNC="), None);
    let own_folder = Path::new(value("LAVINMQ_CONFIGURATION_DIRECTORY=").unwrap());
    assert!(own_folder.starts_with(folder.canonicalize().unwrap()) && !own_folder.exists());
    assert!(!Path::new("/proc").join(start_record.lines().next().unwrap()).exists());
    output
}

#[test]
fn load_measures_it_after_the_other_brokers_with_its_cpu_time() {
    let (_broker, url) = start();
    let line = format!("load lockstep --messages 20 --broker a={url} --json");
    let brokers = &json(run_with_lavinmq(folder().path(), &line))[0]["brokers"];
    assert_eq!([&brokers[0]["broker"], &brokers[1]["broker"]], ["a", "lavinmq"]);
    assert_eq!(brokers[1]["rounds"][0]["delivered"], 20);
    assert!(brokers[1]["cpu_us_per_message"].as_f64() > Some(0.0));
}

#[test]
fn it_is_stopped_when_the_load_fails() {
    let output = run_with_lavinmq(folder().path(), "load ping --broker amqp://127.0.0.1:0");
    error_output(output, "cannot connect");
}

#[test]
fn it_is_compared_and_scored() {
    let folder = folder();
    printed(run_with_lavinmq(folder.path(), &format!("{BRIEF} --rounds 1 --broker lavinmq")));
    assert_all_measured(&record(&folder), 80);
    assert_eq!(json(run_in(&folder, "score --json"))["standings"][0]["broker"], "lavinmq");
}

#[test]
fn a_program_that_cannot_serve_is_named() {
    assert_fails("ping --lavinmq missing", "lavinmq: cannot run");
    assert_fails("ping --lavinmq /bin/false", "lavinmq: it ended with");
    assert_fails("ping --lavinmq /bin/false --data-dir /dev/shm", "a sync costs nothing");
    error_output(run("compare --broker lavinmq"), "needs --lavinmq");
}
