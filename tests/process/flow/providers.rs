//! Tasks whose providers are busy, gone or changed.

use std::fs;
use std::process::Command;

use lebre_conformance::wait_until;

use super::fixture::{Fixture, script};
use super::spawn_peer;

/// Writes a process with so many parallel tasks of one service.
fn write_parallel(fixture: &Fixture, count: usize, settings: &str) {
    let names: Vec<_> = (0..count).map(|n| format!("t{n}")).collect();
    let tasks: Vec<_> = names.iter().map(|name| format!("[tasks.{name}]\n{settings}")).collect();
    let text = format!("name = 'p'\nstart = {names:?}\n{}", tasks.join("\n"));
    fs::write(fixture.folder.path().join("p.toml"), text).unwrap();
}

#[test]
fn tasks_that_wait_go_to_an_idle_peer_unless_it_costs_more() {
    let fixture = Fixture::script("echo $LEBRE_TASK >> busy; until [ -e go ]; do sleep 0.05; done");
    let lines = |name| {
        fs::read_to_string(fixture.folder.path().join(name)).unwrap_or_default().lines().count()
    };
    write_parallel(&fixture, 12, "service = 't'");
    fixture.flow(&["run", "p.toml", "--id", "one", "--detach"]).says("one");
    wait_until("the provider is full", || lines("busy") == 4);

    let offer = |file| format!("[services.t]\n{}", script(&format!("echo x >> {file}")));
    let _costly = fixture.another_peer("costly", &format!("{}\ncost = 2", offer("costly")));
    let _idle = fixture.another_peer("idle", &offer("idle"));
    wait_until("the idle peer has done the rest", || lines("idle") == 8);
    fixture.touch("go");
    fixture.flow(&["run", "p.toml", "--id", "one"]).notes("moves to idle: it was waiting for ana");
    assert_eq!(["busy", "idle", "costly"].map(lines), [4, 8, 0]);
}

#[test]
fn status_says_why_a_task_has_no_provider() {
    let fixture =
        Fixture::offering(&format!("{}\noutputs.n = 'number'", script("echo > began; sleep 600")));
    fixture.run("", &["--id", "one", "--detach"]).says("one");
    fixture.noted("began");
    fixture.peer.send_kill();
    let shows =
        |text: &str| wait_until(text, || fixture.flow(&["status", "one"]).stdout.contains(text));
    shows("without a provider: no peer has taken it over");

    let _changed =
        fixture.another_peer("ana", "services.t = { command = ['true'], outputs.m = 'number' }");
    shows(r#"without a provider: "t" of peer "ana" does not fit: it gives no "n""#);
}

/// A worker whose calls take a second each, four at a time, and which notes each call.
const SLOW_WORKER: &str = "import sys, time
sys.dont_write_bytecode = True
sys.path.insert(0, sys.argv[1])
import worker
def square(inputs):
    print('x', file=open('calls', 'a'))
    time.sleep(1)
    return inputs
worker.square = square
worker.main()";

#[test]
#[ignore = "make test-flow"]
fn a_timeout_does_not_count_the_wait_for_a_worker() {
    let fixture = Fixture::script("true");
    let mut python = Command::new(std::env::var("LEBRE_PYTHON").unwrap());
    python.args(["-c", SLOW_WORKER, concat!(env!("CARGO_MANIFEST_DIR"), "/examples/flow")]);
    let url = format!("amqp://{}", fixture.lebre.amqp_address());
    let _worker = spawn_peer(python.current_dir(fixture.folder.path()), &url);
    write_parallel(
        &fixture,
        20,
        "service = 'square'\ninputs.value = '1'\ntimeout = '3s'\nretries = 0",
    );
    fixture.flow(&["run", "p.toml"]).says(r#""t19":{"value":1}"#);
    assert_eq!(fixture.noted("calls").lines().count(), 20);
}
