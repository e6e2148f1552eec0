//! Messages that wait for a retry, in a delayed exchange, or for a dead-letter target.

use lapin::options::QueueDeleteOptions;
use lebre_conformance::cluster::Cluster;
use lebre_conformance::raw::method::{bind, delete_with};
use lebre_conformance::{QueueSpec, Session, exchange, integer, queue, string, to, via};
use serde_json::json;

use super::metrics::scrape;
use super::{Node, column, expect_fields};
use crate::connect;
use crate::support::cluster::{at_rest, session};

const HOUR_MS: i64 = 3_600_000;

fn retrying(name: &str) -> QueueSpec {
    let spec = queue(name).durable().text("x-delayed-retry-type", "all");
    spec.number("x-delayed-retry-min", HOUR_MS)
}

fn insisting(name: &str, target: &str) -> QueueSpec {
    queue(name).durable().dead_letters_to(target).text("x-dead-letter-strategy", "at-least-once")
}

fn publish_persistent(session: &mut Session, queue: &str, body: &str) {
    session.publish(to(queue, body).with(|properties| properties.with_delivery_mode(2)));
}

fn fail(session: &mut Session, queue: &str, bodies: &[&str]) {
    for body in bodies {
        publish_persistent(session, queue, body);
        session.requeue_next(queue);
    }
}

fn reject(session: &mut Session, queue: &str, bodies: &[&str]) {
    for body in bodies {
        publish_persistent(session, queue, body);
        session.discard_next(queue);
    }
}

fn delay(session: &mut Session, name: &str, bodies: &[&str]) {
    let delaying = exchange(name, "x-delayed-message").durable();
    session.call(delaying.argument("x-delayed-type", string("topic")));
    for body in bodies {
        session.publish(via(name, "key", body).header("x-delay", integer(HOUR_MS)));
    }
}

#[test]
fn they_are_counted_across_a_crash() {
    let mut node = Node::start();
    node.session.call(retrying("retry"));
    node.session.call(insisting("source", "absent"));
    fail(&mut node.session, "retry", &["a", "bb"]);
    reject(&mut node.session, "source", &["ccc"]);
    delay(&mut node.session, "later", &["d", "e", "f"]);
    let check = |node: &Node| {
        let retry = json!({
            "messages": 2, "messages_ready": 0, "messages_delayed": 2, "messages_persistent": 2,
            "message_bytes": 3, "message_bytes_delayed": 3,
        });
        node.expect("queues/%2F/retry", &retry);
        node.expect("queues/%2F/source", &json!({ "messages": 1, "messages_dlx": 1 }));
        node.expect("exchanges/%2F/later", &json!({ "messages_delayed": 3 }));
        assert_eq!(node.http.read("overview")["queue_totals"]["messages"], 3);
        let metrics = scrape(&node.http, "/metrics");
        let names = ["queue_messages", "queue_messages_delayed", "exchange_messages_delayed"];
        assert_eq!(names.map(|name| &*metrics[name]), ["3", "2", "3"]);
    };
    check(&node);
    check(&node.crash());
}

#[test]
fn a_delete_with_if_empty_spares_them_until_they_are_purged() {
    let mut node = Node::start();
    node.session.call(retrying("retry"));
    node.session.call(insisting("source", "absent"));
    fail(&mut node.session, "retry", &["a"]);
    reject(&mut node.session, "source", &["b"]);
    node.session.round_trip();
    for name in ["retry", "source"] {
        assert_eq!(node.http.delete(&format!("queues/%2F/{name}?if-empty=true")).status, 400);
        let if_empty = QueueDeleteOptions { if_empty: true, ..QueueDeleteOptions::default() };
        let text = format!("PRECONDITION_FAILED - queue '{name}' in vhost 'V' not empty");
        connect(&node.lebre).assert_channel_error(delete_with(name, if_empty), 406, &text);
        node.http.remove(&format!("queues/%2F/{name}/contents"));
    }
    node.expect("queues/%2F/source", &json!({ "messages_dlx": 1 }));
    node.http.remove("queues/%2F/source/contents?dead-lettered=true");
    let node = node.crash();
    for name in ["retry", "source"] {
        let purged = json!({ "messages": 0, "messages_dropped_by_reason": { "purged": 1 } });
        node.expect(&format!("queues/%2F/{name}"), &purged);
        node.http.remove(&format!("queues/%2F/{name}?if-empty=true"));
    }
}

#[test]
fn those_that_wait_for_a_retry_are_browsed_and_moved() {
    let mut node = Node::start();
    node.session.call(retrying("retry").flag("x-message-deduplication"));
    node.session.call(queue("small").number("x-max-length", 3));
    let unique = || to("retry", "a").header("x-deduplication-header", string("id"));
    node.session.publish(unique());
    node.session.requeue_next("retry");
    fail(&mut node.session, "retry", &["b", "c", "d"]);
    node.session.fill("retry", &["ready"]);

    let page = node.browse("retry", "");
    assert_eq!(column(&page, "payload"), ["ready", "a", "b", "c", "d"]);
    assert_eq!(column(&page, "state")[..2], ["ready", "delayed"]);
    let time = |field: &str| page["items"][1][field].as_i64().unwrap();
    assert!(time("due_at") > time("enqueued_at") + HOUR_MS);
    let ids = column(&page, "id");
    assert_eq!(column(&node.browse("retry", "state=delayed&count=1"), "payload"), ["a"]);
    assert_eq!(column(&node.browse("retry", &format!("from={}", ids[3])), "payload"), ["c", "d"]);

    assert_eq!(node.relocate("retry/move", json!({ "to": "small", "ids": [ids[3]] })), (1, 0));
    assert_eq!(node.relocate("retry/move", json!({ "to": "small" })), (2, 2));
    assert_eq!(node.session.drain("small"), ["c", "ready", "a"]);
    assert_eq!(column(&node.browse("retry", ""), "id"), [&*ids[2], &*ids[4]]);
    node.session.publish(unique());
    assert_eq!(node.session.drain("retry"), ["a"], "its id left with it");
}

#[test]
fn dead_letters_with_no_target_or_a_full_one_are_browsed_and_moved() {
    let mut node = Node::start();
    node.session.call(queue("full").number("x-max-length", 0).text("x-overflow", "reject-publish"));
    node.session.call(queue("other"));
    for target in ["absent", "full"] {
        let name = format!("to-{target}");
        node.session.call(insisting(&name, target));
        reject(&mut node.session, &name, &["a", "b", "c"]);
        node.expect(&format!("queues/%2F/{name}"), &json!({ "messages_dlx": 3 }));
        let page = node.browse(&name, "");
        assert_eq!(column(&page, "state"), ["dead-lettered"; 3]);

        let path = format!("{name}/move");
        assert_eq!(node.relocate(&path, json!({ "to": "other" })), (0, 0), "only if named");
        let second = json!({ "to": "other", "ids": [column(&page, "id")[1]] });
        assert_eq!(node.relocate(&path, second), (1, 0));
        let first = json!({ "state": "dead-lettered", "count": 1 });
        assert_eq!(node.relocate(&format!("{name}/replay"), first), (1, 0));
        assert_eq!([node.session.drain(&name), node.session.drain("other")], [["a"], ["b"]]);
    }
    node.session.call(queue("absent"));
    assert_eq!(node.session.take("absent").body, "c");
}

#[test]
fn a_delayed_exchange_is_browsed_moved_from_and_purged() {
    let mut node = Node::start();
    node.session.call(queue("now"));
    delay(&mut node.session, "later", &["a", "b", "c"]);
    node.session.call(bind("now", "later", "key"));
    let page = node.http.read("exchanges/%2F/later/messages");
    assert_eq!(column(&page, "payload"), ["a", "b", "c"]);
    let moved = node.ask("exchanges/%2F/later/move", &json!({ "to": "now", "count": 1 }));
    assert_eq!(moved["moved"], 1);
    assert_eq!(node.session.drain("now"), ["a"]);
    assert_eq!(node.http.get("exchanges/%2F/amq.topic/messages").status, 400);

    let permit = |configure| json!({ "configure": configure, "write": ".*", "read": ".*" });
    node.http.write("permissions/%2F/guest", &permit(""));
    assert_eq!(node.http.delete("exchanges/%2F/later/contents").status, 401);
    assert_eq!(node.http.post("exchanges/%2F/later/move", &json!({ "to": "now" })).status, 401);
    assert_eq!(node.http.get("exchanges/%2F/later/messages").status, 200);
    let topics = json!({ "exchange": "later", "write": ".*", "read": "^other$" });
    node.http.write("topic-permissions/%2F/guest", &topics);
    assert_eq!(node.http.get("exchanges/%2F/later/messages").status, 401);

    node.http.write("permissions/%2F/guest", &permit(".*"));
    node.http.remove("exchanges/%2F/later/contents");
    let purged = json!({ "messages_delayed": 0, "messages_dropped_by_reason": { "purged": 2 } });
    node.crash().expect("exchanges/%2F/later", &purged);
}

/// Enough queues for some to be led by the node that goes.
#[test]
fn counts_and_moves_outlast_the_loss_of_a_node() {
    let mut cluster = Cluster::start(3);
    at_rest(&cluster.nodes[0]);
    let names: Vec<_> = (0..16).map(|number| format!("q{number}")).collect();
    let mut session = session(cluster.nodes[1].process().amqp_address());
    for name in &names {
        session.call(retrying(name));
        fail(&mut session, name, &["a", "b"]);
        session.publish(to(name, "expires").expiration(0));
    }
    session.call(queue("target").durable());
    delay(&mut session, "later", &["c"]);
    let http = cluster.nodes[2].http();
    cluster.nodes[0].kill();
    expect_fields(&http, "exchanges/%2F/later", &json!({ "messages_delayed": 1 }));
    for name in &names {
        let path = format!("queues/%2F/{name}");
        let counts =
            json!({ "messages_delayed": 2, "messages_dropped_by_reason": { "expired": 1 } });
        expect_fields(&http, &path, &counts);
        let moved = http.post(&format!("{path}/move"), &json!({ "to": "target", "count": 1 }));
        assert_eq!(moved.json()["moved"], 1);
        assert_eq!(column(&http.read(&format!("{path}/messages")), "payload"), ["b"]);
    }
    assert_eq!(session.ready("target"), 16);
}
