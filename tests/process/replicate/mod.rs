//! `lebre replicate`, with real servers behind it.

mod commands;
mod http;
mod kills;
mod redis;

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use lebre_conformance::{Http, Lebre, Process, wait_until};
use tempfile::TempDir;

use crate::{BINARY, start};

pub const COUNTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/replicate/counter.py");

/// A gateway, a cursor or a server, with the command that starts it again.
struct Daemon {
    command: Command,
    process: Process,
    address: String,
}

/// A broker for one replicated service, called `s`.
struct Fixture {
    url: String,
    broker: Option<Lebre>,
    folder: TempDir,
}

/// A loopback address of its own for a server, so that no other socket takes the port while the
/// server is down.
pub fn own_address() -> String {
    let [a, b, c] = [(); 3].map(|()| rand::random_range(1..255));
    format!("127.{a}.{b}.{c}:26379")
}

impl Daemon {
    fn output(&self) -> String {
        self.process.output()
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        wait_until(&format!("the process says {text:?}"), || self.output().contains(text));
        self
    }

    fn listening(self) -> Self {
        wait_until("the server listens", || TcpStream::connect(&self.address).is_ok());
        self
    }

    fn kill(&mut self) {
        self.process.kill();
    }

    fn restart(&mut self) {
        self.process.restart(&mut self.command);
    }

    #[track_caller]
    fn halts(mut self, advice: &str) -> String {
        let code = self.process.wait().code();
        let output = self.output();
        assert!(code == Some(3) && output.contains(advice), "{code:?} {output}");
        output
    }
}

impl Fixture {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let broker = start(&folder.path().join("data"));
        Self { url: format!("amqp://{}", broker.amqp_address()), broker: Some(broker), folder }
    }

    fn api(&self) -> Http {
        Http::new(self.broker.as_ref().unwrap().http_address())
    }

    fn spawn(&self, mut command: Command, address: &str) -> Daemon {
        let process = Process::spawn(command.current_dir(self.folder.path()));
        Daemon { command, process, address: address.into() }
    }

    fn replicate(&self, verb: &str, url: &str, options: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.args(["replicate", verb, "s", url]).args(options);
        command.env("LEBRE_AMQP_URL", &self.url).current_dir(self.folder.path());
        command
    }

    /// `scheme` ends in `://`, or in a password.
    fn gateway(&self, scheme: &str, timeout: &str) -> Daemon {
        let address = own_address();
        let command =
            self.replicate("gateway", &format!("{scheme}{address}"), &["--timeout", timeout]);
        self.spawn(command, &address).says("listening")
    }

    fn cursor(&self, scheme: &str, address: &str, options: &[&str]) -> Daemon {
        self.spawn(self.replicate("cursor", &format!("{scheme}{address}"), options), address)
    }

    fn redis(&self, options: &[&str]) -> Daemon {
        let address = own_address();
        let mut command = Command::new(std::env::var_os("LEBRE_REDIS").unwrap());
        let (host, port) = address.split_once(':').unwrap();
        command.args(["--bind", host, "--port", port, "--save", "", "--protected-mode", "no"]);
        command.args(["--appenddirname", host]).args(options);
        self.spawn(command, &address).says("Ready to accept")
    }

    /// The counter of the examples, with a database file.
    fn counter(&self) -> Daemon {
        let address = own_address();
        let mut command = Command::new("python3");
        command.arg(COUNTER).args(address.split(':')).arg(format!("{address}.db"));
        self.spawn(command, &address).listening()
    }

    /// A cursor that runs its own counter, whose process id is in the file `pid`.
    fn rebuilding_cursor(&self) -> Daemon {
        let address = own_address();
        let (host, port) = address.split_once(':').unwrap();
        let script = r#"python3 "$@" & echo $! >pid; wait"#;
        self.cursor("http://", &address, &["--", "sh", "-c", script, "sh", COUNTER, host, port])
    }

    fn kill_rebuilt_counter(&self) {
        let pid = fs::read_to_string(self.folder.path().join("pid")).unwrap();
        let pid = rustix::process::Pid::from_raw(pid.trim().parse().unwrap()).unwrap();
        rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
    }
}
