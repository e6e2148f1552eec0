//! What clients of the other nodes see when one is lost. Each test uses enough queues for some to
//! be led by the node that goes.

use std::fs;

use lebre_conformance::cluster::Cluster;
use lebre_conformance::disk::{DiskFault, DiskSwitch};
use lebre_conformance::raw::method::{self, BASIC_CANCEL};
use lebre_conformance::{Broker, Lebre, Session, queue, stream, string, to, wait_until};

use crate::support::cluster::{at_rest, counts, status_when, take_all};

const QUEUES: usize = 24;

fn names() -> impl Iterator<Item = String> {
    (0..QUEUES).map(|number| format!("q{number}"))
}

fn start() -> (Cluster, Vec<Broker>) {
    let cluster = Cluster::start(3);
    at_rest(&cluster.nodes[0]);
    let brokers = cluster.brokers();
    (cluster, brokers)
}

/// Each queue gets a transient message, whose body is the queue's name.
fn fill(session: &mut Session) {
    for name in names() {
        session.call(queue(&name).durable());
        session.publish(to(&name, &name).with(|properties| properties.with_delivery_mode(1)));
    }
}

#[test]
fn consumers_keep_what_they_hold_and_go_on() {
    let (mut cluster, brokers) = start();
    let mut publisher = brokers[1].session();
    let mut consumer = brokers[2].session();
    fill(&mut publisher);
    let take_one = |name: String| {
        consumer.consume(&name, &name, 1, []);
        consumer.delivery()
    };
    let held: Vec<_> = names().map(take_one).collect();

    cluster.nodes[0].kill();
    for name in names() {
        publisher.publish(to(&name, "second"));
        assert_eq!(publisher.ready(&name), 1, "the first is still held, and fills the prefetch");
    }
    for message in held {
        consumer.ack(&message);
        let next = consumer.delivery();
        assert_eq!((&next.consumer, &*next.body), (&message.consumer, "second"));
        consumer.ack(&next);
    }
    consumer.call(method::channel_close());
    names().for_each(|name| assert_eq!(publisher.ready(&name), 0));
}

#[test]
fn what_a_dead_node_held_is_redelivered_and_its_own_queues_go() {
    let (mut cluster, brokers) = start();
    let mut doomed = brokers[0].session();
    let mut survivor = brokers[1].session();
    fill(&mut doomed);
    names().for_each(|name| drop(doomed.get(&name)));
    doomed.call(queue("exclusive").exclusive());
    doomed.call(queue("transient"));
    survivor.publish(to("exclusive", "across"));
    assert_eq!(doomed.drain("exclusive"), ["across"]);
    let mut watcher = brokers[2].raw();
    watcher.call(method::consume("transient", "c"));

    cluster.nodes[0].kill();
    assert_eq!(watcher.receive().id, BASIC_CANCEL);
    for name in names() {
        survivor.expect_ready(&name, 1);
        let message = survivor.take(&name);
        assert!(message.redelivered && message.body == name);
    }
    survivor.call(queue("exclusive").exclusive());
    assert!(!watcher.finds(queue("transient").passive()));
}

#[test]
fn stream_readers_miss_and_repeat_nothing_through_a_rolling_restart() {
    let (mut cluster, brokers) = start();
    let mut publisher = brokers[2].session();
    let mut reader = brokers[2].session();
    for name in names() {
        publisher.call(stream(&name));
        publisher.publish(to(&name, "too early"));
        reader.consume(&name, &name, 10, [("x-stream-offset", string("next"))]);
    }
    for (offset, node) in (1..).zip([0, 1]) {
        cluster.nodes[node].stop();
        for name in names() {
            publisher.publish(to(&name, "news"));
            let message = reader.delivery();
            assert_eq!((message.offset(), message.consumer), (offset, name));
        }
        cluster.start_node(node);
        cluster.nodes[node].await_service();
    }
    reader.assert_no_delivery();
}

#[test]
fn a_node_without_a_majority_closes_its_clients_and_comes_back_with_it() {
    let (mut cluster, brokers) = start();
    fill(&mut brokers[0].session());
    let mut client = brokers[0].raw();
    cluster.nodes[1].kill();
    cluster.nodes[2].kill();

    let close = client.receive_close();
    assert!(close.code == 320 && close.text.contains("lost touch"), "{close:?}");
    assert!(!cluster.nodes[0].is_in_service());
    brokers[0].socket().assert_dropped();

    cluster.start_node(1);
    cluster.nodes[0].await_service();
    let mut session = brokers[0].session();
    names().for_each(|name| assert_eq!(take_all(&mut session, &name), [name]));
}

#[test]
fn a_leader_whose_disk_stalls_is_replaced_and_takes_its_share_again() {
    let mut cluster = Cluster::plan(3);
    let stall = DiskSwitch::of(&cluster.nodes[0].data_dir, DiskFault::Stalled);
    cluster.nodes[0].process = Some(Lebre::spawn(stall.install(&mut cluster.command(0))));
    (1..3).for_each(|index| cluster.start_node(index));
    at_rest(&cluster.nodes[1]);
    let mut session = cluster.brokers()[1].session();
    fill(&mut session);

    stall.set(true).unwrap();
    names().for_each(|name| session.publish(to(&name, "second")));
    session.call(queue("declared meanwhile").durable());
    let status = status_when(&cluster.nodes[1], "it leads nothing", |status| {
        status["nodes"][0]["leaders"] == 0
    });
    names().for_each(|name| session.publish(to(&name, "third")));
    assert_eq!(status["tolerates_losses"], 0);
    assert!(status["nodes"][0]["problem"].as_str().unwrap().contains("disk"), "{status}");

    stall.set(false).unwrap();
    assert_eq!(counts(&at_rest(&cluster.nodes[1]), "leaders"), [5, 5, 6]);
    names().for_each(|name| assert_eq!(take_all(&mut session, &name), [&*name, "second", "third"]));
}

#[test]
fn every_node_can_be_wiped_in_turn() {
    let (mut cluster, brokers) = start();
    fill(&mut brokers[0].session());
    for index in 0..3 {
        cluster.nodes[index].kill();
        fs::remove_dir_all(&cluster.nodes[index].data_dir).unwrap();
        cluster.start_node(index);
        cluster.nodes[index].await_service();
        let is_rebuilt = || cluster.nodes[index].http().read("cluster")["is_settled"] == true;
        wait_until("the node is rebuilt", is_rebuilt);
    }
    let mut session = brokers[0].session();
    names().for_each(|name| assert_eq!(take_all(&mut session, &name), [name]));
}
