//! A `lebre serve` process.

use std::env;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Process;

/// A [`Process`] of `lebre serve` that has said where it listens.
pub struct Lebre {
    process: Process,
    amqp: String,
    http: String,
    ready_line: String,
}

impl Lebre {
    /// Serves `data_dir` on free loopback ports, and waits until the broker is ready.
    pub fn start(binary: impl AsRef<Path>, data_dir: &Path, extra_arguments: &[&str]) -> Self {
        let mut command = Self::command(binary);
        command.arg("--data-dir").arg(data_dir);
        Self::spawn(command.args(extra_arguments))
    }

    /// `lebre serve` on free loopback ports.
    pub fn command(binary: impl AsRef<Path>) -> Command {
        Self::command_at(binary.as_ref(), "127.0.0.1:0", "127.0.0.1:0")
    }

    pub(crate) fn command_at(binary: &Path, amqp: &str, http: &str) -> Command {
        let mut command = Command::new(binary);
        command.args(["serve", "--amqp", amqp, "--http", http]);
        // Without this, `lebre ctl` would find the test's broker beside the machine's real one.
        command.env("LEBRE_RUNTIME_DIR", "");
        command
    }

    /// Runs `command`, and waits until the broker says where it listens.
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        let ready_line = process.first_line();
        let (amqp, http) =
            addresses(&ready_line).unwrap_or_else(|| panic!("no addresses in {ready_line:?}"));
        Self { process, amqp, http, ready_line }
    }

    /// Runs a `lebre serve` that must fail, and returns its standard error.
    #[track_caller]
    pub fn refusal(command: &mut Command) -> String {
        let mut process = Process::spawn(command);
        let status = process.wait();
        let stderr = process.stderr();
        assert!(status.code().is_some_and(|code| code != 0), "{status}: {stderr}");
        assert_eq!(process.stdout(), "");
        stderr
    }

    pub fn amqp_address(&self) -> &str {
        &self.amqp
    }

    pub fn http_address(&self) -> &str {
        &self.http
    }

    /// The addresses of the further listeners with this scheme, such as `amqps://`.
    pub fn other_addresses(&self, scheme: &str) -> Vec<&str> {
        let (_, urls) = self.ready_line.split_once(", also on ").expect("there are more listeners");
        let addresses = urls.split(" and ").filter_map(|url| url.strip_prefix(scheme));
        addresses.map(|address| address.trim_end_matches("/metrics")).collect()
    }

    pub fn ready_line(&self) -> &str {
        &self.ready_line
    }

    /// Waits for the exit, and returns what followed the ready line on standard output.
    pub fn later_output(&mut self) -> Vec<String> {
        self.wait();
        self.stdout().lines().skip(1).map(str::to_owned).collect()
    }
}

impl Deref for Lebre {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Lebre {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

fn addresses(ready_line: &str) -> Option<(String, String)> {
    let (_, rest) = ready_line.split_once(" listening on amqp://")?;
    let (amqp, rest) = rest.split_once(" and http://")?;
    let (http, _) = rest.split_once(", data in ")?;
    Some((amqp.to_owned(), http.to_owned()))
}

/// `LEBRE_BIN`, or else the binary that Cargo built in the same profile.
pub fn lebre_binary() -> PathBuf {
    let binary = env::var_os("LEBRE_BIN").map_or_else(
        || {
            let test = env::current_exe().expect("the test knows its own path");
            let profile_folder = test.ancestors().nth(2).expect("tests are in PROFILE/deps");
            profile_folder.join("lebre")
        },
        PathBuf::from,
    );
    assert!(
        binary.is_file(),
        "no lebre binary at {}: run `cargo build`, set LEBRE_BIN, or name a running broker with \
         LEBRE_CONFORMANCE_AMQP and LEBRE_CONFORMANCE_HTTP",
        binary.display()
    );
    binary
}
