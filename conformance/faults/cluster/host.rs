//! One node's process, folder and log.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lebre_conformance::disk::{DiskFault, DiskSwitch};
use lebre_conformance::{FakeClock, Process, cluster};
use serde_json::Value;

use crate::history::Node;

/// A node, and the faults that it has. Its process is killed on drop.
pub struct Host {
    pub name: Node,
    node: cluster::Node,
    /// The harness does not wait for the ready line, since a damaged node may never print it.
    process: Option<Process>,
    is_stopping: bool,
    pub is_paused: bool,
    pub disk: DiskState,
    /// Absent until the clock has first been wrong.
    clock: Option<FakeClock>,
}

/// The reasons for which a node may exit with 1 at any time.
#[derive(Default)]
pub struct DiskState {
    /// The node's folder is damaged or reverted, and has not been set aside.
    pub is_damaged: bool,
    /// The disk has been full at some time since the cluster was last whole.
    pub has_been_full: bool,
}

impl Host {
    /// The node is told that its machine has this much, and fails the run if it takes more.
    pub const MEMORY_BYTES: u64 = 512 * 1024 * 1024;

    pub fn new(name: Node, node: cluster::Node) -> Self {
        Self {
            name,
            node,
            process: None,
            is_stopping: false,
            is_paused: false,
            disk: DiskState::default(),
            clock: None,
        }
    }

    pub fn amqp(&self) -> String {
        self.node.amqp.clone()
    }

    /// Where the node listens for other nodes.
    pub fn listener(&self) -> String {
        self.node.peer.clone()
    }

    /// The address of the proxy through which `other` dials this node.
    pub fn proxy_for(&self, other: Node) -> String {
        format!("{}:{}", self.node.ip, 26_000 + u32::from(other))
    }

    pub fn data(&self) -> PathBuf {
        self.node.data_dir.clone()
    }

    pub fn stall(&self) -> DiskSwitch {
        DiskSwitch::of(&self.data(), DiskFault::Stalled)
    }

    fn full_disk(&self) -> DiskSwitch {
        DiskSwitch::of(&self.data(), DiskFault::Full)
    }

    pub fn set_disk_full(&mut self, is_full: bool) -> Result<()> {
        self.disk.has_been_full |= is_full;
        Ok(self.full_disk().set(is_full)?)
    }

    /// Makes the clock of a node that is not running this many seconds fast, from its next start.
    pub fn set_wrong_clock(&mut self, seconds: i64, reboots: bool) {
        let folder = self.data().with_extension("clock");
        let clock = self.clock.get_or_insert_with(|| FakeClock::new(&folder));
        clock.set(seconds);
        if reboots {
            clock.reboot();
        }
    }

    pub fn correct_clock(&self) {
        self.clock.iter().for_each(|clock| clock.set(0));
    }

    /// Whether the node can be expected to answer, and to stop when it is told to.
    pub fn is_awake(&self) -> bool {
        self.is_running() && !self.is_paused && !self.stall().is_on() && !self.disk.has_been_full
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    /// Whether the API accepts connections. By then the node also handles signals.
    pub fn is_listening(&self) -> bool {
        TcpStream::connect(&self.node.http).is_ok()
    }

    pub fn start(&mut self, binary: &Path, configuration: &Path, peers: &[String]) -> Result<()> {
        let mut command = self.node.command(binary, peers);
        command.arg("--config").arg(configuration);
        self.stall().install(&mut command);
        self.full_disk().install(&mut command);
        if let Some(clock) = &self.clock {
            clock.install(&mut command);
        }
        let process = Process::spawn_with_log(&mut command, &self.data().with_extension("log"));
        self.process = Some(process.with_context(|| format!("cannot run {}", binary.display()))?);
        Ok(())
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.process.iter().for_each(if is_paused { Process::freeze } else { Process::thaw });
    }

    /// Fails until every thread of a paused process has left its system call.
    pub fn is_frozen(&self) -> Result<()> {
        let process = self.process.as_ref().context("the node is not running")?;
        ensure!(process.is_frozen(), "a thread of node {} still runs", self.name);
        Ok(())
    }

    /// Fails if the process has ever had more memory than its machine.
    pub fn check_memory(&self) -> Result<()> {
        let peak = self.process.as_ref().and_then(|process| process.memory_bytes("VmHWM"));
        // A process that has just exited has no such figure.
        let peak = peak.unwrap_or(0);
        let name = self.name;
        ensure!(peak <= Self::MEMORY_BYTES, "node {name} ran out of memory, at {} MiB", peak >> 20);
        Ok(())
    }

    pub fn terminate(&mut self) {
        self.is_stopping = self.is_running();
        self.process.iter().for_each(Process::terminate);
    }

    /// Sends SIGKILL without waiting, so that several nodes can die at once.
    pub fn send_kill(&self) {
        self.process.iter().for_each(Process::send_kill);
    }

    pub fn kill(&mut self) {
        self.process = None;
        self.is_paused = false;
        self.is_stopping = false;
    }

    pub fn wipe(&mut self) -> Result<()> {
        self.disk.is_damaged = false;
        Ok(fs::remove_dir_all(self.data())?)
    }

    /// Fails if the process has exited without a reason. Returns whether it exited because of its
    /// disk.
    pub fn reap(&mut self) -> Result<bool> {
        let Some(status) = self.process.as_mut().and_then(Process::try_wait) else {
            return Ok(false);
        };
        self.process = None;
        self.is_paused = false;
        if std::mem::take(&mut self.is_stopping) && status.success() {
            return Ok(false);
        }
        let has_named_damage = status.code() == Some(1) && self.data().join("DAMAGED").exists();
        let has_no_room = self.disk.has_been_full && status.code() == Some(1);
        ensure!(
            self.disk.is_damaged && has_named_damage || has_no_room,
            "node {} ended with {status}",
            self.name
        );
        Ok(true)
    }

    /// Whether the node has just set its data aside, which it must not do without damage.
    pub fn has_set_aside(&mut self) -> Result<bool> {
        let entries = fs::read_dir(self.data()).into_iter().flatten().flatten();
        let aside =
            entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("damaged-"));
        // The node moves the marker last, so the marker shows that the move is complete.
        let Some(aside) =
            aside.map(|entry| entry.path()).find(|path| path.join("DAMAGED").exists())
        else {
            return Ok(false);
        };
        let cause = fs::read_to_string(aside.join("DAMAGED"))?;
        ensure!(self.disk.is_damaged, "node {} found damage that nobody did: {cause}", self.name);
        self.disk.is_damaged = false;
        // Only the marker is removed, because removing the folder could fail the node's sync of
        // that folder.
        fs::remove_file(aside.join("DAMAGED"))?;
        Ok(true)
    }

    /// The status and the body.
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Result<(u16, String)> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        let answer = self.node.http().send(method, path, body);
        let answer = answer.with_context(|| format!("no answer from node {}", self.name))?;
        Ok((answer.status, answer.body))
    }

    /// A request that must succeed.
    pub fn ask(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let (status, text) = self.request(method, path, body)?;
        ensure!(status < 300, "node {} answers {method} {path} with {status} {text}", self.name);
        Ok(serde_json::from_str(&text).unwrap_or_default())
    }

    pub fn is_in_service(&self) -> Result<()> {
        self.ask("GET", "health/checks/is-in-service", &Value::Null).map(drop)
    }
}
