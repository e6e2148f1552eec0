//! A cluster under load, watched while time passes.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use crate::clients::{Channel, Clients};
use crate::cluster::Cluster;
use crate::history::{Event, Node};
use crate::recorder::Recorder;

/// Far more than anything takes, so that only what is stuck fails a run.
const TIMEOUT: Duration = Duration::from_mins(1);
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Trial {
    pub cluster: Cluster,
    pub clients: Clients,
    pub recorder: Arc<Recorder>,
    /// How often a node has set damaged data aside.
    pub rebuilds: usize,
    /// The nodes that faults have touched since the cluster was last whole.
    victims: BTreeSet<Node>,
    marks: usize,
}

impl Trial {
    /// Returns once the cluster has formed. It has no clients yet.
    pub fn start(binary: &Path, folder: &Path, founders: usize) -> Result<Self> {
        let recorder = Arc::new(Recorder::create(&folder.join("history"))?);
        let cluster = Cluster::create(binary, folder, founders)?;
        let addresses = cluster.hosts.iter().map(|(node, host)| (*node, host.amqp())).collect();
        let clients = Clients::new(addresses, recorder.clone());
        let mut trial =
            Self { cluster, clients, recorder, rebuilds: 0, victims: BTreeSet::new(), marks: 0 };
        trial.until("the cluster forms", |trial| trial.cluster.is_whole())?;
        Ok(trial)
    }

    pub fn channel(&self) -> Result<Channel> {
        Channel::open(&self.cluster.serving()?.amqp())
    }

    /// Allows these nodes to drop their clients. If the other nodes are no majority, all nodes may.
    pub fn affect(&mut self, nodes: &[Node]) {
        self.victims.extend(nodes);
        let Cluster { members, hosts, .. } = &self.cluster;
        let is_excused = |node: &Node| {
            self.victims.len() * 2 >= members.len()
                || self.victims.contains(node)
                || hosts[node].disk.is_damaged
        };
        self.recorder.record(&Event::Affected(hosts.keys().copied().filter(is_excused).collect()));
    }

    /// Fails on any violation or unexpected exit. Restarts a node that has exited over its disk.
    pub fn watch(&mut self) -> Result<()> {
        for node in self.cluster.nodes() {
            self.cluster.host(node).check_memory()?;
            if self.cluster.host(node).reap()? {
                self.recorder.note(format_args!("{node} has exited over its disk"));
                self.affect(&[node]);
                self.cluster.start(node)?;
            }
            if self.cluster.host(node).has_set_aside()? {
                self.recorder.note(format_args!("{node} has set its data aside"));
                self.rebuilds += 1;
                self.affect(&[node]);
            }
        }
        ensure!(self.recorder.checker().violations.is_empty(), "a promise was broken");
        self.clients.are_alive()
    }

    /// Repeats `attempt` until it succeeds, and watches the cluster meanwhile.
    pub fn until<T>(&mut self, what: &str, attempt: impl Fn(&Self) -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            self.watch()?;
            match attempt(self) {
                Ok(value) => return Ok(value),
                Err(error) if Instant::now() > deadline => {
                    bail!("gave up waiting until {what}: {error:#}")
                }
                Err(_) => thread::sleep(POLL_INTERVAL),
            }
        }
    }

    /// Waits for `duration`, and watches the cluster meanwhile.
    pub fn wait_for(&mut self, duration: Duration) -> Result<()> {
        let end = Instant::now() + duration;
        while let Some(rest) = end.checked_duration_since(Instant::now()) {
            thread::sleep(rest.min(POLL_INTERVAL));
            self.watch()?;
        }
        Ok(())
    }

    pub fn await_listening(&mut self, node: Node) -> Result<()> {
        self.until("a node listens", |trial| {
            ensure!(trial.cluster.hosts[&node].is_listening(), "{node} does not");
            Ok(())
        })
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub fn stop(&mut self, node: Node) -> Result<()> {
        self.await_listening(node)?;
        self.cluster.host(node).terminate();
        self.until("a node stops", |trial| {
            ensure!(!trial.cluster.hosts[&node].is_stopping(), "{node} still runs");
            Ok(())
        })
    }

    /// Mends all links, disks and clocks, and has all members run.
    pub fn heal(&mut self) -> Result<()> {
        self.recorder.note(format_args!("healing"));
        self.cluster.network.heal();
        for node in self.cluster.members.clone() {
            self.cluster.host(node).set_paused(false);
            self.cluster.host(node).stall().set(false)?;
            self.cluster.host(node).set_disk_full(false)?;
            self.cluster.host(node).correct_clock();
            if !self.cluster.host(node).is_running() {
                self.cluster.start(node)?;
            }
        }
        Ok(())
    }

    /// Waits until the cluster is whole and every client is served. From then on no node may drop a
    /// client.
    pub fn recover(&mut self) -> Result<()> {
        loop {
            let since = Instant::now();
            let rebuilds = self.rebuilds;
            self.until("the cluster recovers", |trial| {
                trial
                    .clients
                    .have_worked(&trial.cluster.members, since)
                    .and_then(|()| trial.cluster.is_whole())
            })?;
            self.mark_catalog()?;
            self.until("clients are served", |trial| {
                trial.clients.have_worked(&trial.cluster.members, since)
            })?;
            if self.rebuilds == rebuilds {
                break;
            }
        }
        self.victims.clear();
        self.cluster.hosts.values_mut().for_each(|host| host.disk.has_been_full = false);
        self.affect(&[]);
        Ok(())
    }

    /// Declares an exchange through each member, which the next must have at once.
    fn mark_catalog(&mut self) -> Result<()> {
        let members = self.cluster.members.clone();
        for (node, next) in members.iter().zip(members.iter().cycle().skip(1)) {
            self.marks += 1;
            let path = format!("exchanges/%2F/mark-{}", self.marks);
            let mark = json!({"type": "direct", "durable": true});
            self.until("a declare works", |trial| {
                trial.cluster.hosts[node].ask("PUT", &path, &mark)
            })?;
            let status = self.until("a node answers", |trial| {
                trial.cluster.hosts[next].is_in_service()?;
                Ok(trial.cluster.hosts[next].request("GET", &path, &Value::Null)?.0)
            })?;
            ensure!(status != 404, "{next} lacks {path}, which {node} has acknowledged");
        }
        Ok(())
    }
}

impl Drop for Trial {
    /// The nodes are dropped before the clients are joined, which frees any client that a paused
    /// node keeps waiting.
    fn drop(&mut self) {
        self.clients.stop();
    }
}
