//! One node's process, folder and log.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use lebre_conformance::disk::{DiskFault, DiskSwitch};
use lebre_conformance::{FakeClock, Http};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::history::Node;

/// The process is killed on drop.
pub struct Host {
    pub name: Node,
    ip: String,
    folder: PathBuf,
    process: Option<Child>,
    is_stopping: bool,
    pub is_paused: bool,
    pub disk: DiskState,
    /// Absent until the clock has first been wrong.
    clock: Option<FakeClock>,
}

/// The reasons for which a node may exit with 1 at any time.
#[derive(Default)]
pub struct DiskState {
    /// Its folder is damaged or reverted, and has not been set aside.
    pub is_damaged: bool,
    /// At some time since the cluster was last whole.
    pub has_been_full: bool,
}

impl Host {
    /// The node is told that its machine has this much, and fails the run if it takes more.
    pub const MEMORY_BYTES: u64 = 512 * 1024 * 1024;

    pub fn new(name: Node, ip: String, folder: &Path) -> Self {
        Self {
            name,
            ip,
            folder: folder.to_owned(),
            process: None,
            is_stopping: false,
            is_paused: false,
            disk: DiskState::default(),
            clock: None,
        }
    }

    pub fn amqp(&self) -> String {
        format!("{}:25670", self.ip)
    }

    fn http(&self) -> String {
        format!("{}:25671", self.ip)
    }

    pub fn listener(&self) -> String {
        format!("{}:25672", self.ip)
    }

    /// Where another node dials this one.
    pub fn proxy_for(&self, other: Node) -> String {
        format!("{}:{}", self.ip, 26_000 + u32::from(other))
    }

    pub fn data(&self) -> PathBuf {
        self.folder.join(self.name.to_string())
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

    /// For a process that is not running. Its clock is this many seconds fast from its start.
    pub fn set_wrong_clock(&mut self, seconds: i64, reboots: bool) {
        let clock = self.clock.get_or_insert_with(|| {
            FakeClock::new(&self.folder.join(format!("{}.clock", self.name)))
        });
        clock.set(seconds);
        if reboots {
            clock.reboot();
        }
    }

    pub fn correct_clock(&self) {
        self.clock.iter().for_each(|clock| clock.set(0));
    }

    /// It can be expected to answer, and to stop when it is told to.
    pub fn is_awake(&self) -> bool {
        self.is_running() && !self.is_paused && !self.stall().is_on() && !self.disk.has_been_full
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    /// It handles signals by then.
    pub fn is_listening(&self) -> bool {
        TcpStream::connect(self.http()).is_ok()
    }

    pub fn start(&mut self, binary: &Path, peers: &str) -> Result<()> {
        let log =
            File::options().create(true).append(true).open(self.data().with_extension("log"))?;
        let mut command = Command::new(binary);
        self.stall().wire(&mut command);
        self.full_disk().wire(&mut command);
        if let Some(clock) = &self.clock {
            clock.install(&mut command);
        }
        let child = command
            .args(["serve", "--amqp", &self.amqp(), "--http", &self.http()])
            .args(["--node", &self.name.to_string(), "--peers", peers])
            .args(["--cluster-secret-file", "secret", "--config", "lebre.conf", "--data-dir"])
            .arg(self.data())
            .current_dir(&self.folder)
            .env("LEBRE_RUNTIME_DIR", "")
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn();
        self.process = Some(child.with_context(|| format!("cannot run {}", binary.display()))?);
        Ok(())
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let Some(child) = &self.process else { return Ok(()) };
        Ok(kill_process(Pid::from_child(child), signal)?)
    }

    pub fn set_paused(&mut self, is_paused: bool) -> Result<()> {
        self.is_paused = is_paused;
        self.signal(if is_paused { Signal::STOP } else { Signal::CONT })
    }

    /// Fails until every thread of a paused process has left its system call.
    pub fn is_frozen(&self) -> Result<()> {
        let child = self.process.as_ref().context("the node is not running")?;
        for thread in fs::read_dir(format!("/proc/{}/task", child.id()))? {
            let status = fs::read_to_string(thread?.path().join("status"))?;
            ensure!(status.contains("State:\tT"), "a thread of node {} still runs", self.name);
        }
        Ok(())
    }

    /// Fails if the process has ever had more memory than its machine.
    pub fn check_memory(&self) -> Result<()> {
        let peak_bytes = || {
            let id = self.process.as_ref()?.id();
            let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
            let kibibytes = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
            Some(kibibytes.parse::<u64>().ok()? * 1024)
        };
        // A process that has just exited has no such figure.
        let peak = peak_bytes().unwrap_or(0);
        let name = self.name;
        ensure!(peak <= Self::MEMORY_BYTES, "node {name} ran out of memory, at {} MiB", peak >> 20);
        Ok(())
    }

    pub fn terminate(&mut self) -> Result<()> {
        self.is_stopping = self.is_running();
        self.signal(Signal::TERM)
    }

    /// Does not wait, so that several nodes can die at once.
    pub fn doom(&self) -> Result<()> {
        self.signal(Signal::KILL)
    }

    pub fn kill(&mut self) -> Result<()> {
        self.doom()?;
        self.is_paused = false;
        self.is_stopping = false;
        self.process.take().map(|mut child| child.wait()).transpose()?;
        Ok(())
    }

    pub fn wipe(&mut self) -> Result<()> {
        self.disk.is_damaged = false;
        Ok(fs::remove_dir_all(self.data())?)
    }

    /// Fails if the process has ended without a reason. Says whether it ended over its disk.
    pub fn reap(&mut self) -> Result<bool> {
        let Some(child) = &mut self.process else { return Ok(false) };
        let Some(status) = child.try_wait()? else { return Ok(false) };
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

    /// Whether it has just set its data aside, which it must not do without damage.
    pub fn has_set_aside(&mut self) -> Result<bool> {
        let entries = fs::read_dir(self.data()).into_iter().flatten().flatten();
        let aside = entries.filter(|it| it.file_name().to_string_lossy().starts_with("damaged-"));
        // The marker is the last thing to move there.
        let Some(aside) = aside.map(|it| it.path()).find(|it| it.join("DAMAGED").exists()) else {
            return Ok(false);
        };
        let cause = fs::read_to_string(aside.join("DAMAGED"))?;
        ensure!(self.disk.is_damaged, "node {} found damage that nobody did: {cause}", self.name);
        self.disk.is_damaged = false;
        // Removing the folder itself could fail the node's sync of it.
        fs::remove_file(aside.join("DAMAGED"))?;
        Ok(true)
    }

    /// The status and the body.
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Result<(i32, String)> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        let answer = Http::new(&self.http()).send(method, path, body);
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

impl Drop for Host {
    fn drop(&mut self) {
        // It can fail only if the process is gone.
        let _ = self.kill();
    }
}
