//! One node of a test's cluster.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::{Http, Lebre, wait_until};

const NAMES: [&str; 10] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];

/// Gives the nodes of one cluster their names, addresses, data folders and secret.
pub struct Layout {
    folder: PathBuf,
    /// The first three numbers of the nodes' loopback addresses.
    network: String,
}

impl Layout {
    /// Keeps the secret and the nodes' data in `folder`. No two layouts of one process share an
    /// address.
    pub fn create(folder: &Path) -> io::Result<Self> {
        static NEXT_NETWORK: LazyLock<AtomicU16> =
            LazyLock::new(|| AtomicU16::new(rand::random_range(256..60_000)));
        let [high, low] = NEXT_NETWORK.fetch_add(1, Ordering::Relaxed).to_be_bytes();
        let secret = folder.join("secret");
        fs::write(&secret, format!("{:032x}\n", rand::random::<u128>()))?;
        fs::set_permissions(&secret, Permissions::from_mode(0o600))?;
        Ok(Self { folder: folder.to_owned(), network: format!("127.{high}.{low}") })
    }

    /// The node at `index`, which is not started. Nodes are named `a`, `b` and so on.
    pub fn node(&self, index: usize) -> Node {
        let name = NAMES[index];
        let ip = format!("{}.{}", self.network, index + 1);
        let [amqp, http, peer] = [25_670, 25_671, 25_672].map(|port| format!("{ip}:{port}"));
        let data_dir = self.folder.join(name);
        let secret_file = self.folder.join("secret");
        Node { name, ip, amqp, http, peer, data_dir, secret_file, process: None }
    }
}

/// A node keeps its addresses across restarts.
pub struct Node {
    pub name: &'static str,
    pub ip: String,
    pub amqp: String,
    pub http: String,
    /// Where the node listens for other nodes.
    pub peer: String,
    pub data_dir: PathBuf,
    secret_file: PathBuf,
    pub process: Option<Lebre>,
}

impl Node {
    /// `lebre serve` for this node. Each of `peers` is `NAME=ADDRESS`.
    pub fn command(&self, binary: &Path, peers: &[String]) -> Command {
        let mut command = Lebre::command_at(binary, &self.amqp, &self.http);
        command.args(["--node", self.name, "--peers", &peers.join(",")]);
        command.arg("--data-dir").arg(&self.data_dir);
        command.arg("--cluster-secret-file").arg(&self.secret_file);
        command
    }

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
