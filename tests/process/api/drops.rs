//! Every message that the broker drops is counted, by reason.

use lebre_conformance::raw::method::{delete, exchange_delete, purge};
use lebre_conformance::{Session, exchange, integer, queue, stream, string, to, via, wait_until};
use serde_json::json;

use super::Node;
use super::metrics::scrape;

/// Each queue's name, and the reason for which it drops one message.
const DROPS: [(&str, &str); 12] = [
    ("expiring", "expired"),
    ("short", "maxlen"),
    ("limited", "delivery_limit"),
    ("rejecting", "rejected"),
    ("full", "refused"),
    ("full-target", "refused"),
    ("lost", "unroutable"),
    ("cycle", "cycle"),
    ("unique", "duplicate"),
    ("unique-stream", "duplicate"),
    ("short-stream", "retention"),
    ("purged", "purged"),
];

fn drop_one_in_each(session: &mut Session) {
    let durable = |name| queue(name).durable();
    let full = |name| durable(name).number("x-max-length", 0).text("x-overflow", "reject-publish");
    let expiring = |name| durable(name).number("x-message-ttl", 0);
    for spec in [
        expiring("expiring"),
        durable("short").number("x-max-length", 0),
        durable("limited").number("x-delivery-limit", 0),
        durable("rejecting"),
        full("full"),
        full("full-target"),
        expiring("forwarding").dead_letters_to("full-target"),
        expiring("lost").dead_letters_to("absent"),
        expiring("cycle").dead_letters_to("cycle"),
        durable("unique").flag("x-message-deduplication"),
        stream("unique-stream").flag("x-message-deduplication").number("x-cache-ttl", 3_600_000),
        stream("short-stream").number("x-max-length-bytes", 1),
        durable("purged"),
    ] {
        session.call(spec);
    }
    let once = ["expiring", "short", "limited", "rejecting", "full", "forwarding", "lost", "cycle"];
    let twice = ["unique", "unique-stream", "short-stream"];
    for name in once.into_iter().chain(twice).chain(twice).chain(["purged"]) {
        session.try_publish(to(name, "m").header("x-deduplication-header", string("id")));
    }
    session.requeue_next("limited");
    session.discard_next("rejecting");
    session.call(purge("purged"));
}

fn expect_one_in_each(node: &Node) {
    for (name, reason) in DROPS {
        let counts = json!({ "messages_dropped": 1, "messages_dropped_by_reason": { reason: 1 } });
        node.expect(&format!("queues/%2F/{name}"), &counts);
    }
    node.expect("queues/%2F/forwarding", &json!({ "messages": 0, "messages_dropped": 0 }));
    let metrics = scrape(&node.http, "/metrics/per-object");
    for (name, reason) in DROPS {
        let labels = format!(r#"{{vhost="/",queue="{name}",reason="{reason}"}}"#);
        assert_eq!(metrics[&format!("queue_messages_dropped_total{labels}")], "1");
    }
}

#[test]
fn a_queue_counts_each_reason_and_keeps_the_counts_across_a_crash() {
    let mut node = Node::start();
    drop_one_in_each(&mut node.session);
    expect_one_in_each(&node);
    node.expect("overview", &json!({ "messages_dropped": DROPS.len() }));
    let metrics = scrape(&node.http, "/metrics");
    for (strategy, count) in [("disabled", "1"), ("at_most_once", "3"), ("at_least_once", "0")] {
        let labels =
            format!(r#"{{queue_type="rabbit_classic_queue",dead_letter_strategy="{strategy}"}}"#);
        assert_eq!(metrics[&format!("global_messages_dead_lettered_expired_total{labels}")], count);
    }
    // A confirmed publish syncs all that was written before it.
    node.session.call(stream("sync"));
    node.session.fill("sync", &["m"]);
    expect_one_in_each(&node.crash());
}

#[test]
fn an_exchange_counts_what_it_cannot_route_at_once_or_later() {
    let mut node = Node::start();
    node.session
        .call(exchange("x", "x-delayed-message").argument("x-delayed-type", string("direct")));
    node.session.publish(via("x", "", "now"));
    node.session.publish(via("x", "", "later").header("x-delay", integer(1)));
    node.session.try_publish(via("x", "", "returned").mandatory());
    node.expect("exchanges/%2F/x", &json!({ "messages_dropped_by_reason": { "unroutable": 2 } }));
    let metrics = scrape(&node.http, "/metrics/detailed?family=exchange_metrics");
    let labels = r#"{vhost="/",exchange="x",reason="unroutable"}"#;
    assert_eq!(metrics[&format!("detailed_exchange_messages_dropped_total{labels}")], "2");
}

#[test]
fn the_node_counts_what_goes_with_a_queue_or_an_exchange() {
    let mut node = Node::start();
    node.session
        .call(exchange("x", "x-delayed-message").argument("x-delayed-type", string("direct")));
    node.session.publish(via("x", "", "m").header("x-delay", integer(3_600_000)));
    node.session.call(exchange_delete("x"));

    node.session.call(queue("deleted"));
    node.session.fill("deleted", &["a", "b"]);
    node.session.call(delete("deleted"));

    let retrying = queue("auto").auto_delete().text("x-delayed-retry-type", "all");
    node.session.call(retrying.number("x-delayed-retry-min", 3_600_000));
    node.session.fill("auto", &["m"]);
    node.session.consume("auto", "tag", 1, []);
    let delivery = node.session.delivery();
    node.session.requeue(&delivery);
    node.session.reopen();

    let insisting = queue("expiring").dead_letters_to("absent").number("x-message-ttl", 0);
    node.session.call(insisting.text("x-dead-letter-strategy", "at-least-once"));
    node.session.fill("expiring", &["m"]);
    let policy = json!({ "pattern": "^expiring$", "definition": { "expires": 1 } });
    node.http.write("policies/%2F/expire", &policy);

    let counts = json!({ "deleted": 4, "unroutable": 1 });
    node.expect("overview", &json!({ "messages_dropped_by_reason": counts }));
    assert_eq!(
        scrape(&node.http, "/metrics")[r#"global_messages_dropped_total{reason="deleted"}"#],
        "4"
    );
}

#[test]
fn dead_letters_with_no_route_need_attention() {
    let mut node = Node::start();
    node.session
        .call(queue("q").number("x-message-ttl", 0).text("x-dead-letter-exchange", "absent"));
    wait_until("the exchange is listed", || {
        node.session.fill("q", &["m"]);
        node.http.read("attention")["unroutable"]["items"][0]["name"] == "absent"
    });
}
