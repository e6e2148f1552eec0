//! A paused queue takes messages and delivers none.

use lebre_conformance::{queue, stream, string};
use serde_json::json;

use super::Node;

#[test]
fn consumers_wait_until_it_is_resumed_even_after_a_crash() {
    let from_start = Some(("x-stream-offset", string("first")));
    for (spec, arguments) in [(queue("q").durable(), None), (stream("q"), from_start)] {
        let mut node = Node::start();
        node.session.call(spec);
        node.http.write("queues/%2F/q/pause", &json!({}));
        node.session.fill("q", &["before"]);
        let mut node = node.crash();
        assert_eq!(node.http.read("queues/%2F/q")["paused"], true);
        node.session.consume("q", "c", 10, arguments);
        node.session.fill("q", &["after"]);
        node.session.assert_no_delivery();
        node.http.remove("queues/%2F/q/pause");
        node.session.expect(&["before", "after"]);
    }
}

#[test]
fn a_get_finds_nothing_and_a_move_still_works() {
    let mut node = Node::start();
    node.session.call(queue("q"));
    node.session.call(queue("to"));
    node.session.fill("q", &["m"]);
    node.http.write("queues/%2F/q/pause", &json!({}));
    assert!(node.session.drain("q").is_empty());
    assert_eq!(node.ask("queues/%2F/q/move", &json!({ "to": "to" }))["moved"], 1);
    assert_eq!(node.session.drain("to"), ["m"]);
}
