//! The keys that limit what may be declared, give new vhosts their defaults, and guard against a
//! reset. The expected answers are those of RabbitMQ 4.2.

use std::fs;

use lebre_conformance::cluster::{Cluster, Node};
use lebre_conformance::raw::Raw;
use lebre_conformance::{Http, Lebre, queue};
use serde_json::{Value, json};

use crate::support::work_dir::{WorkDir, accepts};

const DEFAULTS: &str = r"
    default_policies.operator.a.vhost_pattern = ^dev
    default_policies.operator.a.expires = 1h30m
    default_policies.operator.a.message_ttl = 1.5s
    default_policies.operator.a.max_length_bytes = 1MB
    default_policies.operator.b\.c.queue_pattern = ^jobs
    default_policies.operator.b\.c.apply_to = classic_queues
    default_policies.operator.b\.c.max_length = 7
    default_limits.vhosts.z.max_connections = 90
    default_limits.vhosts.m.pattern = ^dev
    default_limits.vhosts.m.max_queues = 4
    default_users.watcher.vhost_pattern = ^dev
    default_users.watcher.password = first
    default_users.watcher.tags = monitoring, management
    default_users.watcher.configure = ^$
";

fn assert_has_defaults(http: &Http, vhost: &str) {
    let definition =
        json!({"expires": 5_400_000, "message-ttl": 1500, "max-length-bytes": 1_048_576});
    let expected = json!([
        {"vhost": vhost, "name": "a", "pattern": ".*", "apply-to": "all", "priority": 0, "definition": definition},
        {"vhost": vhost, "name": "b.c", "pattern": "^jobs", "apply-to": "classic_queues", "priority": 0,
            "definition": {"max-length": 7}},
    ]);
    assert_eq!(http.read(&format!("operator-policies/{vhost}")), expected);
    assert_eq!(http.read(&format!("vhost-limits/{vhost}"))[0]["value"], json!({"max-queues": 4}));
    assert_eq!(http.read(&format!("permissions/{vhost}/watcher"))["configure"], "^$");
}

#[track_caller]
fn refusal(http: &Http, path: &str, body: &Value) -> String {
    let answer = http.put(path, body);
    assert_eq!(answer.status, 400, "{path}");
    answer.json()["reason"].as_str().unwrap().to_owned()
}

#[test]
fn a_vhost_gets_the_defaults_when_it_is_created_and_never_again() {
    let work_dir = WorkDir::new(DEFAULTS);
    let mut lebre = work_dir.start();
    let http = Http::new(lebre.http_address());
    assert_eq!(
        http.read("operator-policies?columns=vhost,name"),
        json!([{"vhost": "/", "name": "b.c"}])
    );
    assert_eq!(http.read("vhost-limits/%2F")[0]["value"], json!({"max-connections": 90}));
    assert_eq!(http.get("users/watcher").status, 404);

    assert_eq!(http.put_vhost("dev1"), 201);
    assert_has_defaults(&http, "dev1");
    assert!(accepts(&lebre, "watcher", "first"));
    assert_eq!(http.read("users/watcher")["tags"], json!(["monitoring", "management"]));

    http.write("users/watcher", &json!({"password": "second", "tags": []}));
    http.remove("operator-policies/dev1/a");
    assert_eq!(
        http.post("definitions", &json!({"vhosts": [{"name": "dev1"}, {"name": "dev2"}]})).status,
        204
    );
    lebre.kill();
    let lebre = work_dir.start();
    let http = Http::new(lebre.http_address());
    assert_has_defaults(&http, "dev2");
    assert_eq!(http.get("operator-policies/dev1/a").status, 404);
    assert!(accepts(&lebre, "watcher", "second"));
}

#[test]
fn limits_count_all_vhosts_and_let_what_exists_be_declared_again() {
    let work_dir =
        WorkDir::new("cluster_queue_limit = 2\ncluster_exchange_limit = 15\nvhost_max = 2");
    let lebre = work_dir.start();
    let http = Http::new(lebre.http_address());
    let direct = json!({"type": "direct"});
    for _ in 0..2 {
        http.write("vhosts/v", &json!({}));
        http.write("queues/v/first", &json!({}));
        http.write("queues/%2F/second", &json!({}));
        http.write("exchanges/v/first", &direct);
    }
    let full = "cannot declare queue 'third': queue limit in cluster (2) is reached";
    assert_eq!(refusal(&http, "queues/v/third", &json!({})), full);
    assert_eq!(
        refusal(&http, "exchanges/v/second", &direct),
        "cannot declare exchange 'second' in vhost 'v': exchange limit of 15 is reached"
    );
    assert_eq!(
        refusal(&http, "vhosts/w", &json!({})),
        "cannot create vhost 'w': vhost limit of 2 is reached"
    );

    let mut raw = Raw::open(lebre.amqp_address(), "/");
    raw.send(queue("third").exclusive());
    assert_eq!(raw.receive().close().text, format!("PRECONDITION_FAILED - {full}"));
    http.remove("queues/v/first");
    Raw::open(lebre.amqp_address(), "/").call(queue("third"));
}

#[test]
fn relaxed_checks_let_a_quorum_queue_be_declared_as_a_classic_one() {
    let work_dir =
        WorkDir::new("quorum_queue.property_equivalence.relaxed_checks_on_redeclaration = true");
    let lebre = work_dir.start();
    let mut raw = Raw::open(lebre.amqp_address(), "/");
    raw.call(queue("q").durable().of_type("quorum").number("x-max-length", 5));
    raw.call(queue("q").number("x-max-length", 5).number("x-max-priority", 3));
    raw.send(queue("q").number("x-max-length", 6));
    assert!(raw.receive().close().text.contains("inequivalent arg 'x-max-length'"));
}

#[test]
fn the_cluster_follows_the_settings_of_the_node_that_is_asked() {
    let work_dir = WorkDir::new(&format!(
        "{DEFAULTS}cluster_queue_limit = 1\ncluster_tags.region = eu\nnode_tags.rack = 7"
    ));
    let mut cluster = Cluster::plan(3);
    let mut configured = cluster.command(2);
    cluster.nodes[2].process =
        Some(Lebre::spawn(configured.arg("--config").arg(work_dir.path("rabbitmq.conf"))));
    cluster.start_node(0);
    cluster.start_node(1);
    cluster.nodes.iter().for_each(Node::await_service);
    let plain = cluster.nodes[0].http();
    let configured = cluster.nodes[2].http();

    let durable = json!({"durable": true});
    configured.write("vhosts/dev1", &json!({}));
    plain.write("vhosts/dev2", &json!({}));
    configured.write("queues/dev1/first", &durable);
    assert!(
        refusal(&configured, "queues/dev1/second", &durable).contains("queue limit in cluster (1)")
    );
    plain.write("queues/dev1/third", &durable);
    // A connection waits until the node has put its tags into the catalog.
    Raw::open(&cluster.nodes[2].amqp, "/");
    for node in &cluster.nodes {
        let http = node.http();
        assert_has_defaults(&http, "dev1");
        assert_eq!(http.read("operator-policies/dev2"), json!([]));
        assert_eq!(http.read("queues?columns=name"), json!([{"name": "first"}, {"name": "third"}]));
        assert_eq!(http.read("overview")["cluster_tags"], json!({"region": "eu"}));
    }
    assert_eq!(configured.read("overview")["node_tags"], json!({"rack": "7"}));
}

#[test]
fn a_node_that_has_lost_its_data_does_not_start_afresh() {
    let work_dir = WorkDir::new("prevent_startup_if_node_was_reset = true");
    work_dir.start().kill();
    work_dir.start().kill();
    fs::remove_dir_all(work_dir.path("lebre-data/rocksdb")).unwrap();
    fs::remove_dir_all(work_dir.path("lebre-data/log")).unwrap();
    fs::remove_file(work_dir.path("lebre-data/FORMAT")).unwrap();
    for _ in 0..2 {
        let message = work_dir.refusal();
        assert!(message.contains("its data may be lost"), "{message}");
    }
    fs::remove_file(work_dir.path("lebre-data/node_initialized.marker")).unwrap();
    work_dir.start().logged("there are no users");
}

#[test]
fn a_first_start_that_fails_on_its_definitions_has_lost_nothing() {
    let work_dir =
        WorkDir::new("prevent_startup_if_node_was_reset = true\nload_definitions = all.json");
    work_dir.write("all.json", "{");
    work_dir.refusal();
    let user = json!({"name": "app", "password": "secret", "tags": []});
    work_dir.write("all.json", json!({"vhosts": [{"name": "/"}], "users": [user]}).to_string());
    work_dir.start().kill();
    assert!(work_dir.path("lebre-data/node_initialized.marker").exists());
}
