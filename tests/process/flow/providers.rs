//! Tasks whose providers are busy, gone or changed.

use std::fs;
use std::process::Command;

use lebre_conformance::wait_until;

use super::Peer;
use super::site::{Site, script};

/// Writes a process with so many parallel tasks of one service.
fn write_parallel(site: &Site, count: usize, settings: &str) {
    let names: Vec<_> = (0..count).map(|n| format!("t{n}")).collect();
    let tasks: Vec<_> = names.iter().map(|it| format!("[tasks.{it}]\n{settings}")).collect();
    let text = format!("name = 'p'\nstart = {names:?}\n{}", tasks.join("\n"));
    fs::write(site.folder.path().join("p.toml"), text).unwrap();
}

#[test]
fn tasks_that_wait_go_to_an_idle_peer_unless_it_costs_more() {
    let site = Site::script("echo $LEBRE_TASK >> busy; until [ -e go ]; do sleep 0.05; done");
    let lines = |name| {
        fs::read_to_string(site.folder.path().join(name)).unwrap_or_default().lines().count()
    };
    write_parallel(&site, 12, "service = 't'");
    site.flow(&["run", "p.toml", "--id", "one", "--detach"]).says("one");
    wait_until("it is full", || lines("busy") == 4);

    let offer = |file| format!("[services.t]\n{}", script(&format!("echo x >> {file}")));
    let _costly = site.another_peer("costly", &format!("{}\ncost = 2", offer("costly")));
    let _idle = site.another_peer("idle", &offer("idle"));
    wait_until("the idle peer has done the rest", || lines("idle") == 8);
    site.touch("go");
    site.flow(&["run", "p.toml", "--id", "one"]).notes("moves to idle: it was waiting for ana");
    assert_eq!(["busy", "idle", "costly"].map(lines), [4, 8, 0]);
}

#[test]
fn status_says_why_a_task_has_no_provider() {
    let mut site =
        Site::offering(&format!("{}\noutputs.n = 'number'", script("echo > began; sleep 600")));
    site.run("", &["--id", "one", "--detach"]).says("one");
    site.noted("began");
    site.peer.0.kill().unwrap();
    let shows =
        |text: &str| wait_until(text, || site.flow(&["status", "one"]).stdout.contains(text));
    shows("without a provider: no peer has taken it over");

    let _changed =
        site.another_peer("ana", "services.t = { command = ['true'], outputs.m = 'number' }");
    shows(r#"without a provider: "t" of peer "ana" does not fit: it gives no "n""#);
}

/// Its calls take a second each, four at a time, and it notes each.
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
    let site = Site::script("true");
    let mut python = Command::new(std::env::var("LEBRE_PYTHON").unwrap());
    python.args(["-c", SLOW_WORKER, concat!(env!("CARGO_MANIFEST_DIR"), "/examples/flow")]);
    let url = format!("amqp://{}", site.lebre.amqp_address());
    let _worker = Peer::ready(python.current_dir(site.folder.path()), &url);
    write_parallel(
        &site,
        20,
        "service = 'square'\ninputs.value = '1'\ntimeout = '3s'\nretries = 0",
    );
    site.flow(&["run", "p.toml"]).says(r#""t19":{"value":1}"#);
    assert_eq!(site.noted("calls").lines().count(), 20);
}
