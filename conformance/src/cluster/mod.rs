//! Several lebre processes that a test owns, as one cluster.

mod node;
mod permit;

use std::process::Command;

use tempfile::TempDir;

pub use self::node::{Layout, Node};
use self::permit::Permit;
use crate::{Broker, Lebre, lebre_binary};

/// The nodes' processes are killed on drop.
pub struct Cluster {
    pub nodes: Vec<Node>,
    /// Further arguments for every node that is started.
    pub arguments: Vec<String>,
    layout: Layout,
    _folder: TempDir,
    _permit: Permit,
}

impl Cluster {
    /// A cluster of which no node is started yet.
    pub fn plan(size: usize) -> Self {
        let folder = TempDir::new().expect("a temporary folder is created");
        let layout = Layout::create(folder.path()).expect("the secret is written");
        let nodes = (0..size).map(|index| layout.node(index)).collect();
        Self { nodes, arguments: Vec::new(), layout, _folder: folder, _permit: Permit::acquire() }
    }

    /// Returns once every node is in service.
    pub fn start(size: usize) -> Self {
        let mut cluster = Self::plan(size);
        (0..size).for_each(|index| cluster.start_node(index));
        cluster.nodes.iter().for_each(Node::await_service);
        cluster
    }

    /// Adds a node that is not started, and returns its index.
    pub fn plan_node(&mut self) -> usize {
        let index = self.nodes.len();
        self.nodes.push(self.layout.node(index));
        index
    }

    /// `lebre serve` for a node, with all the planned nodes as its peers.
    pub fn command(&self, index: usize) -> Command {
        let peers: Vec<_> =
            self.nodes.iter().map(|node| format!("{}={}", node.name, node.peer)).collect();
        let mut command = self.nodes[index].command(&lebre_binary(), &peers);
        command.args(&self.arguments);
        command
    }

    /// Starts a node, and does not wait until it is in service.
    pub fn start_node(&mut self, index: usize) {
        self.nodes[index].process = Some(Lebre::spawn(&mut self.command(index)));
    }

    /// One fresh vhost, as each node serves it. The vhost lasts as long as the cluster.
    pub fn brokers(&self) -> Vec<Broker> {
        let vhost = format!("test-{:08x}", rand::random::<u32>());
        let serving = self.nodes.iter().find(|node| node.is_in_service()).expect("a node serves");
        assert_eq!(serving.http().put_vhost(&vhost), 201, "creating {vhost}");
        self.nodes.iter().map(|node| Broker::at(&node.amqp, &node.http, &vhost)).collect()
    }
}
