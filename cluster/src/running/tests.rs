//! A rolling upgrade of three nodes, whose ranges of versions stand in for two releases.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::{EntryPayload, RaftLogReader};
use tempfile::TempDir;
use tokio::time::sleep;

use super::{Cluster, Options};
use crate::catalog::{Op, calls};
use crate::cluster_map::MembershipChange;
use crate::context::Context;
use crate::ids::Group;
use crate::net::Secret;
use crate::settings::Settings;
use crate::version::{Version, VersionRange};

const OLD: VersionRange = VersionRange::new(3, 3);
const NEW: VersionRange = VersionRange::new(3, 4);
const NAMES: [&str; 3] = ["a", "b", "c"];
const TIMEOUT: Duration = Duration::from_mins(1);

struct Nodes {
    secret: Secret,
    /// The listeners stay bound, so that each node keeps its address across restarts.
    listeners: [TcpListener; 3],
    folders: [TempDir; 3],
    running: [Option<Cluster>; 3],
}

impl Nodes {
    fn new() -> Self {
        Self {
            secret: Secret::new("a secret for the tests").unwrap(),
            listeners: NAMES.map(|_| TcpListener::bind("127.0.0.1:0").unwrap()),
            folders: NAMES.map(|_| TempDir::new().unwrap()),
            running: NAMES.map(|_| None),
        }
    }

    fn open(&self, node: usize, versions: VersionRange, folder: &TempDir) -> Cluster {
        let addresses = self.listeners.iter().map(|port| port.local_addr().unwrap().to_string());
        let peers: BTreeMap<_, _> = NAMES.map(Into::into).into_iter().zip(addresses).collect();
        let secret = self.secret.clone();
        let settings = Settings { node: NAMES[node].into(), peers, secret, replicas: 3 };
        let listener = self.listeners[node].try_clone().unwrap();
        listener.set_nonblocking(true).unwrap();
        let listener = listener.try_into().unwrap();
        Cluster::open_speaking(versions, folder.path(), Options::default(), settings, listener)
            .unwrap()
    }

    fn start(&mut self, node: usize, versions: VersionRange) {
        self.running[node] = Some(self.open(node, versions, &self.folders[node]));
    }

    async fn stop(&mut self, node: usize) {
        self.running[node].take().unwrap().run_until(async {}).await.unwrap();
        // A node keeps its folder locked until the process ends.
        self.folders[node] = copy(&self.folders[node]);
    }

    fn contexts(&self) -> impl Iterator<Item = &Arc<Context>> {
        self.running.iter().flatten().map(|cluster| &cluster.context)
    }

    /// Waits until every running node serves, and knows the range of every other that runs.
    async fn settle(&self) {
        let knows_all = |context: &Arc<Context>| {
            let version = &context.state().cluster_map.version;
            self.contexts().all(|other| version.stated(other.name()) == Some(other.mesh.versions()))
        };
        let is_settled = |context| knows_all(context) && context.serving().is_some();
        until("the nodes serve", async || self.contexts().all(is_settled)).await;
    }

    fn assert_version(&self, version: u16) {
        for context in self.contexts() {
            assert_eq!(context.state().cluster_map.version.current(), Version(version));
        }
    }

    /// The highest version among the entries that any running node has of these groups.
    async fn logged_version(&self, groups: impl Iterator<Item = Group>) -> Option<Version> {
        let mut highest = None;
        for group in groups {
            for context in self.contexts() {
                for entry in context.disk.log_store(group).try_get_log_entries(..).await.unwrap() {
                    if let EntryPayload::Normal(proposal) = entry.payload {
                        highest = highest.max(Some(Version::split_tag(&proposal.0).unwrap().0));
                    }
                }
            }
        }
        highest
    }
}

fn copy(folder: &TempDir) -> TempDir {
    let copy = TempDir::new().unwrap();
    // RocksDB deletes obsolete files in the background, which `cp` reports as a failure.
    Command::new("cp").arg("-aT").args([folder.path(), copy.path()]).status().unwrap();
    copy
}

async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !holds().await {
        assert!(Instant::now() < deadline, "timed out before {what}");
        sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_version_rises_only_with_the_last_node_and_then_keeps_old_nodes_out() {
    let mut nodes = Nodes::new();
    (0..3).for_each(|node| nodes.start(node, OLD));
    nodes.settle().await;
    for node in 0..2 {
        nodes.stop(node).await;
        nodes.start(node, NEW);
        nodes.settle().await;
        nodes.assert_version(3);
    }
    let first = nodes.contexts().next().unwrap().clone();
    let link = |peer| first.mesh.peers()[peer].version;
    until("the links are up", async || link("b").and(link("c")).is_some()).await;
    assert_eq!([link("b"), link("c")], [Some(Version(4)), Some(Version(3))]);

    // The old node counts while it is down.
    nodes.stop(2).await;
    let no_change = Op::Membership(MembershipChange::Rebalance(None));
    until("a change commits", async || calls::propose(&first, &no_change).await.is_ok()).await;
    nodes.assert_version(3);
    assert_eq!(nodes.logged_version(Group::all()).await, Some(Version(3)));

    nodes.start(2, NEW);
    nodes.settle().await;
    nodes.assert_version(4);
    // A node that stops ends its lease and hands over its shards, which takes entries of both kinds.
    until("the last node leads a shard", async || {
        first.heartbeats().get("c").is_some_and(|heartbeat| heartbeat.shards_led() > 1)
    })
    .await;
    nodes.stop(2).await;
    assert_eq!(nodes.logged_version([Group::Catalog].into_iter()).await, Some(Version(4)));
    until("a shard logs version 4", async || {
        nodes.logged_version(Group::shards()).await == Some(Version(4))
    })
    .await;

    // The old release stops on the upgraded folder, and gets no link with an empty one.
    let folder = copy(&nodes.folders[2]);
    let failure = nodes.open(2, OLD, &folder).run_until(sleep(TIMEOUT)).await.unwrap_err();
    assert!(failure.to_string().contains("speaks only version 3; upgrade this node"), "{failure}");
    let empty = TempDir::new().unwrap();
    let old = nodes.open(2, OLD, &empty);
    until("the old node is refused", async || {
        let problem = old.context.mesh.peers().remove("a").and_then(|peer| peer.problem);
        problem.is_some_and(|problem| problem.contains("speaks only version 3; upgrade this node"))
    })
    .await;
    old.run_until(async {}).await.unwrap();

    nodes.start(2, NEW);
    nodes.settle().await;
    nodes.assert_version(4);
    for node in 0..3 {
        nodes.stop(node).await;
    }
}
