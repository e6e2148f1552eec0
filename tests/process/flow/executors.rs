//! Executors that each have their own user, device and link to the broker.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use lebre_conformance::{Http, Lebre, Process, Proxy, Run, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{spawn_peer, start_peer};
use crate::{BINARY, start};

/// A broker and a peer that hosts one instance, called `i`.
pub struct Deployment {
    pub host: Process,
    pub lebre: Lebre,
    pub folder: TempDir,
}

pub struct Executor {
    pub link: Proxy,
    url: String,
    home: PathBuf,
}

pub fn example(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(file)
}

pub fn demo(name: &str) -> Run {
    Run::of(Command::new(example(name).join("demo")).arg(BINARY))
}

impl Deployment {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let lebre = start(&folder.path().join("data"));
        let host =
            start_peer(folder.path(), &format!("amqp://{}", lebre.amqp_address()), "host", "");
        Self { host, lebre, folder }
    }

    pub fn url(&self) -> String {
        format!("amqp://{}", self.lebre.amqp_address())
    }

    pub fn flow(&self, arguments: &[&str]) -> Run {
        let mut command = Command::new(BINARY);
        command.args(["flow", "--broker", &self.url()]).env("XDG_STATE_HOME", self.folder.path());
        Run::of(command.args(arguments).current_dir(self.folder.path()))
    }

    pub fn begin(&self, process: &str, input: &Value) {
        fs::write(self.folder.path().join("p.toml"), process).unwrap();
        self.flow(&["run", "p.toml", "--id", "i", "--detach", "--input", &input.to_string()])
            .says("i");
    }

    pub fn ending(&self) -> Value {
        self.recorded(&json!({"event": "ended"}))
    }

    /// The entries that have all these fields.
    pub fn entries(&self, like: &Value) -> Vec<Value> {
        let history: Value =
            serde_json::from_str(&self.flow(&["history", "i", "--json"]).stdout).unwrap();
        let is_like = |entry: &&Value| {
            like.as_object().unwrap().iter().all(|(key, value)| entry[key] == *value)
        };
        history["entries"].as_array().unwrap().iter().filter(is_like).cloned().collect()
    }

    /// Waits for an entry, of which there must be just one.
    #[track_caller]
    pub fn recorded(&self, like: &Value) -> Value {
        let mut found = Vec::new();
        wait_until(&format!("the history has {like}"), || {
            found = self.entries(like);
            !found.is_empty()
        });
        assert_eq!(found.len(), 1, "{found:?}");
        found.remove(0)
    }

    /// A new executor, with the permissions that docs/worklists.md gives.
    pub fn executor(&self, name: &str, role: &str) -> Executor {
        let http = Http::new(self.lebre.http_address());
        let link = Proxy::to(self.lebre.amqp_address());
        http.write(&format!("users/{name}"), &json!({"password": "x", "tags": "management"}));
        let write = format!(r"^flow\.role\.{role}$");
        let read = format!(r"^flow\.(roles|work\.{role})$");
        http.write(
            &format!("permissions/%2F/{name}"),
            &json!({"configure": "", "write": write, "read": read}),
        );
        let home = self.folder.path().join(name);
        fs::create_dir(&home).unwrap();
        Executor { url: format!("amqp://{name}:x@{}", link.address()), link, home }
    }
}

impl Executor {
    fn command(&self) -> Command {
        let mut command = Command::new(BINARY);
        command.arg("flow").current_dir(&self.home);
        command.env("LEBRE_AMQP_URL", &self.url).env("XDG_STATE_HOME", &self.home);
        command
    }

    pub fn work(&self, arguments: &[&str]) -> Run {
        Run::of(self.command().arg("work").args(arguments))
    }

    #[track_caller]
    pub fn sees(&self, task: &str, standing: &str) -> Value {
        let mut found = None;
        wait_until(&format!("{task} is listed as {standing}"), || {
            let all: Vec<Value> =
                serde_json::from_str(&self.work(&["list", "--json"]).stdout).unwrap();
            found = all.into_iter().find(|item| item["id"] == task && item["standing"] == standing);
            found.is_some()
        });
        found.unwrap()
    }

    #[track_caller]
    pub fn take(&self, task: &str) -> Value {
        let listed = self.sees(task, "free");
        self.work(&["take", task]).says("is taken");
        listed["input"].clone()
    }

    pub fn done(&self, task: &str, output: &Value) -> Run {
        self.work(&["done", task, "--output", &output.to_string()])
    }

    #[track_caller]
    pub fn finish(&self, task: &str, output: &Value) -> Value {
        let input = self.take(task);
        self.done(task, output).says("is handed in");
        input
    }

    /// Starts a peer from an example's file. Each of its services notes its call, and waits for
    /// `let_go`.
    pub fn peer(&self, file: &str) -> Process {
        fs::copy(example("fire/devices.py"), self.home.join("devices.py")).unwrap();
        let gate = r#"["sh", "-c", 'echo >>$LEBRE_TASK.calls; until [ -e $LEBRE_TASK.go ]; do [ -e peer.toml ] || exit; sleep 0.02; done; exec "$@"', "sh", "python3""#;
        let text = fs::read_to_string(example(file)).unwrap().replace(r#"["python3""#, gate);
        fs::write(self.home.join("peer.toml"), text).unwrap();
        spawn_peer(self.command().args(["peer", "peer.toml"]), &self.url)
    }

    /// Kills the peer and starts it again, without waiting for it to connect.
    pub fn restart(&self, peer: Process) -> Process {
        drop(peer);
        Process::spawn(self.command().args(["peer", "peer.toml"]))
    }

    pub fn calls(&self, task: &str) -> usize {
        fs::read(self.home.join(format!("{task}.calls"))).map_or(0, |bytes| bytes.len())
    }

    #[track_caller]
    pub fn is_called(&self, task: &str, times: usize) {
        wait_until(&format!("{task} is called"), || self.calls(task) == times);
    }

    pub fn let_go(&self, task: &str) {
        fs::write(self.home.join(format!("{task}.go")), "").unwrap();
    }

    /// The files in which the executor keeps its tasks, and their contents.
    pub fn kept(&self) -> Vec<(PathBuf, Value)> {
        let paths =
            glob::glob(&format!("{}/lebre/*/*.task", self.home.display())).unwrap().flatten();
        paths
            .filter_map(|path| {
                Some((path.clone(), serde_json::from_slice(&fs::read(path).ok()?).unwrap()))
            })
            .collect()
    }

    #[track_caller]
    pub fn keeps_a_result(&self) {
        wait_until("a result is on the device", || {
            self.kept().iter().any(|file| !file.1["result"].is_null())
        });
    }
}
