//! The process harness: every program that a test keeps running is a [`Process`].

mod lebre;
mod run;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::{Pid, Signal, kill_process};

pub use self::lebre::{Lebre, lebre_binary};
pub use self::run::Run;
use crate::wait::{TIMEOUT, wait_until};

/// Tests run thousands of short commands, so this is shorter than the interval of other polls.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// A child process, killed on drop.
///
/// Its output goes to files, so the process never blocks on a pipe that nobody reads.
pub struct Process {
    child: Child,
    /// Set once the child has been reaped, after which its id may belong to another process.
    status: Option<ExitStatus>,
    stdout: File,
    stderr: File,
    command_line: String,
    /// Whether the drop prints the output, which Cargo then shows beside a test that fails.
    prints_output: bool,
}

impl Process {
    /// Runs `command` with its output in temporary files.
    pub fn spawn(command: &mut Command) -> Self {
        let [stdout, stderr] =
            [(); 2].map(|()| tempfile::tempfile().expect("a temporary file is created"));
        let mut process = Self::with_files(command, stdout, stderr)
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        process.prints_output = true;
        process
    }

    /// Runs `command`, and appends both of its outputs to the file `log`.
    pub fn spawn_with_log(command: &mut Command, log: &Path) -> io::Result<Self> {
        let log = File::options().create(true).read(true).append(true).open(log)?;
        Self::with_files(command, log.try_clone()?, log)
    }

    fn with_files(command: &mut Command, stdout: File, stderr: File) -> io::Result<Self> {
        let child = spawn_child(command, &stdout, &stderr)?;
        let command_line = format!("{command:?}");
        Ok(Self { child, status: None, stdout, stderr, command_line, prints_output: false })
    }

    /// Runs `command` in place of a process that has exited. Its output follows the earlier output.
    pub fn restart(&mut self, command: &mut Command) {
        assert!(self.try_wait().is_some(), "{} still runs", self.command_line);
        self.child = spawn_child(command, &self.stdout, &self.stderr)
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        self.status = None;
    }

    /// Standard output so far.
    pub fn stdout(&self) -> String {
        read_from_start(&self.stdout)
    }

    /// Standard error so far.
    pub fn stderr(&self) -> String {
        read_from_start(&self.stderr)
    }

    /// Standard output so far, and then standard error.
    pub fn output(&self) -> String {
        self.stdout() + &self.stderr()
    }

    /// Waits for the first line of standard output, with which a server says that it is ready.
    #[track_caller]
    pub fn first_line(&mut self) -> String {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let status = self.try_wait();
            if let Some((line, _)) = self.stdout().split_once('\n') {
                return line.to_owned();
            }
            assert_eq!(status, None, "{} has exited without a word", self.command_line);
            assert!(Instant::now() < deadline, "{} never got ready", self.command_line);
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// The complete lines of standard error so far.
    pub fn log(&self) -> Vec<String> {
        let text = self.stderr();
        let lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        lines.map(str::to_owned).collect()
    }

    /// Waits for a line of standard error that contains `text`.
    #[track_caller]
    pub fn logged(&self, text: &str) -> String {
        let find = || self.log().into_iter().find(|line| line.contains(text));
        wait_until(&format!("the log has {text:?}"), || find().is_some());
        find().expect("lines are only added")
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// A figure of `/proc/PID/status`, such as `VmHWM`. A process that has exited has none.
    pub fn memory_bytes(&self, field: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).ok()?;
        let (_, rest) = status.split_once(&format!("\n{field}:"))?;
        Some(rest.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
    }

    fn signal(&self, signal: Signal) {
        if self.status.is_none() {
            kill_process(Pid::from_child(&self.child), signal).expect("a child takes a signal");
        }
    }

    /// Sends SIGHUP.
    pub fn hang_up(&self) {
        self.signal(Signal::HUP);
    }

    /// Sends SIGSTOP. The threads stop a little later: see [`Self::is_frozen`].
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    /// Whether every thread has left its system call and stopped.
    pub fn is_frozen(&self) -> bool {
        let is_stopped = |thread: fs::DirEntry| {
            let status = fs::read_to_string(thread.path().join("status"));
            status.is_ok_and(|status| status.contains("State:\tT"))
        };
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid()));
        threads.is_ok_and(|mut threads| threads.all(|thread| thread.is_ok_and(is_stopped)))
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Sends SIGTERM without waiting, so that the caller can answer a broker's `connection.close`.
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    /// Sends SIGKILL without waiting, so that several processes can die at once.
    pub fn send_kill(&self) {
        self.signal(Signal::KILL);
    }

    /// Sends SIGKILL to a process that must still be running, and waits until it is gone.
    #[track_caller]
    pub fn kill(&mut self) {
        assert_eq!(self.try_wait(), None, "{} had already exited", self.command_line);
        self.send_kill();
        self.wait();
    }

    /// The exit status, if the process has exited.
    pub fn try_wait(&mut self) -> Option<ExitStatus> {
        self.status = self.child.try_wait().expect("a child's status is readable");
        self.status
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.wait_for(TIMEOUT)
    }

    #[track_caller]
    fn wait_for(&mut self, timeout: Duration) -> ExitStatus {
        let deadline = Instant::now() + timeout;
        loop {
            if let Some(status) = self.try_wait() {
                return status;
            }
            assert!(Instant::now() < deadline, "{} has not exited", self.command_line);
            thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either call can fail only if the process is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if self.prints_output {
            eprintln!("the output of {}:\n{}", self.command_line, self.output());
        }
    }
}

fn spawn_child(command: &mut Command, stdout: &File, stderr: &File) -> io::Result<Child> {
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()
}

/// Reads without moving the file's offset, which the child shares.
fn read_from_start(file: &File) -> String {
    let size = file.metadata().expect("an open file has a size").len();
    let mut bytes = vec![0; usize::try_from(size).expect("the output fits in memory")];
    file.read_exact_at(&mut bytes, 0).expect("the output is readable");
    String::from_utf8_lossy(&bytes).into_owned()
}
