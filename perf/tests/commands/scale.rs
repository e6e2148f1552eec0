//! `lebre-perf scale`, with small counts.

use std::sync::mpsc;

use lebre_codec::MethodId;
use lebre_codec::method::{BasicDeliver, ConnectionOpenOk, QueueBindOk, QueueDeleteOk};

use crate::{json, rewrite, run, start, url};

/// How often the broker sends a method while a dimension grows to `count`.
fn replies(dimension: &str, count: u64, method: MethodId) -> usize {
    let (broker, _) = start();
    let (sender, seen) = mpsc::channel();
    let proxy = rewrite::proxy(broker.amqp_address(), move |frame, out| {
        if MethodId::of(frame.payload) == method {
            sender.send(()).unwrap();
        }
        frame.write(out);
    });
    let url = url(&proxy, &broker);
    let growth = json(run(&format!(
        "scale {dimension} --count {count} --seconds 0.001 --rounds 1 --broker {url} --json"
    )));
    assert_eq!([&growth["tenth"]["count"], &growth["whole"]["count"]], [count / 10, count]);
    assert_eq!(broker.http().read(&format!("queues/{}", broker.vhost())), serde_json::json!([]));
    seen.try_iter().count()
}

#[test]
fn each_dimension_adds_what_it_says_and_leaves_nothing() {
    let connections = |count| replies("connections", count, ConnectionOpenOk::ID);
    assert_eq!(connections(40) - connections(10), 30);
    assert_eq!(replies("queues", 40, QueueDeleteOk::ID), 1 + 40);
    assert_eq!(replies("backlog", 40, BasicDeliver::ID), 4 + 40);
}

#[test]
fn bindings_are_added_to_the_workloads_own() {
    for dimension in ["bindings", "header-bindings"] {
        assert_eq!(replies(dimension, 50, QueueBindOk::ID), 1 + 1000 + 50);
    }
}
