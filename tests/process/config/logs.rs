//! The log's formats, levels and destinations.

use std::fs;

use lebre_conformance::queue;
use serde_json::Value;

use crate::support::work_dir::{WorkDir, accepts};

const FORGER: &str = "eve\n2030-01-01T00:00:00Z [error] forged \u{1b}[2J";

#[test]
fn each_output_has_its_own_format_and_level() {
    let work_dir = WorkDir::new(
        "log.console = true\nlog.console.level = warning\n\
         log.dir = logs\nlog.file = broker.log\nlog.file.formatter = json\ncluster_name = a#b",
    );
    let mut lebre = work_dir.start();
    lebre.terminate();
    lebre.wait();

    let text = fs::read_to_string(work_dir.path("logs/broker.log")).unwrap();
    let events: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let event =
        |text| events.iter().find(|event| event["msg"].as_str().unwrap().contains(text)).unwrap();
    assert_eq!(event("cluster_name")["level"], "warning");
    assert_eq!(event("resource limits")["disk_free_limit"], 1_000_000_000);
    assert!(event("stopping")["time"].as_str().unwrap().ends_with('Z'));
    assert!(lebre.logged("cluster_name").contains(" [warning] "));
    assert_eq!(lebre.log().len(), 1);
}

#[test]
fn a_client_cannot_forge_a_line_or_get_its_password_logged() {
    for format in ["plaintext", "json"] {
        let work_dir =
            WorkDir::new(&format!("log.console.formatter = {format}\nlog.console.level = debug"));
        let lebre = work_dir.start();
        assert!(!accepts(&lebre, "guest", "hunter2"));
        assert!(!crate::connect(&lebre).finds(queue(FORGER).passive()));
        let line = lebre.logged("forged");
        assert!(line.contains("eve") && !line.contains('\u{1b}'), "{line}");
        assert_eq!(serde_json::from_str::<Value>(&line).is_ok(), format == "json");
        assert!(!lebre.log().concat().contains("hunter2"));
    }
}

#[test]
fn a_failed_start_reaches_the_log_file() {
    let work_dir = WorkDir::new("log.file = broker.log\nload_definitions = a.json");
    work_dir.write("a.json", "{");
    assert!(work_dir.refusal().contains("cannot import a.json"));
    let logged = fs::read_to_string(work_dir.path("broker.log")).unwrap();
    assert!(logged.contains("[error] cannot import a.json"), "{logged}");
}

#[test]
fn a_category_can_be_quietened() {
    for level in ["warning", "none"] {
        let work_dir = WorkDir::new(&format!("log.connection.level = {level}"));
        let lebre = work_dir.start();
        assert!(!accepts(&lebre, "guest", "wrong"));
        lebre.terminate();
        lebre.logged("stopping");
        assert_eq!(lebre.log().concat().contains("login refused"), level == "warning");
    }
}
