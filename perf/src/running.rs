//! A broker's process, which stops and loses its data when this is dropped.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{self, Path};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::process::Process;
use crate::{Broker, Error};

const RABBITMQ_SCRIPT: &str = include_str!("../../scripts/rabbitmq");
const START_TIMEOUT: Duration = Duration::from_mins(2);
const POLL_PERIOD: Duration = Duration::from_millis(50);
const LOG: &str = "out.log";
const EXCERPT_CHARS: usize = 400;

pub struct Running {
    pub(crate) process: Option<Process>,
    pub broker: Broker,
    owned: Owned,
}

enum Owned {
    Nothing,
    Child(Child, TempDir),
    RabbitMq(TempDir),
}

impl Running {
    pub fn pid(&self) -> Option<u32> {
        self.process.map(|Process(pid)| pid)
    }

    pub(crate) fn already(broker: Broker, pid: Option<u32>) -> Self {
        Self { process: pid.map(Process), broker, owned: Owned::Nothing }
    }

    /// Starts what `command` makes of an empty folder in `data_dir` and an AMQP port.
    pub(crate) fn child(
        data_dir: &Path,
        command: impl FnOnce(&Path, u16) -> Command,
    ) -> Result<Self> {
        let (folder, port, broker) = prepare(data_dir)?;
        let log = File::create(folder.path().join(LOG))?;
        let mut command = command(folder.path(), port);
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        let child =
            child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Self { process: Some(Process(child.id())), broker, owned: Owned::Child(child, folder) })
    }

    pub(crate) fn rabbitmq(data_dir: &Path) -> Result<Self> {
        let (folder, port, broker) = prepare(data_dir)?;
        let mut up = rabbitmq("up", folder.path());
        let mut pid = rabbitmq("pid", folder.path());
        let mut running = Self { process: None, broker, owned: Owned::RabbitMq(folder) };
        output_of(up.args([port, http_port(port)].map(|port| port.to_string())))?;
        running.process = Some(Process(output_of(&mut pid)?.trim().parse()?));
        Ok(running)
    }

    /// Tries `connect` until a child that is starting accepts it.
    pub(crate) fn await_ready<T>(
        &mut self,
        interrupted: &AtomicBool,
        connect: impl Fn(&Broker) -> Result<T, Error>,
    ) -> Result<T> {
        let started = Instant::now();

        let Owned::Child(child, folder) = &mut self.owned else {
            // The process is read once now, or a wrong --pid would count as the broker's failure.
            self.process.map(Process::anonymous_bytes).transpose()?;
            return Ok(connect(&self.broker)?);
        };
        loop {
            let attempt = connect(&self.broker);
            if let Some(status) = child.try_wait()? {
                bail!("it ended with {status}: {}", excerpt(&fs::read(folder.path().join(LOG))?));
            }
            if attempt.is_ok() || started.elapsed() >= START_TIMEOUT {
                return Ok(attempt?);
            }
            ensure!(!interrupted.load(Ordering::Relaxed), Error::Interrupted);
            thread::sleep(POLL_PERIOD);
        }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // Stopping fails only if the broker has ended already.
        match self {
            Self::Nothing => {}
            Self::Child(child, _) => drop(child.kill().and_then(|()| child.wait())),
            Self::RabbitMq(folder) => drop(output_of(&mut rabbitmq("down", folder.path()))),
        }
    }
}

pub fn http_port(amqp_port: u16) -> u16 {
    amqp_port + 10_000
}

pub fn cluster_port(amqp_port: u16) -> u16 {
    amqp_port + 20_000
}

/// The ports are below those that the kernel hands to clients.
fn prepare(data_dir: &Path) -> Result<(TempDir, u16, Broker)> {
    let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    let port = (0..100)
        .map(|_| rand::random_range(7_000..10_000))
        .find(|&port| [port, http_port(port), cluster_port(port)].into_iter().all(is_free))
        .context("no port is free")?;
    let folder = TempDir::with_prefix_in("lebre-perf-", path::absolute(data_dir)?)?;
    Ok((folder, port, format!("amqp://127.0.0.1:{port}").parse()?))
}

fn rabbitmq(verb: &str, folder: &Path) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", RABBITMQ_SCRIPT, "rabbitmq", verb]).arg(folder);
    command
}

pub fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let said = excerpt(&[&output.stdout[..], &output.stderr].concat());
    ensure!(output.status.success(), "{program} failed: {said}");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn excerpt(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim().chars().take(EXCERPT_CHARS).collect()
}
