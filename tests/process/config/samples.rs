//! The files in `conformance/samples/conf`, each of which RabbitMQ has accepted or refused.

use std::fs;

use lapin::protocol::connection::Tune;
use lebre_conformance::raw::Raw;
use lebre_conformance::raw::method::guest_login;
use lebre_conformance::{Http, Lebre};
use serde_json::{Value, json};

use crate::support::work_dir::{WorkDir, accepts};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/conformance/samples/conf");

fn read(name: &str) -> String {
    fs::read_to_string(format!("{SAMPLES}/{name}")).unwrap()
}

fn work_dir(sample: &str) -> WorkDir {
    let work_dir = WorkDir::new(&read(&format!("{sample}.conf")));
    work_dir.write("definitions.json", read("definitions.json"));
    work_dir
}

fn tuning(lebre: &Lebre) -> Tune {
    let mut raw = Raw::connect(lebre.amqp_address());
    raw.greet();
    raw.call(guest_login(&[])).tune()
}

fn limits(node: &Value) -> [u64; 2] {
    ["mem_limit", "disk_free_limit"].map(|name| node[name].as_u64().unwrap())
}

#[test]
fn bad_files_stop_the_start_before_anything_is_created() {
    let cases = [
        ("unknown-key", "heartbeet: no such key; did you mean heartbeat?"),
        ("bad-value", "heartbeat: expected a number from 0 to 65535"),
        ("environment-variable", "default_user: $(BROKER_USER) is neither"),
    ];
    for (sample, reason) in cases {
        let work_dir = work_dir(sample);
        let message = work_dir.refusal();
        assert!(message.starts_with(&format!("lebre: rabbitmq.conf:1: {reason}")), "{message}");
        assert!(!work_dir.path("lebre-data").exists());
    }
}

#[test]
fn clients_are_offered_what_the_file_says() {
    for (sample, expected) in [("crlf-no-final-newline", (15, 64)), ("repeated-key", (20, 2047))] {
        let tune = tuning(&work_dir(sample).start());
        assert_eq!((tune.heartbeat, tune.channel_max), expected);
    }
}

#[test]
fn sizes_have_rabbitmqs_units_and_absolute_wins() {
    let cases =
        [("size-units", [512 << 20, 1 << 30]), ("both-watermarks", [3_000_000_000, 500_000_000])];
    for (sample, expected) in cases {
        // The watermark is capped by the memory that there is.
        let text = read(&format!("{sample}.conf")) + "total_memory_available_override_value = 8GB";
        let work_dir = WorkDir::new(&text);
        let lebre = work_dir.start();
        assert_eq!(limits(&Http::new(lebre.http_address()).read("nodes")[0]), expected);
    }
}

#[test]
fn a_comment_starts_anywhere_but_in_quotes() {
    let work_dir = work_dir("inline-comments");
    let lebre = work_dir.start();
    let http = Http::new(lebre.http_address()).with_credentials(Some("guest:abc"));
    assert_eq!(http.read("cluster-name"), json!({"name": "north # one"}));
    assert_eq!(http.read("nodes")[0]["disk_free_limit"], 1_000_000_000);
    lebre.logged("rabbitmq.conf:3: default_pass: the value ends at its #");
}

#[test]
fn keys_that_do_nothing_are_named_once() {
    let cases = [
        ("erlang-tuning", "raft.wal_max_size_bytes"),
        ("other-plugin-keys", "mqtt.allow_anonymous"),
        ("container-3.7-style", "hipe_compile"),
        ("classic-cluster", "this node runs ALONE"),
    ];
    for (sample, named) in cases {
        let work_dir = work_dir(sample);
        let lebre = work_dir.start();
        assert!(accepts(&lebre, "guest", "guest"));
        lebre.terminate();
        lebre.logged("stopping");
        assert_eq!(lebre.log().concat().matches(named).count(), 1, "{sample}");
    }
}

#[test]
fn definitions_load_in_every_spelling_and_no_default_user_is_made() {
    for spelling in ["backend", "core", "management"] {
        let work_dir = work_dir(&format!("load-definitions-{spelling}"));
        let mut lebre = work_dir.start();
        assert!(!accepts(&lebre, "guest", "guest"));
        lebre.logged("there are no users");
        lebre.kill();

        work_dir.configure("load_definitions = users.json");
        work_dir.write("users.json", super::definitions::ADMINISTRATOR);
        let lebre = work_dir.start();
        assert_eq!(super::definitions::queues(&lebre), ["jobs"]);
    }
}

#[test]
fn a_production_file_sets_up_its_user_vhost_and_metrics_port() {
    let work_dir = work_dir("production-single-node");
    work_dir.write("conf.d/free-port.conf", "prometheus.tcp.port = 0");
    let lebre = Lebre::spawn(work_dir.command().args(["--config", "conf.d"]));
    assert!(accepts(&lebre, "app", "app-pass") && !accepts(&lebre, "guest", "guest"));

    let http = Http::new(lebre.http_address()).with_credentials(Some("app:app-pass"));
    let all =
        json!({"user": "app", "vhost": "shop", "configure": ".*", "write": ".*", "read": ".*"});
    assert_eq!(http.read("permissions"), json!([all]));
    let metrics = lebre.other_addresses("http://")[0];
    let get = |path| Http::new(metrics).with_credentials(None).get(path);
    let limit = "rabbitmq_disk_space_available_limit_bytes 2000000000";
    assert!(get("/metrics").body.contains(limit));
    assert_eq!(get("/api/overview").status, 404);
    assert!(!lebre.log().concat().contains("[info]"));
}

#[test]
fn the_environment_names_the_first_user_only() {
    let work_dir = work_dir("environment-variable");
    let start = |password| {
        let variables = [
            ("BROKER_USER", "ana"),
            ("RABBITMQ_DEFAULT_PASS", password),
            ("RABBITMQ_DEFAULT_VHOST", "v"),
        ];
        Lebre::spawn(work_dir.command().envs(variables))
    };
    start("first").kill();
    let lebre = start("second");
    assert!(!accepts(&lebre, "ana", "second"));
    let http = Http::new(lebre.http_address()).with_credentials(Some("ana:first"));
    assert_eq!(http.read("vhosts?columns=name"), json!([{"name": "v"}]));
}

#[test]
fn check_prints_what_takes_effect_and_starts_nothing() {
    let work_dir = WorkDir::new("default_pass = hunter2\nheartbeat = 5\nhipe_compile = false");
    let output = work_dir.command().arg("--check").output().unwrap();
    let expected = "heartbeat = 5\ndefault_pass = (hidden)\nlistens on amqp://127.0.0.1:0\n\
        listens on http://127.0.0.1:0\n";
    assert!(String::from_utf8(output.stderr).unwrap().contains("or plugins: hipe_compile"));
    assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
    assert!(output.status.success() && !work_dir.path("lebre-data").exists());
}
