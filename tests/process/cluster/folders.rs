//! Members' data folders that are put back from older copies, or lost.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use lebre_conformance::cluster::{Cluster, Node};
use lebre_conformance::wait_until;

use crate::support::cluster::{assert_filled, at_rest, fill, lebre, status_when};

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;
const CHECKS: [&str; 2] = ["is-in-service", "ready-to-serve-clients"];

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

fn copy_of(node: &Node) -> PathBuf {
    node.data_dir.with_extension("copy")
}

/// Copies the folder at one instant, as a snapshot of a running machine does.
fn take_snapshot(node: &mut Node) {
    node.process().freeze();
    wait_until("every thread has stopped", || node.process().is_frozen());
    copy(&node.data_dir, &copy_of(node));
    node.process().thaw();
}

fn take_cold_copy(cluster: &mut Cluster, index: usize) {
    let node = &mut cluster.nodes[index];
    node.stop();
    copy(&node.data_dir, &copy_of(node));
}

fn put_back(node: &Node) {
    fs::remove_dir_all(&node.data_dir).unwrap();
    copy(&copy_of(node), &node.data_dir);
}

fn replace_disk(cluster: &mut Cluster, index: usize) {
    cluster.nodes[index].kill();
    fs::remove_dir_all(&cluster.nodes[index].data_dir).unwrap();
    cluster.start_node(index);
}

fn was_set_aside(node: &Node) -> bool {
    let mut entries = fs::read_dir(&node.data_dir).unwrap().flatten();
    entries.any(|entry| entry.file_name().to_string_lossy().starts_with("damaged-"))
}

/// Returns once the node has started again by itself, without its data, for this cause.
#[track_caller]
fn await_setting_aside(node: &mut Node, cause: &str) {
    node.process().logged(cause);
    wait_until("the node listens again", || TcpStream::connect(&node.http).is_ok());
}

#[track_caller]
fn assert_unready(node: &Node) {
    for check in CHECKS {
        assert_eq!(node.http().health_check(check).0, 503, "{check} on node {}", node.name);
    }
}

/// With c down, a and b confirm messages. Then a is down, and b and c start, b from its copy.
fn confirm_without_c_and_put_b_back(cluster: &mut Cluster) {
    fill(&cluster.nodes[A].amqp);
    cluster.nodes[A].kill();
    cluster.nodes[B].kill();
    put_back(&cluster.nodes[B]);
    cluster.start_node(B);
    cluster.start_node(C);
}

fn assert_b_waits_for_a_and_is_rebuilt(cluster: &mut Cluster) {
    await_setting_aside(&mut cluster.nodes[B], "gone back in time: node c has seen a later state");
    let way_out = "no majority can be reached for the catalog and 16 shards; start or reconnect \
                   node a\"";
    status_when(&cluster.nodes[C], "b is empty, and waits for a", |status| {
        status["problems"].to_string().contains(way_out)
            && status["nodes"][B]["problem"].to_string().contains("this node has no data")
    });
    cluster.nodes[B..].iter().for_each(assert_unready);

    cluster.start_node(A);
    cluster.nodes.iter().for_each(Node::await_service);
    assert_eq!(cluster.nodes.iter().map(was_set_aside).collect::<Vec<_>>(), [false, true, false]);
    let log = cluster.nodes[C].process().log();
    assert!(!log.iter().any(|line| line.contains("Unreachable")), "each retry is logged");
    cluster.nodes[A].kill();
    assert_filled(&cluster.nodes[B].amqp);
}

#[test]
fn a_cold_copy_that_is_put_back_is_found_out_while_the_up_to_date_node_is_down() {
    let mut cluster = Cluster::start(3);
    take_cold_copy(&mut cluster, B);
    cluster.start_node(B);
    at_rest(&cluster.nodes[B]);
    cluster.nodes[C].kill();
    confirm_without_c_and_put_b_back(&mut cluster);
    assert_b_waits_for_a_and_is_rebuilt(&mut cluster);
}

#[test]
fn a_snapshot_of_a_running_node_is_found_out_too() {
    let mut cluster = Cluster::start(3);
    take_snapshot(&mut cluster.nodes[B]);
    at_rest(&cluster.nodes[C]);
    cluster.nodes[C].stop();
    confirm_without_c_and_put_b_back(&mut cluster);
    assert_b_waits_for_a_and_is_rebuilt(&mut cluster);
}

/// Nothing on b and c tells this copy from a folder that is up to date.
#[test]
fn a_copy_that_only_an_absent_node_could_tell_is_named_when_that_node_returns() {
    let mut cluster = Cluster::start(3);
    cluster.nodes[C].stop();
    take_cold_copy(&mut cluster, B);
    cluster.start_node(B);
    cluster.nodes[..C].iter().for_each(Node::await_service);
    confirm_without_c_and_put_b_back(&mut cluster);
    cluster.nodes[B..].iter().for_each(Node::await_service);
    fill(&cluster.nodes[B].amqp);

    cluster.start_node(A);
    await_setting_aside(&mut cluster.nodes[A], "may have confirmed messages that they lack");
    cluster.nodes[A].await_service();
    assert_eq!(cluster.nodes.iter().map(was_set_aside).collect::<Vec<_>>(), [true, false, false]);
    assert_filled(&cluster.nodes[A].amqp);
}

/// A copy that takes a while can have an old log beside newer files.
#[test]
fn a_leader_finds_out_a_log_that_has_lost_what_it_acknowledged() {
    let mut cluster = Cluster::start(3);
    take_cold_copy(&mut cluster, B);
    cluster.start_node(B);
    at_rest(&cluster.nodes[B]);
    fill(&cluster.nodes[A].amqp);
    cluster.nodes[B].stop();
    let node = &cluster.nodes[B];
    let newer = "raft-log/GENERATIONS";
    copy(&node.data_dir.join(newer), &copy_of(node).join(newer));
    put_back(node);
    cluster.start_node(B);
    await_setting_aside(&mut cluster.nodes[B], "that this node had acknowledged");
    cluster.nodes[B].await_service();
    cluster.nodes[A].kill();
    assert_filled(&cluster.nodes[B].amqp);
}

#[test]
fn all_folders_come_back_from_one_cold_copy_and_two_of_them_serve() {
    let mut cluster = Cluster::start(3);
    fill(&cluster.nodes[A].amqp);
    (0..3).for_each(|index| take_cold_copy(&mut cluster, index));
    (0..3).for_each(|index| cluster.start_node(index));
    cluster.nodes.iter().for_each(Node::await_service);
    assert_filled(&cluster.nodes[A].amqp);

    cluster.nodes.iter_mut().for_each(Node::kill);
    cluster.nodes.iter().for_each(put_back);
    cluster.start_node(B);
    cluster.start_node(C);
    cluster.nodes[B..].iter().for_each(Node::await_service);
    assert_filled(&cluster.nodes[B].amqp);
    cluster.start_node(A);
    cluster.nodes[A].await_service();
    assert!(!cluster.nodes.iter().any(was_set_aside));
}

#[test]
fn every_disk_is_replaced_in_turn_as_soon_as_a_health_check_allows() {
    let mut cluster = Cluster::start(3);
    fill(&cluster.nodes[A].amqp);
    for (index, check) in (0..3).zip(CHECKS.iter().cycle()) {
        replace_disk(&mut cluster, index);
        let http = cluster.nodes[index].http();
        wait_until("the new disk is filled", || http.health_check(check).0 == 200);
        let status = http.read("cluster");
        let name = cluster.nodes[index].name;
        for group in status["groups"].as_array().unwrap() {
            let replicas = group["replicas"].as_array().unwrap();
            let own: Vec<_> = replicas.iter().filter(|replica| replica["node"] == name).collect();
            let votes = matches!(own[..], [replica] if replica["role"] != "learner");
            assert!(votes && own[0]["is_reachable"] == true, "{group}");
        }
    }
    assert_filled(&cluster.nodes[A].amqp);
}

#[test]
fn with_two_disks_lost_no_node_is_ready_and_the_status_gives_the_way_out() {
    let mut cluster = Cluster::start(3);
    at_rest(&cluster.nodes[C]);
    cluster.nodes[B].kill();
    replace_disk(&mut cluster, A);
    fs::remove_dir_all(&cluster.nodes[B].data_dir).unwrap();
    cluster.start_node(B);
    let way_out = "the data of nodes a, b is lost, so the catalog and 16 shards can never have a \
                   majority again; stop the cluster, and save what is left with \
                   `lebre check --salvage` on node c";
    for node in &cluster.nodes {
        wait_until("the status says so", || lebre(node, "cluster status").stdout.contains(way_out));
    }
    cluster.nodes.iter().for_each(assert_unready);
    let said = lebre(&cluster.nodes[C], "cluster status").stdout;
    assert!(!said.contains("out of reach"), "{said}");
}
