//! Nodes whose clocks are wrong, each on a machine of its own.

use lebre_conformance::cluster::{Cluster, Node};
use lebre_conformance::{FakeClock, Lebre, Session, queue, to};
use serde_json::json;

use super::fixture::{at_rest, each, lebre, queue_names, session, status_when};
use crate::features::clock::{DAY, HOUR, assert_stamps_are_right};

fn clocks(cluster: &Cluster) -> Vec<FakeClock> {
    let clock = |node: &Node| FakeClock::new(&node.data_dir.with_extension("clock"));
    cluster.nodes.iter().map(clock).collect()
}

/// Each queue gets a message that expires in an hour.
fn fill(session: &mut Session) {
    for name in queue_names() {
        session.call(queue(&name).durable().number("x-message-ttl", HOUR * 1000));
        session.publish(to(&name, "m"));
    }
}

#[track_caller]
fn assert_each_has(session: &mut Session, count: u32) {
    for name in queue_names() {
        assert_eq!(session.ready(&name), count, "in {name}");
    }
}

#[test]
fn a_node_that_is_a_day_fast_leads_nothing_and_is_named_until_its_clock_is_set() {
    let mut cluster = Cluster::start(3);
    fill(&mut session(&cluster.nodes[0].amqp));
    cluster.nodes[2].stop();
    let clock = clocks(&cluster).remove(2);
    clock.set(DAY);
    cluster.nodes[2].process = Some(Lebre::spawn(clock.install(&mut cluster.command(2))));
    cluster.nodes[2].await_service();

    let status = status_when(&cluster.nodes[0], "leaders are spread", |status| {
        status["is_balanced"] == true && status["is_settled"] == true
    });
    let mut client = session(&cluster.nodes[2].amqp);
    assert_each_has(&mut client, 1);
    assert_eq!(each(&status["nodes"], "leaders"), json!([8, 8, 0]));
    lebre(&cluster.nodes[0], "cluster status")
        .says("node c is running, but its clock is 1day ahead of the majority's");

    clock.set(0);
    assert_ne!(at_rest(&cluster.nodes[0])["nodes"][2]["leaders"], 0);
    assert_each_has(&mut client, 1);
    assert_stamps_are_right(&mut client, &cluster.nodes[2].http());
}
