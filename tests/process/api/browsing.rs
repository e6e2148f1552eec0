//! Looking into a queue changes nothing.

use lebre_conformance::{queue, stream, string, to};
use serde_json::json;

use super::{Node, column};

#[test]
fn a_page_shows_priorities_in_order_and_what_is_unacked() {
    let mut node = Node::start();
    node.session.call(queue("q").number("x-max-priority", 5));
    for (body, priority) in [("low", 0), ("high", 5), ("low again", 0), ("middle", 2)] {
        node.session.publish(to("q", body).priority(priority));
    }
    let _held = node.session.get("q");
    let first = node.browse("q", "count=2");
    assert_eq!(column(&first, "payload"), ["high", "middle"]);
    assert_eq!(column(&first, "state"), ["unacked", "ready"]);
    let rest = node.browse("q", &format!("from={}", first["next"].as_str().unwrap()));
    assert_eq!(column(&rest, "payload"), ["low", "low again"]);
    assert_eq!(rest["next"], json!(null));
}

#[test]
fn looks_count_towards_no_delivery_limit() {
    let mut node = Node::start();
    node.session.call(queue("q").durable().of_type("quorum").number("x-delivery-limit", 1));
    node.session.fill("q", &["m"]);
    let get = json!({ "count": 1, "ackmode": "ack_requeue_true", "encoding": "auto" });
    for _ in 0..3 {
        assert_eq!(column(&node.browse("q", ""), "payload"), ["m"]);
        assert_eq!(node.ask("queues/%2F/q/get", &get)[0]["payload"], "m");
    }
    let message = node.session.take("q");
    assert_eq!((message.redelivered, message.delivery_count()), (false, None));
}

#[test]
fn any_part_of_a_backlog_on_disk_is_found_by_position_id_or_text() {
    for spec in [queue("q").durable(), stream("q")] {
        let mut node = Node::start();
        node.session.call(spec);
        node.fill_deep("q", 20_000);
        node.session.publish(to("q", "last").header("trace", string("needle")));
        let mut node = node.crash();
        let deep = node.browse("q", "skip=15000&count=2");
        assert_eq!(column(&deep, "payload"), ["15000", "15001"]);
        let again = node.browse("q", &format!("from={}&count=2", column(&deep, "id")[1]));
        assert_eq!(column(&again, "payload"), ["15001", "15002"]);
        assert_eq!(column(&node.browse("q", "contains=19998"), "payload"), ["19998"]);
        assert_eq!(column(&node.browse("q", "contains=needle"), "payload"), ["last"]);
        assert_eq!(node.session.ready("q"), 20_001);
    }
}

#[test]
fn it_takes_the_right_to_read_the_queue() {
    let mut node = Node::start();
    node.session.call(queue("secret"));
    node.session.call(queue("own").exclusive());
    node.http
        .write("permissions/%2F/guest", &json!({ "configure": ".*", "write": ".*", "read": "^o" }));
    assert_eq!(node.http.get("queues/%2F/secret/messages").status, 401);
    assert_eq!(node.http.get("queues/%2F/own/messages").status, 400);
    assert_eq!(node.http.get("queues/%2F/other/messages").status, 404);
}
