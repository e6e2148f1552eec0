//! Steps that the tests of clusters share.

use std::process::Command;

use lebre_conformance::cluster::Node;
use lebre_conformance::raw::Raw;
use lebre_conformance::{Run, Session, pause, queue, to, wait_until};
use serde_json::{Value, json};

use crate::BINARY;

/// Enough for every node to lead some.
const QUEUES: usize = 24;

/// Waits for a status of which `holds` is true.
#[track_caller]
pub fn status_when(node: &Node, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let mut status = Value::Null;
    wait_until(what, || {
        status = node.http().get("cluster").json();
        // Each status request is work for every node, so the polls are spaced out.
        holds(&status) || {
            pause(100);
            false
        }
    });
    status
}

#[track_caller]
pub fn at_rest(node: &Node) -> Value {
    status_when(node, "the cluster is at rest", |status| {
        status["is_settled"] == true
            && status["is_balanced"] == true
            && status["problems"] == json!([])
    })
}

/// One field of each item.
pub fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// One count of each node, least first.
pub fn counts(status: &Value, field: &str) -> Vec<u64> {
    let mut counts: Vec<_> = serde_json::from_value(each(&status["nodes"], field)).unwrap();
    counts.sort_unstable();
    counts
}

pub fn session(address: &str) -> Session {
    Session::new(Raw::open(address, "/"))
}

pub fn queue_names() -> impl Iterator<Item = String> {
    (0..QUEUES).map(|number| format!("q{number:02}"))
}

/// Each queue gets a persistent message, whose body is the queue's name.
pub fn fill(address: &str) {
    let mut session = session(address);
    for name in queue_names() {
        session.call(queue(&name).durable());
        session.publish(to(&name, &name).with(|properties| properties.with_delivery_mode(2)));
    }
}

/// Takes every ready message, with acks, since a delivery that needs none may come twice if the
/// leader changes.
pub fn take_all(session: &mut Session, queue: &str) -> Vec<String> {
    (0..session.ready(queue)).map(|_| session.take(queue).body).collect()
}

#[track_caller]
pub fn assert_filled(address: &str) {
    let mut session = session(address);
    queue_names().for_each(|name| assert_eq!(take_all(&mut session, &name), [name]));
}

/// Runs a command on the node's local socket. It times out after a minute, unless the line has a
/// `--timeout`.
pub fn lebre(node: &Node, line: &str) -> Run {
    let (program, rest) = line.split_once(' ').unwrap();
    let mut command = Command::new(BINARY);
    command.arg(program).args(rest.split(' ')).arg("--data-dir").arg(&node.data_dir);
    Run::of(if line.contains("--timeout") { &mut command } else { command.args(["-t", "60"]) })
}
