//! Several lebre processes that a test owns, as one cluster.

mod turn;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use tempfile::TempDir;

use self::turn::Turn;
use crate::{Broker, Http, Lebre, lebre_binary, wait_until};

const NAMES: [&str; 9] = ["a", "b", "c", "d", "e", "f", "g", "h", "i"];

/// Its addresses stay the same across restarts.
pub struct Node {
    pub name: &'static str,
    pub amqp: String,
    pub http: String,
    pub peer: String,
    pub data_dir: PathBuf,
    pub process: Option<Lebre>,
}

/// The processes are killed on drop.
pub struct Cluster {
    pub nodes: Vec<Node>,
    /// Given to every node that is started.
    pub arguments: Vec<String>,
    network: String,
    folder: TempDir,
    _turn: Turn,
}

/// The first three numbers of loopback addresses. No two clusters of one process get the same.
fn unused_network() -> String {
    static NEXT: LazyLock<AtomicU16> =
        LazyLock::new(|| AtomicU16::new(rand::random_range(256..60_000)));
    let [high, low] = NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    format!("127.{high}.{low}")
}

impl Node {
    pub fn http(&self) -> Http {
        Http::new(&self.http)
    }

    pub fn process(&mut self) -> &mut Lebre {
        self.process.as_mut().expect("the node is running")
    }

    pub fn is_in_service(&self) -> bool {
        self.process.is_some() && self.http().get("health/checks/is-in-service").status == 200
    }

    pub fn await_service(&self) {
        wait_until(&format!("node {} is in service", self.name), || self.is_in_service());
    }

    pub fn kill(&mut self) {
        self.process.take().expect("the node is running").kill();
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub fn stop(&mut self) {
        let mut process = self.process.take().expect("the node is running");
        process.terminate();
        assert!(process.wait().success(), "node {} failed as it stopped", self.name);
    }
}

impl Cluster {
    /// None of its nodes is started.
    pub fn plan(size: usize) -> Self {
        let folder = TempDir::new().expect("a temporary folder is created");
        let secret = folder.path().join("secret");
        fs::write(&secret, format!("{:032x}\n", rand::random::<u128>()))
            .and_then(|()| fs::set_permissions(&secret, Permissions::from_mode(0o600)))
            .expect("the secret is written");
        let network = unused_network();
        let mut cluster =
            Self { nodes: Vec::new(), arguments: Vec::new(), network, folder, _turn: Turn::wait() };
        (0..size).for_each(|_| _ = cluster.plan_node());
        cluster
    }

    /// Returns once every node is in service.
    pub fn start(size: usize) -> Self {
        let mut cluster = Self::plan(size);
        (0..size).for_each(|index| cluster.start_node(index));
        cluster.nodes.iter().for_each(Node::await_service);
        cluster
    }

    /// Returns the new node's index.
    pub fn plan_node(&mut self) -> usize {
        let index = self.nodes.len();
        let name = NAMES[index];
        let host = format!("{}.{}", self.network, index + 1);
        let [amqp, http, peer] = [25_670, 25_671, 25_672].map(|port| format!("{host}:{port}"));
        let data_dir = self.folder.path().join(name);
        self.nodes.push(Node { name, amqp, http, peer, data_dir, process: None });
        index
    }

    /// `lebre serve` for a node, with all the planned nodes as its peers.
    pub fn command(&self, index: usize) -> Command {
        let node = &self.nodes[index];
        let peers: Vec<_> =
            self.nodes.iter().map(|it| format!("{}={}", it.name, it.peer)).collect();
        let mut command = Command::new(lebre_binary());
        command
            .args(["serve", "--amqp", &node.amqp, "--http", &node.http, "--node", node.name])
            .args(["--peers", &peers.join(",")])
            .arg("--data-dir")
            .arg(&node.data_dir)
            .arg("--cluster-secret-file")
            .arg(self.folder.path().join("secret"))
            .args(&self.arguments)
            .env("LEBRE_RUNTIME_DIR", "");
        command
    }

    /// It does not wait for the node to be in service.
    pub fn start_node(&mut self, index: usize) {
        self.nodes[index].process = Some(Lebre::spawn(&mut self.command(index)));
    }

    /// One fresh vhost, as each node serves it. It lasts as long as the cluster.
    pub fn brokers(&self) -> Vec<Broker> {
        let vhost = format!("test-{:08x}", rand::random::<u32>());
        let serving = self.nodes.iter().find(|it| it.is_in_service()).expect("a node serves");
        assert_eq!(serving.http().put_vhost(&vhost), 201, "creating {vhost}");
        self.nodes.iter().map(|node| Broker::at(&node.amqp, &node.http, &vhost)).collect()
    }
}
