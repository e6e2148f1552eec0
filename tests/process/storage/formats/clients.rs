//! What lebre's own clients keep in a broker: a running workflow, and a replicated service's log.
//!
//! The clients are those of the build that is being run, so an archive has the entries of its own.

use std::fs;
use std::path::Path;
use std::process::Command;

use lebre_conformance::{Http, Lebre, Process, Run, lebre_binary, wait_until};
use tempfile::TempDir;

use crate::replicate::{COUNTER, own_address};

const WORKFLOW: &str = "
    name = 'order'
    start = 'pack'
    result = 'parcel + fee'
    [tasks.pack]
    next = 'ship'
    [tasks.ship]
";

fn client(lebre: &Lebre, folder: &Path) -> Command {
    let mut command = Command::new(lebre_binary());
    command.env("LEBRE_AMQP_URL", format!("amqp://{}", lebre.amqp_address())).current_dir(folder);
    command
}

/// A peer whose two services are these shell scripts.
fn start_peer(lebre: &Lebre, folder: &Path, pack: &str, ship: &str) -> Process {
    let service = |name: &str, output: &str, script: &str| {
        format!(
            "[services.{name}]\ncommand = ['sh', '-c', '''{script}''']\n\
             outputs = {{ {output} = 'number' }}\n"
        )
    };
    let services = service("pack", "parcel", pack) + &service("ship", "fee", ship);
    fs::write(folder.join("peer.toml"), format!("name = 'ana'\n{services}")).unwrap();
    let mut peer = Process::spawn(client(lebre, folder).args(["flow", "peer", "peer.toml"]));
    assert_eq!(peer.first_line(), "ready");
    peer
}

/// Starts the instance, or waits for the result of the one that has its id.
fn run_workflow(lebre: &Lebre, folder: &Path, option: &str) -> Run {
    fs::write(folder.join("order.toml"), WORKFLOW).unwrap();
    Run::of(client(lebre, folder).args(["flow", "run", "order.toml", "--id", "first", option]))
}

/// Leaves an instance whose first task is done, and whose peer was killed during the second.
pub fn start_workflow(lebre: &Lebre) {
    let folder = TempDir::new().unwrap();
    let never_ends = "touch shipping; while test -e shipping; do sleep 0.1; done";
    let mut peer = start_peer(lebre, folder.path(), r#"echo '{"parcel": 40}' "#, never_ends);
    run_workflow(lebre, folder.path(), "--detach").says("first");
    wait_until("the second task runs", || folder.path().join("shipping").exists());
    peer.kill();
}

/// The result shows that the first task's output was kept, and that only the second ran again.
pub fn assert_workflow_ends(lebre: &Lebre) {
    let folder = TempDir::new().unwrap();
    let [pack, ship] = [r#"echo '{"parcel": 0}' "#, r#"echo '{"fee": 2}' "#];
    let _peer = start_peer(lebre, folder.path(), pack, ship);
    run_workflow(lebre, folder.path(), "--quiet").says("42");
}

/// Feeds the log to a new, empty replica of a counter, and then counts on with these results.
pub fn count_visits(lebre: &Lebre, expected: &[&str]) {
    let folder = TempDir::new().unwrap();
    let [replica, gateway] = [own_address(), own_address()];
    let _counter = Process::spawn(Command::new("python3").arg(COUNTER).args(replica.split(':')));
    let replicate = |role: &str, address: &str, options: &[&str]| {
        let url = format!("http://{address}");
        let mut command = client(lebre, folder.path());
        Process::spawn(command.args(["replicate", role, "visits", &url]).args(options))
    };
    let _cursor = replicate("cursor", &replica, &["--position-path", "/position"]);
    let process = replicate("gateway", &gateway, &["--timeout", "20s"]);
    wait_until("the gateway listens", || process.output().contains("listening"));
    for count in expected {
        assert_eq!(Http::new(&gateway).request("POST", "/home", "").body, *count);
    }
}
