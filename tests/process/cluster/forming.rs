//! Starting a cluster: from a single node's data, from a file, and wrongly.

use std::fs;
use std::process::Command;

use lebre_conformance::cluster::{Cluster, Node};
use lebre_conformance::{Http, Lebre, Run};
use serde_json::json;
use tempfile::TempDir;

use crate::support::cluster::{assert_filled, at_rest, counts, fill, lebre};
use crate::{BINARY, start};

/// Runs the node on its own, and gives it queues, messages and a user.
fn give_data(node: &Node) {
    let mut single = start(&node.data_dir);
    fill(single.amqp_address());
    let user = json!({ "password": "kept", "tags": "monitoring" });
    Http::new(single.http_address()).write("users/kept", &user);
    lebre(node, "cluster status").says("runs alone");
    lebre(node, "cluster rebalance").fails(69, "this is a single node");
    single.terminate();
    assert!(single.wait().success());
}

#[track_caller]
fn assert_outlives(cluster: &mut Cluster, founder: usize) {
    assert_eq!(counts(&at_rest(&cluster.nodes[2]), "replicas"), [16; 3]);
    cluster.nodes[founder].kill();
    assert_filled(&cluster.nodes[2].amqp);
    let http = cluster.nodes[2].http().with_credentials(Some("kept:kept"));
    assert_eq!(http.read("whoami")["name"], "kept");
}

#[test]
fn a_single_node_grows_by_listing_three_peers() {
    let mut cluster = Cluster::plan(3);
    give_data(&cluster.nodes[1]);
    (0..3).for_each(|index| cluster.start_node(index));
    assert_outlives(&mut cluster, 1);
}

#[test]
fn a_single_node_grows_as_a_cluster_of_one_that_others_join() {
    let mut cluster = Cluster::plan(1);
    give_data(&cluster.nodes[0]);
    cluster.start_node(0);
    cluster.nodes[0].await_service();
    for _ in 0..2 {
        let new = cluster.plan_node();
        cluster.start_node(new);
        cluster.nodes[new].process().logged("this node is not a member; run `lebre cluster join");
        let Node { name, peer, .. } = &cluster.nodes[new];
        lebre(&cluster.nodes[0], &format!("cluster join {name}={peer}")).says("has joined");
    }
    assert_outlives(&mut cluster, 0);
}

#[test]
fn two_nodes_with_data_do_not_merge() {
    let mut cluster = Cluster::plan(2);
    cluster.nodes.iter().for_each(give_data);
    (0..2).for_each(|index| cluster.start_node(index));
    let why = "a, b each have data of their own";
    cluster.nodes[0].process().logged(why);
    lebre(&cluster.nodes[0], "cluster status").says(why);
    cluster.nodes[0].stop();
    assert_filled(start(&cluster.nodes[0].data_dir).amqp_address());
}

#[test]
fn a_wrong_secret_is_named_at_both_ends() {
    let mut cluster = Cluster::plan(2);
    let elsewhere = TempDir::new().unwrap();
    let secret = elsewhere.path().join("secret");
    fs::write(&secret, "0123456789abcdef".repeat(4)).unwrap();
    cluster.start_node(0);
    let usual = cluster.command(1);
    let mut arguments: Vec<_> = usual.get_args().collect();
    let flag = arguments.iter().position(|argument| *argument == "--cluster-secret-file").unwrap();
    arguments[flag + 1] = secret.as_os_str();
    let mut command = Command::new(BINARY);
    cluster.nodes[1].process =
        Some(Lebre::spawn(command.args(arguments).env("LEBRE_RUNTIME_DIR", "")));
    for node in &mut cluster.nodes {
        node.process().logged("it has a different cluster secret");
        lebre(node, "cluster status").says("it has a different cluster secret");
        assert!(!node.is_in_service());
    }
}

#[test]
fn a_members_folder_does_not_start_alone() {
    let mut cluster = Cluster::start(2);
    cluster.nodes[0].stop();
    let mut alone = Lebre::command(BINARY);
    Run::of(alone.arg("--data-dir").arg(&cluster.nodes[0].data_dir))
        .fails(1, "belongs to a member of a cluster");
}

#[test]
fn an_empty_node_that_lists_no_other_founds_nothing() {
    Run::of(&mut Cluster::plan(1).command(0)).fails(1, "no peer but itself");
}

#[test]
fn bad_flags_say_what_is_wrong() {
    for (flags, code, message) in [
        ("--node a --peers a", 2, "expected NAME=HOST:PORT"),
        ("--node a --peers a=host:0", 2, "expected NAME=HOST:PORT"),
        ("--node a --peers a=h:1,a=h:2", 2, "repeats a name or an address"),
        ("--node a --peers a=h:1,b=h:1", 2, "repeats a name or an address"),
        ("--node a --peers a/b=h:1", 2, "is no name for a node"),
        ("--node a --peers ,", 2, "expected NAME=HOST:PORT"),
        ("--node c --peers a=h:1,b=h:2", 1, "must be one of the peers: a, b"),
        ("--node a --peers a=h:1", 1, "a cluster needs --cluster-secret-file"),
        ("--node a --peers a=h:1 --cluster-secret-file absent", 1, "absent"),
        ("--replicas 3", 1, "a cluster needs --peers"),
    ] {
        Run::of(Lebre::command(BINARY).arg("--check").args(flags.split(' '))).fails(code, message);
    }
}

#[test]
fn a_file_configures_a_node_however_it_was_saved() {
    let mut cluster = Cluster::plan(1);
    let folder = TempDir::new().unwrap();
    let node = &mut cluster.nodes[0];
    give_data(node);
    let secret = format!("\u{feff}{}\r\n", "0123456789abcdef".repeat(4));
    fs::write(folder.path().join("the secret"), secret).unwrap();
    let text = format!(
        "\u{feff}node_name=a\r\n\tcluster.peers =  a = {peer} , \r\n\r\ncluster.listen\t=\t{peer}\r\n\
         cluster.secret_file = the secret  \r\ncluster.replicas = 5 # of each queue",
        peer = node.peer
    );
    fs::write(folder.path().join("lebre.conf"), text).unwrap();
    let serve = || {
        let mut command = Lebre::command(BINARY);
        command.current_dir(folder.path()).args(["--config", "lebre.conf"]);
        command
    };
    Run::of(serve().arg("--check"))
        .says(&format!("cluster.peers = a = {} ,\n", node.peer))
        .says(&format!("cluster.listen = {}\n", node.peer))
        .says("cluster.secret_file = the secret\n")
        .says("cluster.replicas = 5\n");
    let process = Lebre::spawn(serve().arg("--data-dir").arg(&node.data_dir));
    node.http = process.http_address().to_owned();
    node.process = Some(process);
    let status = at_rest(node);
    assert_eq!(
        (&status["replicas"], &status["nodes"][0]["address"]),
        (&json!(5), &json!(node.peer))
    );
}
