//! A cluster on loopback, with a spare node that can join it.

pub mod copy;
pub mod damage;
mod host;
mod network;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lebre_conformance::cluster::Layout;
use serde_json::Value;

pub use self::host::Host;
use self::network::Network;
use crate::history::Node;

/// The node that joins and leaves. The founders cannot list it as a peer, and so have no proxy's
/// address for it. Its name sorts first, so it dials all its links itself, through proxies.
const SPARE: Node = 'a';

pub struct Cluster {
    pub hosts: BTreeMap<Node, Host>,
    /// The members, including a node that is joining or leaving.
    pub members: Vec<Node>,
    pub network: Network,
    binary: PathBuf,
    configuration: PathBuf,
}

impl Cluster {
    /// Starts the founders, and does not wait for them.
    pub fn create(binary: &Path, folder: &Path, founders: usize) -> Result<Self> {
        let layout = Layout::create(folder)?;
        let configuration = folder.join("lebre.conf");
        let memory = format!("total_memory_available_override_value = {}", Host::MEMORY_BYTES);
        fs::write(&configuration, format!("log.console.level = debug\n{memory}\n"))?;
        let host = |(name, index)| (name, Host::new(name, layout.node(index)));
        let hosts: BTreeMap<_, _> = (SPARE..).zip(0..=founders).map(host).collect();
        let mut network = Network::default();
        for (&to, host) in &hosts {
            for &from in hosts.keys().filter(|from| **from != to) {
                network.add_proxy((from, to), &host.proxy_for(from), &host.listener())?;
            }
        }
        let members: Vec<_> = hosts.keys().copied().filter(|node| *node != SPARE).collect();
        let binary = binary.to_owned();
        let mut cluster = Self { hosts, members: members.clone(), network, binary, configuration };
        members.iter().try_for_each(|node| cluster.start_among(*node, &members))?;
        Ok(cluster)
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.hosts.keys().copied().collect()
    }

    pub fn outsider(&self) -> Option<Node> {
        self.hosts.keys().copied().find(|node| !self.members.contains(node))
    }

    pub fn host(&mut self, node: Node) -> &mut Host {
        self.hosts.get_mut(&node).expect("the node is one of the cluster's")
    }

    pub fn start(&mut self, node: Node) -> Result<()> {
        self.start_among(node, &self.nodes())
    }

    fn start_among(&mut self, node: Node, peers: &[Node]) -> Result<()> {
        let entry = |peer: &Node| {
            let host = &self.hosts[peer];
            format!("{peer}={}", if *peer == node { host.listener() } else { host.proxy_for(node) })
        };
        let peers = peers.iter().map(entry).collect::<Vec<_>>();
        let binary = self.binary.clone();
        let configuration = self.configuration.clone();
        self.host(node).start(&binary, &configuration, &peers)
    }

    pub fn kill_all(&mut self) {
        self.hosts.values().for_each(Host::send_kill);
        self.hosts.values_mut().for_each(Host::kill);
    }

    /// Restarts the node with an empty folder.
    pub fn replace_disk(&mut self, node: Node) -> Result<()> {
        self.host(node).kill();
        self.host(node).wipe()?;
        self.start(node)
    }

    /// The node whose folder has damage that it has yet to find.
    pub fn damaged(&self) -> Option<Node> {
        self.hosts.values().find(|host| host.disk.is_damaged).map(|host| host.name)
    }

    /// Cuts what a node sends to the others, what they send to it, or both.
    pub fn cut_off(&self, node: Node, outward: bool, inward: bool) {
        let ways = |other| [outward.then_some((node, other)), inward.then_some((other, node))];
        self.network.cut(self.nodes().into_iter().flat_map(ways).flatten());
    }

    /// A member that is in service.
    pub fn serving(&self) -> Result<&Host> {
        let mut hosts = self.members.iter().map(|node| &self.hosts[node]);
        hosts.find(|host| host.is_awake() && host.is_in_service().is_ok()).context("no node serves")
    }

    /// Keeps what each node that still answers says of the cluster, beside its log.
    pub fn save_reports(&self) {
        for host in self.hosts.values().filter(|host| host.is_running() && !host.is_paused) {
            if let Ok((_, report)) = host.request("GET", "cluster", &Value::Null) {
                // A failed write is ignored, because the run's own failure matters more.
                let _ = fs::write(host.data().with_extension("json"), report);
            }
        }
    }

    pub fn status(&self) -> Result<Value> {
        self.serving()?.ask("GET", "cluster", &Value::Null)
    }

    /// Fails unless every member serves, and sees every group with all its replicas.
    pub fn is_whole(&self) -> Result<()> {
        for node in &self.members {
            let host = &self.hosts[node];
            host.is_in_service()?;
            let status = host.ask("GET", "cluster", &Value::Null)?;
            let is_whole = status["is_settled"] == true
                && status["tolerates_losses"].as_i64() >= Some(1)
                && status["nodes"].as_array().map(Vec::len) == Some(self.members.len());
            ensure!(is_whole, "node {node} reports {}", status["problems"]);
        }
        Ok(())
    }
}
