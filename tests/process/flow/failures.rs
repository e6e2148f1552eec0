//! Policies, lost peers and unusable output, and what an instance makes of them.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use lebre_conformance::{Http, wait_until};
use serde_json::{Value, json};

use super::fixture::{Fixture, script};

const UNTIL_GO: &str = "echo $$ >> starts; until [ -e go ]; do sleep 0.05; done";
const UNDO: &str = r#"echo "$LEBRE_UNDOES $LEBRE_OUTCOME $(cat)" >> undone"#;

fn detach(fixture: &Fixture, settings: &str) -> String {
    fixture.run(settings, &["--detach"]).stdout.trim().to_owned()
}

fn entries(fixture: &Fixture, id: &str, event: &str) -> Vec<Value> {
    let history: Value =
        serde_json::from_str(&fixture.flow(&["history", id, "--json"]).stdout).unwrap();
    let all = history["entries"].as_array().unwrap().iter();
    all.filter(|entry| entry["event"] == event).cloned().collect()
}

#[test]
fn no_policy_strands_an_instance() {
    let fixture = Fixture::script(UNTIL_GO);
    let http = Http::new(fixture.lebre.http_address());
    let drops_all = json!({"message-ttl": 0, "delivery-limit": 0, "max-length": 0});
    for (name, apply_to, pattern, definition) in [
        ("queues", "classic_queues", ".*", drops_all),
        ("streams", "streams", ".*(?<!history)$", json!({"max-length-bytes": 1})),
    ] {
        let policy = json!({"pattern": pattern, "apply-to": apply_to, "definition": definition});
        http.write(&format!("policies/%2F/{name}"), &policy);
    }
    http.write("queues/%2F/flow.instances.mine", &json!({"durable": true}));
    assert_eq!(http.read("queues/%2F/flow.instances.mine")["policy"], "queues");

    let id = detach(&fixture, "");
    fixture.noted("starts");
    for name in ["flow.instances", "flow.requests", "flow.index", &format!("flow.instance.{id}")] {
        let queue = http.read(&format!("queues/%2F/{name}"));
        assert!(queue["skipped_policies"].to_string().contains("state of workflows"), "{queue}");
    }
    fixture.peer.send_kill();
    wait_until("the plan is back", || {
        http.read("queues/%2F/flow.instances")["messages_ready"] == 1
    });
    let _other = fixture.another_peer("bia", "[services.t]\ncommand = ['true']");
    fixture.run("", &["--id", &id]).says(r#"{"t":{}}"#);
}

#[test]
fn an_instance_fails_if_its_stream_is_deleted() {
    let fixture = Fixture::script(UNTIL_GO);
    let id = detach(&fixture, "");
    fixture.noted("starts");
    Http::new(fixture.lebre.http_address()).remove(&format!("queues/%2F/flow.instance.{id}"));
    fixture.run("", &["--id", &id]).fails(2, "its stream was deleted");
}

#[test]
fn a_task_that_may_have_had_its_effect_is_undone() {
    let undo = "compensation = 'undo'\nretries = 0\noutputs.charge = 'string'
[tasks.undo]\ninputs = { charge = { from = 't.charge', type = 'string' }, card = 'card' }";
    let cases = [
        (r#"echo charging; echo '{"charge": "c1"}' "#, "", "It gave: charging"),
        (r#"echo '{"charge": 1}' "#, "", r#"It gave: {"charge":1}"#),
        ("trap '' TERM; sleep 3; echo > undone", "timeout = '200ms'", "took longer than"),
        ("sleep 600", "wait = '200ms'", "had no result in"),
        ("kill -KILL $$", "", "SIGKILL"),
    ];
    let check = |(task, settings, reason): (&str, &str, &str)| {
        let fixture =
            Fixture::offering(&format!("{}\n[services.undo]\n{}", script(task), script(UNDO)));
        let options = ["--id", "one", "--input", r#"{"card": 7}"#];
        fixture.run(&format!("{settings}\n{undo}"), &options).fails(2, reason);
        assert_eq!(fixture.noted("undone"), r#"one/t/1 unknown {"card":7}"#);
        // A command that goes on after SIGTERM has had its effect before the compensation.
        let undone = fs::read_to_string(fixture.folder.path().join("undone")).unwrap();
        assert_eq!(undone.starts_with('\n'), task.starts_with("trap"));
    };
    thread::scope(|scope| {
        for case in cases {
            scope.spawn(move || check(case));
        }
    });

    let fixture =
        Fixture::offering(&format!("command = ['false']\n[services.undo]\n{}", script(UNDO)));
    fixture.run(undo, &["--input", r#"{"card": 7}"#]).fails(2, "exit status: 1");
    assert!(!fixture.folder.path().join("undone").exists());
}

#[test]
fn a_task_that_kills_its_peer_fails_in_the_end() {
    let killer = script("echo $LEBRE_ATTEMPT >> attempts; kill -KILL $PPID");
    let fixture = Fixture::offering("command = ['true']\ncost = 1000");
    let service = format!("[services.t]\n{killer}");
    let _peers: Vec<_> = (0..7).map(|n| fixture.another_peer(&format!("p{n}"), &service)).collect();
    fixture.run("retries = 0", &[]).fails(2, "its peer went while it was running, 5 times");
    assert!(fixture.noted("attempts").ends_with("2\n3\n4\n5"));
}

#[test]
fn a_peer_that_is_told_to_stop_finishes_its_calls_and_begins_no_more() {
    let mut fixture = Fixture::script(UNTIL_GO);
    let id = detach(&fixture, "");
    let first = fixture.noted("starts");
    fixture.peer.terminate();
    wait_until("the peer offers nothing", || {
        fixture.flow(&["services", "--json"]).stdout.trim() == "[]"
    });
    fixture.touch("go");
    assert!(fixture.peer.wait().success());

    let _other = fixture.another_peer("bia", &format!("[services.t]\n{}", script(UNTIL_GO)));
    fixture.run("", &["--id", &id]).says(r#"{"t":{}}"#);
    assert_eq!(fixture.noted("starts"), first);
}

#[test]
fn a_command_gets_sigterm_when_it_overruns_or_its_peer_is_killed() {
    let tidy = r"trap 'echo tidying >&2; echo done >> tidied; exit' TERM; echo $$ >> starts; sleep 600 & wait";
    let fixture = Fixture::script(tidy);
    fixture.run("timeout = '1s'\nretries = 0", &[]).fails(2, "took longer than 1s");
    assert_eq!(fixture.noted("tidied"), "done");

    let fixture = Fixture::script("trap '' TERM; echo $$ >> starts; sleep 600");
    detach(&fixture, "");
    let command = format!("/proc/{}/cmdline", fixture.noted("starts"));
    fixture.peer.send_kill();
    wait_until("the command has gone", || fs::read(&command).unwrap_or_default().is_empty());
}

#[test]
fn an_endpoint_is_left_alone_for_as_long_as_it_asks() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let fixture = Fixture::offering(&format!("url = 'http://{}/'", listener.local_addr().unwrap()));
    let server = thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        assert!(socket.read(&mut [0; 4096]).unwrap() > 0);
        socket
            .write_all(b"HTTP/1.1 429 X\r\nretry-after: 3600\r\ncontent-length: 0\r\n\r\n")
            .unwrap();
        socket
    });
    let id = detach(&fixture, "");
    let _socket = server.join().unwrap();
    wait_until("the task has failed", || !entries(&fixture, &id, "failed").is_empty());
    let failed_at = entries(&fixture, &id, "failed")[0]["at"].as_u64().unwrap();
    let due = std::time::UNIX_EPOCH + std::time::Duration::from_millis(failed_at + 3_600_000);
    fixture
        .flow(&["status", &id])
        .says(&format!("due at {}", humantime::format_rfc3339_millis(due)));
}

#[test]
fn names_are_printed_as_they_are_written() {
    let fixture = Fixture::script("true");
    for name in ["ที่นี่", "cafe\u{301}"] {
        fixture
            .run(&format!("service = '{name}'"), &[])
            .fails(1, &format!("the service \"{name}\""));
    }
}
