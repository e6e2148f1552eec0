//! `lebre check --salvage` makes a single node's folder of a cluster member's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use lebre_conformance::cluster::{Cluster, Node};
use lebre_conformance::raw::method;
use lebre_conformance::{Http, exchange, queue, to};
use tempfile::TempDir;

use super::{assert_sound, check};
use crate::start;
use crate::support::cluster::{assert_filled, fill, queue_names, session, status_when, take_all};

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            all.extend(files(&path));
        } else if path.is_file() {
            all.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    all
}

/// Returns the new folder and what was said.
fn salvage(folder: &Path) -> (TempDir, String) {
    let before = files(folder);
    let target = TempDir::new().unwrap();
    let (is_done, words) = check(folder, Some(target.path()));
    assert!(is_done, "{words}");
    assert!(files(folder) == before, "the member's folder was changed");
    assert_sound(target.path());
    (target, words)
}

/// With the third node down, the second has all that is confirmed.
fn cluster_of_which_two_run() -> Cluster {
    let mut cluster = Cluster::start(3);
    cluster.nodes[2].stop();
    cluster
}

#[test]
fn the_last_node_gives_up_what_only_its_log_holds_and_can_found_a_new_cluster() {
    let mut cluster = cluster_of_which_two_run();
    let mut client = session(&cluster.nodes[0].amqp);
    client.call(exchange("passing", "fanout"));
    client.call(queue("private").exclusive());
    client.call(method::bind("private", "passing", ""));
    fill(&cluster.nodes[0].amqp);
    cluster.nodes[..2].iter_mut().for_each(Node::kill);

    let (folder, words) = salvage(&cluster.nodes[1].data_dir);
    assert!(words.contains("queues: 24, messages: 24"), "{words}");
    assert!(!words.contains("damaged") && !words.contains("missing:"), "{words}");
    assert_eq!(words.lines().filter(|line| line.starts_with("shard ")).count(), 16, "{words}");
    assert!(words.contains("may lack what came after 2"), "{words}");
    let lebre = start(folder.path());
    let http = Http::new(lebre.http_address());
    assert_eq!(http.get("exchanges/%2F/passing").status, 404);
    assert_eq!(http.get("queues/%2F/private").status, 404);
    assert_filled(lebre.amqp_address());

    let (folder, _) = salvage(&cluster.nodes[1].data_dir);
    cluster.nodes.iter().for_each(|node| fs::remove_dir_all(&node.data_dir).unwrap());
    fs::rename(folder.path(), &cluster.nodes[1].data_dir).unwrap();
    (0..3).for_each(|index| cluster.start_node(index));
    cluster.nodes.iter().for_each(Node::await_service);
    assert_filled(&cluster.nodes[2].amqp);
}

#[test]
fn a_flipped_bit_in_a_members_log_costs_one_entry() {
    let mut cluster = cluster_of_which_two_run();
    let mut client = session(&cluster.nodes[0].amqp);
    client.call(queue("jobs").durable());
    let bodies = ["body-before", "body-harmed", "body-after"];
    for body in bodies {
        client.publish(to("jobs", body));
    }
    cluster.nodes[..2].iter_mut().for_each(Node::kill);

    let data_dir = &cluster.nodes[1].data_dir;
    for (path, mut bytes) in files(&data_dir.join("raft-log")) {
        // The records are at the start of a segment, and searching its zeros would be slow.
        let used = &bytes[..bytes.len().min(1 << 20)];
        if let Some(place) = used.windows(11).position(|window| window == b"body-harmed") {
            bytes[place] ^= 4;
            fs::write(path, bytes).unwrap();
        }
    }
    let (folder, words) = salvage(data_dir);
    assert!(words.contains("a bad checksum"), "{words}");
    let lebre = start(folder.path());
    let kept = session(lebre.amqp_address()).drain("jobs");
    // RocksDB has the message too if it was flushed in the moment before the kill.
    if kept != bodies {
        assert_eq!(kept, ["body-before", "body-after"]);
        assert!(words.contains("queue \"jobs\" in vhost \"/\" has lost 1 of"), "{words}");
    }
}

#[test]
fn the_queues_of_shards_that_were_elsewhere_are_named() {
    let mut cluster = Cluster::plan(3);
    cluster.arguments = vec!["--replicas".into(), "1".into()];
    (0..3).for_each(|index| cluster.start_node(index));
    cluster.nodes.iter().for_each(Node::await_service);
    status_when(&cluster.nodes[1], "replicas are placed", |status| status["is_settled"] == true);
    fill(&cluster.nodes[1].amqp);
    cluster.nodes.iter_mut().for_each(Node::kill);

    let (folder, words) = salvage(&cluster.nodes[1].data_dir);
    assert!(words.contains("no copy here; its replicas were meant for c"), "{words}");
    let lebre = start(folder.path());
    let mut client = session(lebre.amqp_address());
    let mut kept = 0;
    for name in queue_names() {
        let is_named = words.contains(&format!("missing: all messages of {name:?}"));
        let expected = if is_named { Vec::new() } else { vec![name.clone()] };
        assert_eq!(take_all(&mut client, &name), expected, "{words}");
        kept += expected.len();
    }
    assert!(kept > 0 && kept < queue_names().count(), "{words}");
}
