//! A cluster gives disk space back, and a rebuild takes no more than there is.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use lebre_conformance::cluster::{Cluster, Node};
use lebre_conformance::raw::method;
use lebre_conformance::{pause, queue, to, wait_until};
use tempfile::NamedTempFile;

use crate::support::cluster::{assert_filled, fill, session, status_when};

const MIB: u64 = 1024 * 1024;
const ALARM: &str = "disk_free_limit.absolute = 1000PB\n";

/// What the files take, without their holes. A file that has just been deleted counts for nothing.
fn used_bytes(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => used_bytes(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.blocks() * 512),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}

/// A cluster whose nodes read the returned configuration file, which starts empty.
fn configured_cluster() -> (Cluster, NamedTempFile) {
    let config = NamedTempFile::with_suffix(".conf").unwrap();
    let mut cluster = Cluster::plan(3);
    cluster.arguments = vec!["--config".into(), config.path().to_str().unwrap().into()];
    (0..3).for_each(|index| cluster.start_node(index));
    cluster.nodes.iter().for_each(Node::await_service);
    (cluster, config)
}

/// A flush comes after ten seconds and a compaction after five more, which is near one wait's limit.
fn await_shrinking(node: &Node, steps_mib: &[u64]) {
    for step in steps_mib {
        wait_until(&format!("node {} takes less than {step} MiB", node.name), || {
            pause(100);
            used_bytes(&node.data_dir) < step * MIB
        });
    }
}

#[test]
fn a_purge_or_a_delete_frees_the_disk_of_every_node_under_the_alarm() {
    let (mut cluster, config) = configured_cluster();
    let mut client = session(&cluster.nodes[0].amqp);
    let body = "x".repeat(250_000);
    for name in ["purged", "deleted"] {
        client.call(queue(name).durable());
        (0..160).for_each(|_| client.publish(to(name, &body)));
    }
    client.call(queue("kept").durable());
    client.publish(to("kept", "safe"));
    fs::write(&config, ALARM).unwrap();
    for node in &mut cluster.nodes {
        node.process().hang_up();
        node.process().logged("the disk alarm is on");
        assert!(used_bytes(&node.data_dir) > 70 * MIB);
    }

    client.call(method::purge("purged"));
    client.call(method::delete("deleted"));
    cluster.nodes.iter().for_each(|node| await_shrinking(node, &[45, 10]));
    assert_eq!(client.take("kept").body, "safe");
}

#[test]
fn no_log_is_kept_for_a_node_that_is_down_once_a_copy_would_be_smaller() {
    let mut cluster = Cluster::start(3);
    fill(&cluster.nodes[0].amqp);
    cluster.nodes[2].stop();
    let mut client = session(&cluster.nodes[0].amqp);
    client.call(queue("purged").durable());
    let body = "x".repeat(250_000);
    (0..300).for_each(|_| client.publish(to("purged", &body)));
    client.call(method::purge("purged"));
    cluster.nodes[..2].iter().for_each(|node| await_shrinking(node, &[100, 40]));

    cluster.start_node(2);
    status_when(&cluster.nodes[0], "the node has caught up", |status| status["is_settled"] == true);
    cluster.nodes[2].await_service();
    assert_filled(&cluster.nodes[2].amqp);
}

fn set_aside(node: &Node) -> Vec<PathBuf> {
    let paths = fs::read_dir(&node.data_dir).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("damaged-"))
        .collect()
}

#[test]
fn a_short_disk_gives_up_damaged_data_only_once_two_other_nodes_have_it() {
    let (mut cluster, config) = configured_cluster();
    fill(&cluster.nodes[0].amqp);
    cluster.nodes[1..].iter_mut().for_each(Node::kill);
    fs::remove_file(cluster.nodes[2].data_dir.join("raft-log/SEGMENTS")).unwrap();
    fs::write(&config, ALARM).unwrap();
    cluster.start_node(2);
    cluster.nodes[2].process().logged("the disk alarm is on");
    // The node looks at its disk once a second.
    pause(2500);
    assert_eq!(set_aside(&cluster.nodes[2]).len(), 1);

    cluster.start_node(1);
    cluster.nodes[2].process().logged("has been deleted; the other nodes have its data");
    assert_eq!(set_aside(&cluster.nodes[2]), [] as [PathBuf; 0]);
    cluster.nodes[2].await_service();
    assert_filled(&cluster.nodes[2].amqp);
}
