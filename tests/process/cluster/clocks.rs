//! Nodes whose clocks are wrong, each on a machine of its own.

use lebre_conformance::cluster::{Cluster, Node};
use lebre_conformance::{FakeClock, Lebre, Session, queue, to};
use serde_json::json;

use crate::restart::clocks::{DAY, HOUR, assert_stamps_are_right};
use crate::support::cluster::{at_rest, each, lebre, queue_names, session, status_when};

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

/// Each node is slow or fast by its number of seconds.
fn start_with_clocks(seconds: [i64; 3]) -> (Cluster, Vec<FakeClock>) {
    let mut cluster = Cluster::plan(3);
    let clocks = clocks(&cluster);
    clocks.iter().zip(seconds).for_each(|(clock, seconds)| clock.set(seconds));
    start_all(&mut cluster, &clocks);
    (cluster, clocks)
}

fn start_all(cluster: &mut Cluster, clocks: &[FakeClock]) {
    for (index, clock) in clocks.iter().enumerate() {
        cluster.nodes[index].process =
            Some(Lebre::spawn(clock.install(&mut cluster.command(index))));
    }
    cluster.nodes.iter().for_each(Node::await_service);
}

#[test]
fn nothing_expires_when_all_the_clocks_are_corrected_one_by_one() {
    for wrong in [-2 * HOUR, DAY] {
        let (mut cluster, clocks) = start_with_clocks([wrong; 3]);
        at_rest(&cluster.nodes[0]);
        fill(&mut session(&cluster.nodes[0].amqp));
        for (clock, leaders) in clocks.iter().zip([json!([0, 8, 8]), json!([8, 8, 0])]) {
            clock.set(0);
            status_when(&cluster.nodes[0], "the node with the odd clock leads nothing", |status| {
                each(&status["nodes"], "leaders") == leaders
            });
        }
        clocks[2].set(0);
        assert_each_has(&mut session(&cluster.nodes[0].amqp), 1);

        cluster.nodes.iter_mut().for_each(Node::stop);
        clocks.iter().for_each(FakeClock::reboot);
        start_all(&mut cluster, &clocks);
        let mut client = session(&cluster.nodes[1].amqp);
        assert_each_has(&mut client, 1);
        assert_stamps_are_right(&mut client, &cluster.nodes[1].http());
    }
}

#[test]
fn nothing_expires_when_nodes_are_restarted_to_correct_their_clocks() {
    let (mut cluster, clocks) = start_with_clocks([-2 * HOUR; 3]);
    fill(&mut session(&cluster.nodes[0].amqp));
    cluster.nodes.iter_mut().for_each(Node::stop);
    for clock in &clocks {
        clock.set(0);
    }
    start_all(&mut cluster, &clocks);
    assert_each_has(&mut session(&cluster.nodes[0].amqp), 1);

    for (index, clock) in clocks.iter().enumerate() {
        cluster.nodes[index].stop();
        clock.set(2 * HOUR);
        clock.reboot();
        cluster.nodes[index].process =
            Some(Lebre::spawn(clock.install(&mut cluster.command(index))));
        cluster.nodes[index].await_service();
        status_when(&cluster.nodes[index], "leaders are spread", |status| {
            status["is_balanced"] == true && status["is_settled"] == true
        });
        assert_each_has(&mut session(&cluster.nodes[index].amqp), 1);
    }
}

#[test]
fn an_outage_that_a_majority_of_clocks_bears_out_counts_in_full() {
    let (mut cluster, clocks) = start_with_clocks([-DAY; 3]);
    fill(&mut session(&cluster.nodes[0].amqp));
    cluster.nodes.iter_mut().for_each(Node::stop);
    for clock in &clocks {
        clock.set(0);
        clock.reboot();
    }
    start_all(&mut cluster, &clocks);
    let mut client = session(&cluster.nodes[0].amqp);
    queue_names().for_each(|name| client.expect_ready(&name, 0));
}
