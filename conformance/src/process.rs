//! A lebre process that a test owns.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};

use crate::{PATIENCE, wait_until};

/// A running `lebre serve`, killed on drop.
pub struct Lebre {
    child: Child,
    stdout: Mutex<Receiver<String>>,
    log: Arc<Mutex<Vec<String>>>,
    amqp: String,
    http: String,
    ready_line: String,
}

impl Lebre {
    /// Serves `data_dir` on free loopback ports, and waits until it is ready.
    pub fn start(binary: impl AsRef<Path>, data_dir: &Path, extra_arguments: &[&str]) -> Self {
        let mut command = Self::command(binary);
        command.arg("--data-dir").arg(data_dir);
        Self::spawn(command.args(extra_arguments))
    }

    /// `lebre serve` on free loopback ports.
    pub fn command(binary: impl AsRef<Path>) -> Command {
        let mut command = Command::new(binary.as_ref());
        command.args(["serve", "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0"]);
        // Or `lebre ctl` would find it beside the machine's real broker.
        command.env("LEBRE_RUNTIME_DIR", "");
        command
    }

    /// Runs `command` and waits until it says where it listens.
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));

        // Going through `eprintln!` shows the log only beside a test that fails.
        let stderr = BufReader::new(child.stderr.take().expect("stderr is piped"));
        let log = Arc::<Mutex<Vec<String>>>::default();
        let lines = log.clone();
        thread::spawn(move || {
            for line in stderr.lines().map_while(Result::ok) {
                eprintln!("lebre: {line}");
                lines.lock().expect("no reader panics").push(line);
            }
        });
        let output = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let (sender, stdout) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = output.lines().map_while(Result::ok);
            lines.try_for_each(|line| sender.send(line))
        });

        // Built before the wait, so that a process that never gets ready is still killed.
        let mut lebre = Self {
            child,
            stdout: stdout.into(),
            log,
            amqp: String::new(),
            http: String::new(),
            ready_line: String::new(),
        };
        lebre.ready_line = lebre
            .stdout()
            .recv_timeout(PATIENCE)
            .unwrap_or_else(|error| panic!("{command:?} never got ready: {error}"));
        (lebre.amqp, lebre.http) = addresses(&lebre.ready_line)
            .unwrap_or_else(|| panic!("no addresses in {:?}", lebre.ready_line));
        lebre
    }

    fn stdout(&mut self) -> &Receiver<String> {
        self.stdout.get_mut().expect("it is never locked")
    }

    pub fn amqp_address(&self) -> &str {
        &self.amqp
    }

    pub fn http_address(&self) -> &str {
        &self.http
    }

    pub fn ready_line(&self) -> &str {
        &self.ready_line
    }

    /// The lines of standard error so far.
    pub fn log(&self) -> Vec<String> {
        self.log.lock().expect("the writer does not panic").clone()
    }

    /// Waits for a line of standard error that contains `text`.
    #[track_caller]
    pub fn logged(&self, text: &str) -> String {
        let find = || self.log().into_iter().find(|line| line.contains(text));
        wait_until(&format!("lebre logs {text:?}"), || find().is_some());
        find().expect("lines are only added")
    }

    pub fn hang_up(&self) {
        kill_process(Pid::from_child(&self.child), Signal::HUP).expect("SIGHUP is sent");
    }

    pub fn freeze(&self) {
        kill_process(Pid::from_child(&self.child), Signal::STOP).expect("SIGSTOP is sent");
    }

    pub fn thaw(&self) {
        kill_process(Pid::from_child(&self.child), Signal::CONT).expect("SIGCONT is sent");
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends SIGKILL and waits until the process is gone.
    pub fn kill(&mut self) {
        let status = self.child.try_wait().expect("lebre's status is readable");
        assert_eq!(status, None, "lebre had already stopped");
        self.child.kill().expect("SIGKILL is sent");
        self.wait();
    }

    /// Sends SIGTERM without waiting, so that the caller can answer the broker's goodbye.
    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).expect("SIGTERM is sent");
    }

    pub fn wait(&mut self) -> ExitStatus {
        let mut status = None;
        wait_until("lebre exits", || {
            status = self.child.try_wait().expect("lebre's status is readable");
            status.is_some()
        });
        status.expect("lebre has exited")
    }

    /// Waits for the exit, and returns what followed the ready line on stdout.
    pub fn later_output(&mut self) -> Vec<String> {
        self.wait();
        self.stdout().iter().collect()
    }
}

impl Drop for Lebre {
    fn drop(&mut self) {
        // Either can fail only if the process is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Has a command load one of the libraries in `preload/`, beside any that it loads already.
pub fn preload<'a>(command: &'a mut Command, name: &str) -> &'a mut Command {
    let program = std::env::current_exe().expect("a program knows its own path");
    let mut places = program.ancestors().map(|it| it.join(format!("examples/lib{name}.so")));
    let library = places.find(|it| it.is_file()).expect("`make debug` builds it");
    let loaded = command.get_envs().find(|(variable, _)| *variable == "LD_PRELOAD");
    let loaded = loaded.and_then(|(_, libraries)| libraries).map(std::env::split_paths);
    let mut libraries: Vec<_> = loaded.into_iter().flatten().collect();
    libraries.retain(|other| *other != library);
    libraries.push(library);
    command.env("LD_PRELOAD", std::env::join_paths(libraries).expect("no path has a colon"))
}

fn addresses(ready_line: &str) -> Option<(String, String)> {
    let (_, rest) = ready_line.split_once(" listening on amqp://")?;
    let (amqp, rest) = rest.split_once(" and http://")?;
    let (http, _) = rest.split_once(", data in ")?;
    Some((amqp.to_owned(), http.to_owned()))
}
