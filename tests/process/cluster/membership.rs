//! `lebre cluster`, changing a cluster that has messages.

use std::process::Command;

use lebre_conformance::cluster::{Cluster, Node};
use lebre_conformance::raw::Raw;
use lebre_conformance::{Lebre, Run, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::BINARY;
use crate::support::cluster::{assert_filled, at_rest, counts, each, fill, lebre};

fn filled(size: usize) -> Cluster {
    let cluster = Cluster::start(size);
    fill(&cluster.nodes[0].amqp);
    cluster
}

#[test]
fn a_node_joins_and_a_founder_leaves() {
    let mut cluster = filled(3);
    let new = cluster.plan_node();
    let join = format!("cluster join d={}", cluster.nodes[new].peer);
    lebre(&cluster.nodes[0], &format!("{join} --timeout 4"))
        .notes("Waiting: node d has yet to enter: nothing listens at its address")
        .fails(75, "the change goes on");
    cluster.start_node(new);
    lebre(&cluster.nodes[0], &join).says("Node d has joined.\nThe cluster can lose 1 more node.");
    let status = cluster.nodes[new].http().read("cluster");
    assert_eq!(counts(&status, "replicas"), [12; 4]);

    // The removal goes through the node that is removed, which is the last to know.
    let removal = lebre(&cluster.nodes[0], "cluster remove a").says("Node a is removed.");
    assert!(!removal.stderr.contains("Note:"), "{removal:?}");
    wait_until("it says so", || {
        let reason = &cluster.nodes[0].http().get("overview").json()["reason"];
        reason == "this node has been removed from the cluster"
    });
    cluster.nodes[0].stop();
    let status = at_rest(&cluster.nodes[new]);
    assert_eq!(each(&status["nodes"], "name"), json!(["b", "c", "d"]));
    assert_eq!(counts(&status, "replicas"), [16; 3]);
    assert_filled(&cluster.nodes[new].amqp);
}

#[test]
fn a_dead_node_is_removed_and_a_loss_of_safety_is_said() {
    let mut cluster = filled(3);
    cluster.nodes[2].kill();
    wait_until("the catalog has a leader", || {
        cluster.nodes[0].http().read("cluster")["is_balanced"] == true
    });
    lebre(&cluster.nodes[0], "cluster drain b --no-wait").notes("Note: do not stop b yet");
    lebre(&cluster.nodes[0], "cluster drain b --undo").says("Node b is in service.");
    lebre(&cluster.nodes[0], "cluster remove c")
        .says("The cluster cannot lose another node")
        .notes("Note: there are nodes for only 2 of each queue's 3 replicas");
    lebre(&cluster.nodes[0], "cluster remove b").says("Node b is removed.");
    lebre(&cluster.nodes[0], "cluster remove a").fails(69, "a has the only copy of the data");
    lebre(&cluster.nodes[0], "cluster drain").fails(69, "no other node could lead");
    assert_filled(&cluster.nodes[0].amqp);
}

#[test]
fn a_node_that_was_away_finds_a_cluster_of_which_it_knows_no_member() {
    let mut cluster = filled(3);
    lebre(&cluster.nodes[0], "cluster rebalance --replicas 5").says("spread evenly");
    cluster.nodes[2].stop();
    for _ in 0..2 {
        let new = cluster.plan_node();
        cluster.start_node(new);
        let Node { name, peer, .. } = &cluster.nodes[new];
        lebre(&cluster.nodes[0], &format!("cluster join {name}={peer} --no-wait")).says("");
        cluster.nodes[new].await_service();
    }
    for old in 0..2 {
        lebre(&cluster.nodes[3], &format!("cluster remove {}", cluster.nodes[old].name))
            .says("is removed");
        cluster.nodes[old].stop();
    }
    cluster.start_node(2);
    assert_eq!(each(&at_rest(&cluster.nodes[2])["nodes"], "name"), json!(["c", "d", "e"]));
    assert_filled(&cluster.nodes[2].amqp);
}

#[test]
fn a_drained_node_leads_nothing_and_serves_nobody_until_that_is_undone() {
    let cluster = filled(3);
    let [a, b, _] = &cluster.nodes[..] else { unreachable!() };
    let mut client = Raw::open(&b.amqp, "/");
    lebre(b, "cluster drain").says("Node b is drained.");
    assert_eq!(client.receive_close().code, 320);
    let status = a.http().read("cluster");
    assert_eq!(each(&status["nodes"], "state"), json!(["running", "drained", "running"]));
    assert_eq!(
        (&status["nodes"][1]["leaders"], &status["tolerates_losses"]),
        (&json!(0), &json!(1))
    );
    assert_eq!(
        b.http().get("health/checks/is-in-service").json()["reason"],
        "this node is drained"
    );
    assert_eq!(b.http().health_check("node-is-quorum-critical").0, 200);
    assert_eq!(each(&a.http().read("nodes"), "being_drained"), json!([false, true, false]));

    lebre(b, "cluster drain --undo").says("Node b is in service.");
    assert_eq!(counts(&at_rest(a), "leaders"), [5, 5, 6]);
    assert_filled(&b.amqp);
}

#[test]
fn five_nodes_share_evenly_with_any_number_of_replicas() {
    let cluster = filled(5);
    let a = &cluster.nodes[0];
    let status = at_rest(a);
    assert_eq!(counts(&status, "replicas"), [9, 9, 10, 10, 10]);
    let leaders = counts(&status, "leaders");
    assert!(leaders[0] >= 2 && leaders[4] <= 4, "{leaders:?}");

    let run = lebre(a, "cluster rebalance --replicas 5 --formatter json");
    let status = &serde_json::from_str::<Value>(&run.stdout).unwrap()["cluster"];
    assert_eq!((counts(status, "replicas"), &status["tolerates_losses"]), (vec![16; 5], &json!(2)));
    assert_eq!(counts(status, "leaders"), [3, 3, 3, 3, 4]);
    lebre(a, "cluster rebalance --replicas 1")
        .says("spread evenly")
        .notes("Note: after this, the cluster cannot lose any node");
    assert_eq!(counts(&at_rest(a), "replicas"), [3, 3, 3, 3, 4]);
    assert_filled(&cluster.nodes[4].amqp);
}

#[test]
fn bad_changes_are_refused_and_any_local_node_can_be_asked() {
    let mut cluster = Cluster::plan(2);
    let registry = TempDir::new().unwrap();
    for index in 0..2 {
        let mut command = cluster.command(index);
        let process = Lebre::spawn(command.env("LEBRE_RUNTIME_DIR", registry.path()));
        cluster.nodes[index].process = Some(process);
    }
    at_rest(&cluster.nodes[0]);
    let run = |line: &str| {
        Run::of(
            Command::new(BINARY).args(line.split(' ')).env("LEBRE_RUNTIME_DIR", registry.path()),
        )
    };
    run("cluster status").says("as node a sees it");
    run("cluster status -n b").says("as node b sees it");
    run("ctl cluster_status").says("Disk Nodes\n\na\nb\n");
    run("ctl -n b status").says("Node name: b");
    run("cluster drain").fails(64, "several brokers are running");
    run("cluster remove z").fails(69, r#""z" is not one of the nodes a, b"#);
    run("cluster join c=nowhere").fails(64, "expected NAME=HOST:PORT");
    run(&format!("cluster join c={}", cluster.nodes[1].peer)).fails(69, "is the address of b");
    run("cluster rebalance --replicas 0").fails(64, "--replicas");
    run(&format!("cluster status --url http://guest:guest@{}", cluster.nodes[1].http))
        .says("as node b sees it");

    let http = cluster.nodes[0].http();
    let address = json!({ "address": "127.0.0.1:1" });
    assert_eq!(http.put("cluster/nodes/%3Cb%3E", &address).status, 400);
    assert_eq!(http.put("cluster/nodes/c", &json!({})).status, 400);
    assert_eq!(http.delete("cluster/nodes/z/drain").status, 404);
    for replicas in [json!(0), json!(-1), json!(256), json!("many")] {
        assert_eq!(http.post("cluster/rebalance", &json!({ "replicas": replicas })).status, 400);
    }
    assert_eq!(http.request("POST", "cluster/rebalance", "").status, 204);
    assert_eq!(each(&http.read("cluster")["nodes"], "name"), json!(["a", "b"]));
}
