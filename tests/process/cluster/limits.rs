//! Alarms and limits hold on all nodes.

use std::{fs, thread};

use lebre_conformance::cluster::Cluster;
use lebre_conformance::raw::Raw;
use lebre_conformance::raw::method::{self, Id, channel_close, channel_open, connection_close};
use lebre_conformance::{Lebre, wait_until};
use serde_json::json;
use tempfile::NamedTempFile;

const BLOCKED: Id = (10, 60);
const UNBLOCKED: Id = (10, 61);

#[test]
fn one_nodes_alarm_blocks_publishers_everywhere_until_that_node_is_lost() {
    let mut cluster = Cluster::plan(3);
    let configuration = NamedTempFile::new().unwrap();
    fs::write(&configuration, "disk_free_limit.absolute = 1000PB").unwrap();
    (0..2).for_each(|index| cluster.start_node(index));
    let process = Lebre::spawn(cluster.command(2).arg("--config").arg(configuration.path()));
    cluster.nodes[2].process = Some(process);
    cluster.nodes[0].await_service();
    let http = cluster.nodes[0].http();
    wait_until("a knows of the alarm", || http.health_check("alarms").0 == 503);
    let alarms = http.get("health/checks/alarms").json()["alarms"].clone();
    assert_eq!(alarms, json!([{ "node": "c", "resource": "disk" }]));
    assert_eq!(http.health_check("local-alarms").0, 200);

    let mut publisher = Raw::connect(&cluster.nodes[0].amqp);
    publisher.log_in(&["connection.blocked"]);
    publisher.enter("/", &Raw::TUNING);
    publisher.call(method::confirm_select());
    assert_eq!(publisher.call(method::publish("", "nowhere").body("held")).id, BLOCKED);
    cluster.nodes[2].kill();
    assert_eq!(publisher.receive().id, UNBLOCKED);
    publisher.receive().ack();
}

#[test]
fn limits_count_the_connections_and_channels_of_all_nodes() {
    let mut cluster = Cluster::start(3);
    let addresses: Vec<_> = cluster.nodes.iter().map(|node| node.amqp.clone()).collect();
    let open = |index: usize| Raw::open_as(&addresses[index % 3], "/", "guest", "guest");
    let http = cluster.nodes[0].http();
    for limits in ["vhost-limits/%2F", "user-limits/guest"] {
        http.write(&format!("{limits}/max-connections"), &json!({ "value": 1 }));
        for index in 0..6 {
            let mut only = open(index).unwrap();
            let refusal = open(index + 1).err().unwrap();
            assert!(refusal.text.ends_with("connection limit (1) is reached"), "{refusal:?}");
            only.call(connection_close());
        }
        http.remove(&format!("{limits}/max-connections"));
    }

    http.write("user-limits/guest/max-channels", &json!({ "value": 2 }));
    let mut first = open(0).unwrap();
    let mut second = open(1).unwrap();
    first.call(channel_close());
    second.call(channel_open(2));
    first.send(channel_open(1));
    assert!(first.receive_close().text.ends_with("maximum allowed user limit of (2)"));
    cluster.nodes[1].kill();
    open(2).unwrap().call(channel_open(2));
}

#[test]
fn simultaneous_opens_exceed_a_limit_by_one_for_each_other_node_at_most() {
    let cluster = Cluster::start(3);
    cluster.nodes[0].http().write("vhost-limits/%2F/max-connections", &json!({ "value": 10 }));
    let addresses = cluster.nodes.iter().map(|node| node.amqp.clone()).cycle().take(60);
    let open =
        |address: String| thread::spawn(move || Raw::open_as(&address, "/", "guest", "guest"));
    let opening: Vec<_> = addresses.map(open).collect();
    let opened: Vec<_> =
        opening.into_iter().filter_map(|thread| thread.join().unwrap().ok()).collect();
    assert!((10..=12).contains(&opened.len()), "{} were let in", opened.len());
}
