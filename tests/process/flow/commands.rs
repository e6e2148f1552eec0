//! The command line, and services that are programs and endpoints.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use lebre_conformance::{Http, Run, wait_until};
use serde_json::{Value, json};

use super::fixture::Fixture;
use super::{endpoint, spawn_peer, start_peer};
use crate::BINARY;

#[test]
fn the_examples_run_across_three_peers() {
    let mut demo = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/flow/demo"));
    let run = Run::of(demo.arg(BINARY).env("LEBRE_RUNTIME_DIR", ""))
        .says("east")
        .says("south")
        .says("north");
    let results: Vec<Value> =
        run.stdout.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let [equation, boiler] = &results[..] else { panic!("{run:?}") };
    assert_eq!(
        equation["square"],
        (equation["a"].as_u64().unwrap() + equation["b"].as_u64().unwrap()).pow(2)
    );
    assert_eq!(boiler["alarm"], boiler["temperature"].as_f64().unwrap() > 500.0);
}

#[test]
fn the_first_process_of_the_manual_runs() {
    let mut blocks = include_str!("../../../docs/workflows.md")
        .split("```toml\n")
        .skip(1)
        .map(|block| block.split_once("```").unwrap().0);
    let fixture = Fixture::offering(&format!("command = ['true']\n{}", blocks.next().unwrap()));
    fs::write(fixture.folder.path().join("grow.toml"), blocks.next().unwrap()).unwrap();
    assert_eq!(fixture.flow(&["run", "grow.toml", "--input", r#"{"n": 3}"#]).stdout, "192\n");
}

#[test]
fn a_command_gets_json_and_its_key_and_no_shell_or_password() {
    let fixture = Fixture::offering(
        r#"command = ['sh', '-c', 'printf "{\"got\": %s, \"key\": \"%s\", \"rest\": \"%s\"}" "$(cat)" "$LEBRE_IDEMPOTENCY_KEY" "$0$LEBRE_AMQP_URL"', '$HOME;*']"#,
    );
    let text = "$(touch x) `y` \u{1b}[2J";
    let run = fixture
        .run(
            "inputs.text = 'text'",
            &["--id", "one", "--input", &json!({ "text": text }).to_string()],
        )
        .notes("t gave");
    assert_eq!(
        serde_json::from_str::<Value>(&run.stdout).unwrap(),
        json!({"t": {"got": {"text": text}, "key": "one/t/1", "rest": "$HOME;*"}})
    );
    let settings = "inputs.text = 'text'";
    let input = json!({ "text": text }).to_string();
    fixture
        .run(settings, &["--id", "one", "--input", &input])
        .notes("not started again")
        .says("one/t/1");
    fixture.run(settings, &["--id", "one"]).says("one/t/1");
    fixture
        .run(settings, &["--id", "one", "--input", r#"{"text": "other"}"#])
        .fails(1, "was used with another input");
    fixture
        .run("inputs.text = 'text + text'", &["--id", "one", "--input", &input])
        .fails(1, "another process");
    fixture.flow(&["list"]).says("completed");
    fixture.flow(&["history", "one"]).says("MESSAGES  AGENTS");
    fixture.flow(&["status", "two"]).fails(1, "there is no instance two");
    fixture.run("", &["--id", "a b"]).fails(1, "letters, digits");
    fixture.run("", &["--input", "[]"]).fails(1, "must be a JSON object");
}

#[test]
fn a_command_that_fails_is_retried_and_quoted_as_text() {
    let fixture = Fixture::script(
        r#"printf 'no\033[2J luck %s' "$LEBRE_ATTEMPT" >&2; exit $((63 + LEBRE_ATTEMPT))"#,
    );
    fixture
        .run("", &[])
        .fails(2, r#"task "t" failed 2 times: exit status: 65: no\u{1b}[2J luck 2"#);
    Fixture::script("echo hello").run("", &[]).fails(2, "the output is not JSON");
    Fixture::script("(while [ -e p.toml ]; do sleep 0.1; done) & echo {}")
        .run("", &[])
        .says(r#"{"t":{}}"#);
    Fixture::script("yes").run("", &[]).fails(2, "larger than 256 KiB");
}

#[test]
fn a_cancel_kills_a_command_and_its_children() {
    let fixture = Fixture::script("sleep 600 & echo $! > child; wait");
    let id = fixture.run("", &["--detach"]).stdout.trim().to_owned();
    let child = format!("/proc/{}/cmdline", fixture.noted("child"));
    wait_until("the instance is seen to run", || {
        fixture.flow(&["status", &id]).stdout.contains("running")
    });
    fixture.flow(&["cancel", &id]).says("is cancelled");
    wait_until("the child has gone", || fs::read(&child).unwrap_or_default().is_empty());
    fixture.run("", &["--id", &id]).fails(3, "cancelled: by an operator");
}

#[test]
fn a_command_goes_on_through_a_lost_connection() {
    let fixture = Fixture::script("echo $$ >> starts; until [ -e go ]; do sleep 0.05; done");
    let id = fixture.run("", &["--detach"]).stdout.trim().to_owned();
    let first = fixture.noted("starts");
    Http::new(fixture.lebre.http_address()).remove("connections/username/guest");
    wait_until("the task is back", || {
        fixture.flow(&["history", &id]).stdout.contains("t moves to ana")
    });
    fs::write(fixture.folder.path().join("go"), "").unwrap();
    fixture.run("", &["--id", &id]).says("{\"t\":{}}");
    assert_eq!(fixture.noted("starts"), first);
}

#[test]
fn an_endpoint_is_retried_unless_it_refuses() {
    let calls = AtomicUsize::new(0);
    let url = endpoint::serve(move |_, key, _| {
        ([503, 200, 404][calls.fetch_add(1, Ordering::SeqCst)], json!({ "key": key }))
    });
    let fixture = Fixture::offering(&format!("url = '{url}/t'"));
    fixture.run("", &["--id", "one"]).notes("HTTP 503").says(r#"{"t":{"key":"one/t/1"}}"#);
    fixture.run("", &[]).fails(2, r#"task "t" failed: HTTP 404"#);
}

#[test]
fn a_peer_with_a_faulty_file_or_login_does_not_start() {
    let fixture = Fixture::script("true");
    for (service, words) in [
        ("command = 'python3 add.py'", "line 2: expected a list of words"),
        ("command = ['./absent']", "there is no program"),
        ("headers = 'Authorization: secret'", "line 2: expected a table of texts"),
        ("description = 'x'", "it needs either a command"),
        ("url = 'ftp://127.0.0.1/'", "must begin with http"),
    ] {
        fs::write(fixture.folder.path().join("bad.toml"), format!("[services.t]\n{service}"))
            .unwrap();
        fixture.flow(&["peer", "bad.toml"]).fails(1, words);
    }
    let url = format!("amqp://guest:wrong@{}", fixture.lebre.amqp_address());
    Run::of(Command::new(BINARY).args(["flow", "peer", "--broker", &url]))
        .fails(1, "ACCESS_REFUSED");
}

#[test]
#[ignore = "make test-flow"]
fn a_python_worker_wins_a_task_and_is_replaced_when_it_goes() {
    let fixture = Fixture::script("cat");
    let url = format!("amqp://{}", fixture.lebre.amqp_address());
    let _east = start_peer(
        fixture.folder.path(),
        &url,
        "east",
        "services.square.command = ['echo', '{\"value\": 0}']",
    );
    let mut python = Command::new(std::env::var("LEBRE_PYTHON").unwrap());
    let worker = spawn_peer(
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/flow/worker.py")),
        &url,
    );
    fixture.flow(&["services", "python"]).says("Squares a number, in Python");
    fixture
        .run("service = 'square'", &["--id", "one", "--input", r#"{"value": 7}"#])
        .says(r#"{"t":{"value":49}}"#);
    fixture.flow(&["history", "one"]).says("t (as a worker)");
    fixture
        .run("service = 'square'\nretries = 0", &["--input", r#"{"value": 1e200}"#])
        .fails(2, "OverflowError");

    let text = "name = 'p'\nstart = 'w'\ntimers.w = { after = '2s', next = 'square' }\ntasks.square.inputs.value = '3'";
    fs::write(fixture.folder.path().join("late.toml"), text).unwrap();
    fixture.flow(&["run", "late.toml", "--id", "two", "--detach"]).says("two");
    drop(worker);
    fixture
        .flow(&["run", "late.toml", "--id", "two"])
        .notes("square moves to east: python has disconnected")
        .says("\"value\":0");
}
