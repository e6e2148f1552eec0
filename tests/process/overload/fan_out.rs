//! One message that becomes many.

use lebre_conformance::raw::method::{ack, bind, get, publish};
use lebre_conformance::{Session, queue, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::fixture::{self, Fixture, PERSISTENT};
use super::{KIB, LARGE, MIB};

on_one_node_and_three!(
    messages_to_a_thousand_durable_queues,
    messages_to_a_thousand_transient_queues,
    dead_letters_to_a_thousand_queues,
    a_message_expires_in_many_queues,
    many_full_queues_refuse_a_message,
);

fn await_ready(fixture: &Fixture<'_>, count: usize) {
    let ready = || fixture.http().read("overview")["queue_totals"]["messages_ready"].clone();
    wait_until(&format!("{count} messages are ready"), || ready() == count);
}

#[track_caller]
fn assert_holds(fixture: &Fixture<'_>, name: &str, sizes: &[usize]) {
    let mut raw = fixture.connect_to_last();
    for size in sizes {
        let answer = raw.call(get(name));
        assert!(answer.content.body == vec![7; *size], "a body was altered");
        raw.write(&ack(answer.get_ok().delivery_tag).encode());
    }
}

/// Each shard stores the bodies once, and in a cluster logs them once more.
#[track_caller]
fn assert_stored_once_a_shard(fixture: &Fixture<'_>, body_bytes: usize) {
    let used = fixture.disk_bytes();
    let most = 16 * 3 * body_bytes + 100 * MIB;
    assert!(used < most, "a node takes {} MiB of disk", used / MIB);
}

fn messages_to_a_thousand_durable_queues(fixture: &Fixture<'_>) {
    fixture.declare_many(1000, &json!({}));
    fixture.flood(("amq.fanout", ""), 1, 4 * MIB);
    assert_stored_once_a_shard(fixture, 4 * MIB);
    fixture.flood(("amq.fanout", ""), 1, LARGE);
    fixture.flood(("amq.fanout", ""), 20, KIB);
    await_ready(fixture, 22_000);
    for name in ["q0", "q500", "q999"] {
        assert_holds(fixture, name, &[4 * MIB, LARGE, KIB]);
    }
}

fn messages_to_a_thousand_transient_queues(fixture: &Fixture<'_>) {
    let mut raw = fixture.connect();
    for name in (0..1000).map(|number| format!("q{number}")) {
        raw.call(queue(&name));
        raw.call(bind(&name, "amq.fanout", ""));
    }
    fixture.flood(("amq.fanout", ""), 1, 4 * MIB);
    fixture.flood(("amq.fanout", ""), 100, KIB);
    assert_stored_once_a_shard(fixture, 4 * MIB);
    assert_holds(fixture, "q0", &[4 * MIB, KIB]);
    fixture.drain("q999", 101);
}

fn dead_letters_to_a_thousand_queues(fixture: &Fixture<'_>) {
    fixture.declare_many(1000, &json!({}));
    let source = queue("source").durable().number("x-message-ttl", 0);
    fixture.connect().call(source.text("x-dead-letter-exchange", "amq.fanout"));
    for (count, size) in [(1000, 4 * MIB), (2000, LARGE)] {
        fixture.flood(("", "source"), 1, size);
        await_ready(fixture, count);
    }
    assert_stored_once_a_shard(fixture, 4 * MIB + LARGE);
    assert_holds(fixture, "q999", &[4 * MIB, LARGE]);
}

/// Each queue adds its own name to the letter, so these are real copies: 600 MiB of them.
fn dead_letter_in_many_queues(fixture: &Fixture<'_>, mut arguments: Value) {
    arguments["x-dead-letter-exchange"] = "".into();
    arguments["x-dead-letter-routing-key"] = "q".into();
    fixture.declare_many(300, &arguments);
    let mut publisher = fixture.connect();
    publisher.send(publish("amq.fanout", "").content(&PERSISTENT, vec![7; 2 * MIB]));
    let mut owner = Session::new(fixture.connect());
    for step in 1..=10 {
        wait_until("more letters arrive", || owner.ready("q") >= 30 * step);
    }
    assert_holds(fixture, "q", &[2 * MIB]);
    assert_eq!(owner.ready("q"), 299);
}

fn a_message_expires_in_many_queues(fixture: &Fixture<'_>) {
    dead_letter_in_many_queues(fixture, json!({"x-message-ttl": 500}));
}

fn many_full_queues_refuse_a_message(fixture: &Fixture<'_>) {
    dead_letter_in_many_queues(
        fixture,
        json!({"x-max-length": 0, "x-overflow": "reject-publish-dlx"}),
    );
}

/// The others have an entry of 15 MiB for each shard and message, and could send them all at once.
#[test]
#[ignore = "make test-overload"]
fn a_node_catches_up_on_large_messages() {
    let folder = TempDir::new().unwrap();
    let mut cluster = fixture::start_cluster(3, &fixture::configure(folder.path(), 512));
    Fixture::of(&cluster).declare_many(64, &json!({}));
    cluster.nodes[2].stop();
    Fixture::of(&cluster).flood(("amq.fanout", ""), 1, LARGE);
    Fixture::of(&cluster).flood(("amq.fanout", ""), 1, LARGE);
    cluster.start_node(2);
    cluster.nodes[2].await_service();
    let fixture = Fixture::of(&cluster);
    let is_spare = || fixture.http().get("health/checks/node-is-quorum-critical").status == 200;
    wait_until("the node has caught up", is_spare);
    assert_holds(&fixture, "q63", &[LARGE, LARGE]);
    eprintln!("the peak was {} MiB", fixture.peak_bytes() / MIB);
    assert!(fixture.peak_bytes() < 512 * MIB);
}
