//! A message that is moved or replayed starts afresh, without its earlier deaths.

use lapin::types::{AMQPValue, FieldArray};
use lebre_conformance::{queue, string, strings, table, to};
use serde_json::json;

use super::Node;

/// Messages expire from `c1` to `c2`, and from there to `park`.
fn chain() -> Node {
    let mut node = Node::start();
    node.session.call(queue("park"));
    node.session.call(queue("c2").number("x-message-ttl", 1).dead_letters_to("park"));
    node.session.call(queue("c1").number("x-message-ttl", 1).dead_letters_to("c2"));
    node.session.fill("c1", &["m"]);
    node.session.expect_ready("park", 1);
    node
}

/// The queues that the parked message's `x-death` names, newest first, and how often it died in each.
fn deaths(node: &Node) -> Vec<String> {
    let page = node.browse("park", "");
    let entries = page["items"][0]["properties"]["headers"]["x-death"].as_array().unwrap();
    let describe = |entry: &serde_json::Value| {
        format!("{} {}", entry["queue"].as_str().unwrap(), entry["count"])
    };
    entries.iter().map(describe).collect()
}

#[test]
fn a_moved_message_passes_its_old_queues_again() {
    let mut node = chain();
    for _ in 0..2 {
        assert_eq!(node.relocate("park/move", json!({ "to": "c1" })), (1, 0));
        node.session.expect_ready("park", 1);
        assert_eq!(deaths(&node), ["c2 1", "c1 1"]);
    }
}

#[test]
fn a_replay_reaches_the_first_queue_after_other_moves() {
    let mut node = chain();
    assert_eq!(node.relocate("park/replay", json!({})), (1, 0));
    node.session.expect_ready("park", 1);
    assert_eq!(deaths(&node), ["c2 1"]);
    node.session.call(queue("aside"));
    assert_eq!(node.relocate("park/move", json!({ "to": "aside" })), (1, 0));
    assert_eq!(node.relocate("aside/replay", json!({ "first": true })), (1, 0));
    node.session.expect_ready("park", 1);
    assert_eq!(deaths(&node), ["c2 1", "c1 1"]);
}

#[test]
fn a_consumer_sees_no_earlier_death_or_delivery() {
    let mut node = Node::start();
    let quorum = |name| queue(name).durable().of_type("quorum");
    node.session.call(quorum("dead"));
    node.session.call(quorum("work").number("x-delivery-limit", 1).dead_letters_to("dead"));
    node.session.publish(to("work", "m").header("own", string("kept")));
    for name in ["work", "work", "dead"] {
        node.session.requeue_next(name);
    }
    node.session.expect_ready("dead", 1);
    assert_eq!(node.relocate("dead/replay", json!({})), (1, 0));
    let again = node.session.requeue_next("work");
    assert_eq!((again.redelivered, again.delivery_count()), (false, None));
    for name in ["x-death", "x-first-death-queue", "x-last-death-reason"] {
        assert_eq!(again.header(name), None);
    }
    assert_eq!(again.header("own"), Some(&string("kept")));
    assert!(again.header("x-death-before-move").is_some());
    assert_eq!(node.session.take("work").delivery_count(), Some(1));
}

#[test]
fn a_replay_to_where_the_message_is_moves_nothing() {
    let mut node = Node::start();
    node.session.call(queue("loop").dead_letters_to("loop"));
    node.session.fill("loop", &["m"]);
    node.session.discard_next("loop");
    node.session.expect_ready("loop", 1);
    assert_eq!(node.relocate("loop/replay", json!({})), (0, 1));
}

#[test]
fn a_history_that_a_publisher_wrote_directs_no_replay() {
    let mut node = Node::start();
    node.session.call(queue("q"));
    node.session.call(queue("other"));
    let entry =
        [("queue", string("other")), ("exchange", string("")), ("routing-keys", strings(&["k"]))];
    let history =
        AMQPValue::FieldArray(FieldArray::from(vec![AMQPValue::FieldTable(table(entry))]));
    node.session.publish(to("q", "m").header("x-death-before-move", history));
    for first in [false, true] {
        assert_eq!(node.relocate("q/replay", json!({ "first": first })), (0, 1));
    }
}

#[test]
fn a_replayed_message_is_no_duplicate_of_itself_when_it_dies_again() {
    let mut node = Node::start();
    let parking = queue("park").flag("x-message-deduplication").number("x-cache-ttl", 3_600_000);
    node.session.call(parking);
    node.session.call(queue("work").dead_letters_to("park"));
    node.session.publish(to("work", "m").header("x-deduplication-header", string("id")));
    for _ in 0..2 {
        node.session.discard_next("work");
        node.session.expect_ready("park", 1);
        assert_eq!(node.relocate("park/replay", json!({})), (1, 0));
    }
}
