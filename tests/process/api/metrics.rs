//! What Prometheus scrapes.

use std::collections::BTreeMap;

use lebre_conformance::{Http, Session, queue, to, wait_until};

use super::Node;
use crate::connect;

/// The metrics, keyed by their name without `rabbitmq_`, and their labels.
pub fn scrape(http: &Http, path: &str) -> BTreeMap<String, String> {
    let answer = http.get(path);
    assert_eq!(answer.status, 200, "{}", answer.body);
    let sample = |line: &str| {
        let (name, value) = line.strip_prefix("rabbitmq_").unwrap().rsplit_once(' ').unwrap();
        (name.replace("{protocol=\"amqp091\"}", ""), value.to_owned())
    };
    answer.body.lines().filter(|line| !line.starts_with('#')).map(sample).collect()
}

#[test]
fn the_overview_dashboard_finds_its_metrics_and_they_are_current() {
    let mut node = Node::start();
    node.session.call(queue("q"));
    // What a connection did still counts when it has gone.
    let mut passing = Session::new(connect(&node.lebre));
    passing.fill("q", &["a", "b", "c", &"x".repeat(101)]);
    passing.try_publish(to("nowhere", "dropped"));
    passing.try_publish(to("nowhere", "returned").mandatory());
    drop(passing);
    let acked = node.session.get("q");
    let requeued = node.session.get("q");
    node.session.ack(&acked);
    node.session.requeue(&requeued);
    let _held = node.session.get("q");
    wait_until("the connection has gone", || scrape(&node.http, "/metrics")["connections"] == "1");

    let metrics = scrape(&node.http.clone().with_credentials(None), "/metrics");
    for (name, value) in [
        ("connections_opened_total", "2"),
        ("connections_closed_total", "1"),
        ("channels", "1"),
        ("channels_opened_total", "2"),
        ("channels_closed_total", "1"),
        ("queues", "1"),
        ("queues_declared_total", "1"),
        ("queues_created_total", "1"),
        ("queues_deleted_total", "0"),
        ("queue_messages_ready", "2"),
        ("queue_messages_unacked", "1"),
        ("queue_messages_ready_bytes", "102"),
        ("global_publishers", "0"),
        ("global_consumers", "0"),
        ("global_messages_received_total", "6"),
        ("global_messages_received_confirm_total", "6"),
        ("global_messages_confirmed_total", "6"),
        ("global_messages_routed_total", "4"),
        ("global_messages_unroutable_dropped_total", "1"),
        ("global_messages_unroutable_returned_total", "1"),
        ("global_messages_delivered_total", "3"),
        ("global_messages_delivered_get_manual_ack_total", "3"),
        ("global_messages_delivered_get_auto_ack_total", "0"),
        ("global_messages_delivered_consume_manual_ack_total", "0"),
        ("global_messages_delivered_consume_auto_ack_total", "0"),
        ("global_messages_redelivered_total", "1"),
        ("global_messages_acknowledged_total", "1"),
        ("global_messages_get_empty_total", "0"),
        ("message_size_bytes_bucket{protocol=\"amqp091\",le=\"100\"}", "5"),
        ("message_size_bytes_bucket{protocol=\"amqp091\",le=\"+Inf\"}", "6"),
        ("message_size_bytes_sum", "119"),
    ] {
        assert_eq!(metrics.get(name).map(String::as_str), Some(value), "{name}");
    }
    for name in [
        "process_resident_memory_bytes",
        "process_open_fds",
        "process_max_fds",
        "resident_memory_limit_bytes",
        "disk_space_available_bytes",
        "disk_space_available_limit_bytes",
    ] {
        assert_ne!(metrics[name], "0", "{name}");
    }
    assert!(metrics.contains_key("erlang_uptime_seconds"));
    let has = |start: &str, label: &str| {
        metrics.keys().any(|name| name.starts_with(start) && name.contains(label))
    };
    assert!(has("identity_info{rabbitmq_node=", "rabbitmq_endpoint=\"aggregated\""));
    assert!(has("build_info{rabbitmq_version=", "erlang_version="));
}

#[test]
fn names_need_a_login_and_stay_text() {
    let mut node = Node::start();
    let name = "a\"} 9\\";
    node.session.call(queue(name));
    node.session.fill(name, &["m"]);
    let labels = r#"{vhost="/",queue="a\"} 9\\"}"#;
    assert_eq!(scrape(&node.http, "/metrics/per-object")[&format!("queue_messages{labels}")], "1");
    let detailed = scrape(&node.http, "/metrics/detailed?family=queue_consumer_count&vhost=%2F");
    assert_eq!(detailed[&format!("detailed_queue_consumers{labels}")], "0");
    assert_eq!(detailed.len(), 3, "{detailed:?}");
    assert_eq!(
        scrape(&node.http, "/metrics/detailed?family=queue_consumer_count&vhost=other").len(),
        2
    );
    let stranger = node.http.with_credentials(None);
    assert!(!stranger.get("/metrics").body.contains("queue="));
    assert_eq!(stranger.get("/metrics/per-object").status, 401);
}
