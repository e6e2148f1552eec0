//! Where a message would go, and through which bindings.

use lebre_conformance::raw::method::bind;
use lebre_conformance::{exchange, queue, string};
use serde_json::{Value, json};

use super::Node;

fn steps(explanation: &Value) -> Vec<String> {
    let step = |step: &Value| {
        let fields = ["source", "via", "routing_key", "destination"];
        fields.map(|field| step[field].as_str().unwrap_or("-")).join(" ")
    };
    explanation["steps"].as_array().unwrap().iter().map(step).collect()
}

#[test]
fn it_names_each_binding_that_matches_and_no_other() {
    let mut node = Node::start();
    node.session.call(exchange("in", "topic").argument("alternate-exchange", string("amq.fanout")));
    for name in ["orders", "urgent", "strays"] {
        node.session.call(queue(name));
    }
    for key in ["order.*", "order.#", "order.paid.late"] {
        node.session.call(bind("orders", "in", key));
    }
    node.session.call(bind("strays", "amq.fanout", ""));
    node.http.post("bindings/%2F/e/in/e/amq.headers", &json!({ "routing_key": "*.paid" }));
    node.http.post(
        "bindings/%2F/e/amq.headers/q/urgent",
        &json!({ "routing_key": "h", "arguments": { "rush": true } }),
    );

    let paid = node.ask(
        "exchanges/%2F/in/explain",
        &json!({ "routing_key": "order.paid", "headers": { "rush": true } }),
    );
    assert_eq!(paid["queues"], json!(["orders", "urgent"]));
    assert_eq!(
        steps(&paid),
        [
            "in binding order.# orders",
            "in binding order.* orders",
            "in binding *.paid amq.headers",
            "amq.headers binding h urgent"
        ]
    );
    let stray = node.ask("exchanges/%2F/in/explain", &json!({ "routing_key": "other" }));
    assert_eq!(steps(&stray), ["in alternate-exchange - amq.fanout", "amq.fanout binding  strays"]);
    let dead_end = node.ask("exchanges/%2F/in/explain", &json!({ "routing_key": "bill.paid" }));
    assert_eq!((&dead_end["routed"], steps(&dead_end).len()), (&json!(false), 1));
    let direct = node.ask(
        "exchanges/%2F/amq.default/explain",
        &json!({ "routing_key": "orders", "headers": { "CC": ["urgent", "nobody"] } }),
    );
    assert_eq!(direct["queues"], json!(["orders", "urgent"]));
    assert_eq!(node.session.ready("orders"), 0);
}
