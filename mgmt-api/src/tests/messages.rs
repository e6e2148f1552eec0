//! Publishing and getting over HTTP.

use lebre_conformance::{integer, to};
use serde_json::{Value, json};

use super::rig::{Reply, Rig};

fn with_queue() -> Rig {
    let rig = Rig::start();
    rig.create("queues/%2F/q", "");
    rig
}

fn publish(rig: &Rig, properties: &Value, payload: &str, encoding: &str) -> Reply {
    let body = json!({
        "routing_key": "q", "properties": properties, "payload": payload, "payload_encoding": encoding,
    });
    rig.call("POST /api/exchanges/%2F/amq.default/publish", &body.to_string())
}

fn get(rig: &Rig, ackmode: &str, truncate: Option<usize>) -> Value {
    let body =
        json!({ "count": "5", "ackmode": ackmode, "encoding": "auto", "truncate": truncate });
    rig.call("POST /api/queues/%2F/q/get", &body.to_string()).json()
}

#[test]
fn every_property_and_kind_of_header_comes_back() {
    let rig = with_queue();
    let properties = json!({
        "content_type": "a", "content_encoding": "b", "correlation_id": "c", "reply_to": "d",
        "expiration": "600000", "message_id": "e", "type": "f", "user_id": "guest", "app_id": "g",
        "cluster_id": "h", "delivery_mode": 2, "priority": 3, "timestamp": 4,
        "headers": { "n": -7, "all": [1.5, true, null, "é", { "inner": [] }] },
    });
    assert_eq!(publish(&rig, &properties, "hello", "string").json(), json!({ "routed": true }));
    let expected = json!([{
        "exchange": "", "routing_key": "q", "redelivered": false, "message_count": 0,
        "properties": properties, "payload": "hello", "payload_bytes": 5, "payload_encoding": "string",
    }]);
    assert_eq!(get(&rig, "ack_requeue_true", None), expected);
    assert_eq!(rig.session().take("q").header("n"), Some(&integer(-7)));
}

#[test]
fn a_payload_that_is_not_text_is_base64() {
    let rig = with_queue();
    publish(&rig, &json!([]), "//79\n/A==\n", "base64");
    let message = &get(&rig, "ack_requeue_false", Some(3))[0];
    assert_eq!(message["payload"], "//79");
    assert_eq!(message["payload_encoding"], "base64");
    assert_eq!(message["payload_bytes"], 4);
    assert_eq!(message["properties"], json!({}));
    assert_eq!(get(&rig, "ack_requeue_false", None), json!([]));
}

#[test]
fn text_is_truncated_between_characters() {
    let rig = with_queue();
    publish(&rig, &json!({}), "aéb", "string");
    assert_eq!(get(&rig, "ack_requeue_true", Some(2))[0]["payload"], "a");
}

#[test]
fn looking_is_not_delivery() {
    let rig = Rig::start();
    let arguments = json!({ "x-queue-type": "quorum", "x-delivery-limit": 1 });
    rig.create("queues/%2F/q", &json!({ "durable": true, "arguments": arguments }).to_string());
    rig.session().publish(to("q", "kept"));
    for ackmode in ["ack_requeue_true", "reject_requeue_true"].repeat(2) {
        let message = &get(&rig, ackmode, None)[0];
        assert!(message["payload"] == "kept" && message["redelivered"] == false, "{message}");
    }
}

#[test]
fn what_does_not_fit_is_refused_and_not_cut() {
    let rig = with_queue();
    for (properties, cause) in [
        (json!({ "priority": 300 }), "'priority'"),
        (json!({ "message_id": "m".repeat(256) }), "'message_id'"),
        (json!({ "user_id": "another" }), "406 PRECONDITION_FAILED"),
        (json!({ "headers": { "a": "a".repeat(1024 * 1024) } }), "'properties'"),
    ] {
        publish(&rig, &properties, "", "string").assert_refused(400, cause);
    }
    publish(&rig, &json!({}), "!!", "base64").assert_refused(400, "not base64");
    assert_eq!(rig.get("queues/%2F/q")["messages"], 0);
}
