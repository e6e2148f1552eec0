//! Moving and replaying lose nothing.

use std::collections::BTreeSet;
use std::thread;

use lebre_conformance::raw::method::{bind, delete};
use lebre_conformance::{queue, string, to, via, wait_until};
use serde_json::{Value, json};

use super::{Node, column};

impl Node {
    /// Returns how many moved, and how many were left.
    #[track_caller]
    pub fn relocate(&self, path: &str, mut request: Value) -> (u64, u64) {
        let mut moved = 0;
        let mut left = 0;
        loop {
            let answer = self.ask(&format!("queues/%2F/{path}"), &request);
            moved += answer["moved"].as_u64().unwrap();
            left += answer["left"].as_u64().unwrap();
            assert_eq!(answer["left"] == 0, answer["reason"].is_null());
            if answer["resume"].is_null() {
                return (moved, left);
            }
            request["resume"] = answer["resume"].clone();
        }
    }

    fn numbers_in(&self, queue: &str) -> Vec<u64> {
        let mut numbers = Vec::new();
        let mut from = json!("0");
        while let Some(id) = from.as_str() {
            let page = self.browse(queue, &format!("from={id}&count=1000&truncate=8"));
            numbers.extend(
                column(&page, "payload").iter().map(|payload| payload.parse::<u64>().unwrap()),
            );
            from = page["next"].clone();
        }
        numbers
    }
}

#[test]
fn chosen_messages_move_and_unacked_ones_stay() {
    let mut node = Node::start();
    node.session.call(queue("from"));
    node.session.call(queue("to"));
    node.session.fill("from", &["held", "a", "b", "c", "d", "e"]);
    let held = node.session.get("from");
    let ids = column(&node.browse("from", ""), "id");
    let chosen = json!({ "to": "to", "ids": [ids[4], ids[0], ids[2], "999"] });
    assert_eq!(node.relocate("from/move", chosen), (2, 0));
    assert_eq!(node.relocate("from/move", json!({ "to": "to", "count": 1 })), (1, 0));
    node.session.requeue(&held);
    assert_eq!(node.session.drain("from"), ["held", "c", "e"]);
    assert_eq!(node.session.drain("to"), ["b", "d", "a"]);
}

#[test]
fn what_a_full_target_refuses_stays_as_it_was() {
    let mut node = Node::start();
    node.session.call(queue("dead"));
    node.session.call(queue("from").durable().of_type("quorum").number("x-delivery-limit", 0));
    let full = queue("to").number("x-max-length", 2).text("x-overflow", "reject-publish-dlx");
    node.session.call(full.dead_letters_to("dead"));
    node.session.fill("from", &["a", "b", "c", "d"]);
    assert_eq!(node.relocate("from/move", json!({ "to": "to" })), (2, 2));
    assert!(!node.session.take("from").redelivered);
    assert_eq!(node.session.drain("from"), ["d"]);
    assert_eq!(node.session.drain("to"), ["a", "b"]);
    node.session.assert_stays_empty("dead");
}

#[test]
fn deduplication_drops_no_moved_message() {
    let mut node = Node::start();
    node.session
        .call(queue("remembers").flag("x-message-deduplication").number("x-cache-ttl", 3_600_000));
    node.session.call(queue("unique").flag("x-message-deduplication"));
    for name in ["remembers", "unique"] {
        node.session.publish(to(name, name).header("x-deduplication-header", string("same")));
    }
    assert_eq!(node.relocate("remembers/move", json!({ "to": "unique" })), (0, 1));
    assert_eq!(node.relocate("unique/move", json!({ "to": "remembers" })), (1, 0));
    assert_eq!(node.session.drain("remembers"), ["remembers", "unique"]);
}

#[test]
fn a_replay_returns_each_letter_to_its_own_queue_with_its_old_address() {
    let mut node = Node::start();
    node.session.call(queue("dead"));
    for name in ["one", "two", "gone"] {
        node.session.call(queue(name).dead_letters_to("dead"));
        node.session.call(bind(name, "amq.topic", "order.*"));
    }
    node.session.publish(via("amq.topic", "order.paid", "m"));
    for name in ["one", "two", "gone"] {
        node.session.discard_next(name);
    }
    node.session.expect_ready("dead", 3);
    node.session.call(delete("gone"));
    node.session.publish(to("dead", "never died"));
    assert_eq!(node.relocate("dead/replay", json!({})), (2, 2));
    for name in ["one", "two"] {
        let page = node.browse(name, "");
        assert_eq!(
            [column(&page, "exchange"), column(&page, "routing_key")],
            [["amq.topic"], ["order.paid"]]
        );
    }
    assert_eq!(node.session.drain("dead"), ["m", "never died"]);
    node.session.discard_next("one");
    node.session.expect_ready("dead", 1);
    assert_eq!(
        node.browse("dead", "")["items"][0]["properties"]["headers"]["x-death"][0]["count"],
        1,
        "a replay is a fresh start"
    );
}

#[test]
fn a_message_that_was_safe_in_a_quorum_queue_is_safe_after_its_move() {
    let mut node = Node::start();
    node.session.call(queue("from").durable().of_type("quorum"));
    node.session.call(queue("to").durable());
    node.session.publish(to("from", "m").with(|properties| properties.with_delivery_mode(1)));
    assert_eq!(node.relocate("from/move", json!({ "to": "to" })), (1, 0));
    let mut node = node.crash();
    assert_eq!([node.session.drain("from"), node.session.drain("to")], [vec![], vec!["m"]]);
}

#[test]
fn a_kill_halfway_loses_nothing_and_keeps_the_order() {
    const COUNT: u64 = 30_000;
    let mut node = Node::start();
    node.session.call(queue("from").durable());
    node.session.call(queue("to").durable());
    node.fill_deep("from", COUNT);
    let http = node.http.clone();
    let mover = thread::spawn(move || http.post("queues/%2F/from/move", &json!({ "to": "to" })));
    wait_until("the move has begun", || node.session.ready("to") > 0);
    let node = node.crash();
    // The request fails unless the move was quicker than the kill.
    let _ = mover.join();
    node.relocate("from/move", json!({ "to": "to" }));
    assert!(node.numbers_in("from").is_empty());
    let mut numbers = node.numbers_in("to");
    let mut seen = BTreeSet::new();
    numbers.retain(|number| seen.insert(*number));
    let wrong = numbers.iter().zip(0..).find(|(found, due)| *found != due);
    assert_eq!((wrong, numbers.len() as u64), (None, COUNT));
}

#[test]
fn a_doubtful_request_moves_nothing() {
    let mut node = Node::start();
    node.session.call(queue("from"));
    node.session.call(queue("to"));
    node.session.fill("from", &["m"]);
    for (request, status) in [
        (json!({ "to": "to", "id": ["0"] }), 400),
        (json!({ "to": "to", "ids": ["first"] }), 400),
        (json!({ "to": "to", "resume": "1-" }), 400),
        (json!({ "to": "from" }), 400),
        (json!({ "to": "nowhere" }), 404),
        (json!({ "to": "to", "ids": [] }), 200),
        (json!({ "to": "to", "count": 0 }), 200),
    ] {
        assert_eq!(node.http.post("queues/%2F/from/move", &request).status, status, "{request}");
    }
    node.http
        .write("permissions/%2F/guest", &json!({ "configure": ".*", "write": "", "read": ".*" }));
    assert_eq!(node.http.post("queues/%2F/from/move", &json!({ "to": "to" })).status, 401);
    assert_eq!(node.session.drain("from"), ["m"]);
}
