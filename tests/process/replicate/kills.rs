//! Many clients count, while each kind of process is killed.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use lebre_conformance::cluster::Cluster;
use lebre_conformance::{pause, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::http::exchange;
use super::redis::{Client, ask};
use super::{Daemon, Fixture};

const CLIENTS: usize = 16;

type Counts = BTreeMap<String, u64>;

#[derive(Default)]
struct Tally {
    acknowledged: Mutex<Vec<String>>,
    is_over: AtomicBool,
}

/// Stops the clients on drop, also when a test fails, or they would go on for ever.
struct Ending<'a>(&'a Tally);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

impl Tally {
    /// Each increment is of a new counter, so one that is applied twice shows. `increment` gives the
    /// count, if it is acknowledged.
    fn count(&self, client: usize, mut increment: impl FnMut(usize, &str) -> Option<Value>) {
        let mut gateway = client % 2;
        for name in (0..)
            .map(|number| format!("c{client}-{number}"))
            .take_while(|_| !self.is_over.load(SeqCst))
        {
            if let Some(count) = increment(gateway, &name) {
                assert_eq!(count, 1, "{name}");
                self.acknowledged.lock().unwrap().push(name);
            } else {
                gateway = 1 - gateway;
                pause(20);
            }
        }
    }

    #[track_caller]
    fn goes_on_for(&self, count: usize) {
        let length = || self.acknowledged.lock().unwrap().len();
        let goal = length() + count;
        wait_until("clients are served", || length() >= goal);
    }

    fn check(&self, replicas: &[Counts; 2]) {
        let acknowledged = self.acknowledged.lock().unwrap();
        println!("{} acknowledged, {} applied", acknowledged.len(), replicas[0].len());
        assert!(replicas[0] == replicas[1], "the replicas differ");
        assert_eq!(replicas[0].iter().find(|counter| *counter.1 != 1), None);
        assert_eq!(acknowledged.iter().find(|name| !replicas[0].contains_key(*name)), None);
    }
}

fn clustered() -> (Cluster, Fixture) {
    let cluster = Cluster::start(3);
    let urls: Vec<_> = cluster.nodes.iter().map(|node| format!("amqp://{}", node.amqp)).collect();
    (cluster, Fixture { url: urls.join(","), broker: None, folder: TempDir::new().unwrap() })
}

/// Kills and restarts each process, and clients must be served while it is away. Every node is
/// killed in turn, so that the log's leader is among them and every process loses its connection.
fn kill_each<'a>(
    cluster: &mut Cluster,
    daemons: impl IntoIterator<Item = &'a mut Daemon>,
    goes_on: impl Fn(),
) {
    for daemon in daemons {
        goes_on();
        daemon.kill();
        goes_on();
        daemon.restart();
    }
    for node in 0..3 {
        cluster.nodes[node].kill();
        goes_on();
        cluster.start_node(node);
        cluster.nodes[node].await_service();
    }
    goes_on();
}

fn assert_no_divergence(gateways: &[Daemon]) {
    assert!(gateways.iter().all(|gateway| !gateway.output().contains("diverge")));
}

#[test]
#[ignore = "make test-replicate"]
fn redis_counts_each_increment_once() {
    let (mut cluster, fixture) = clustered();
    let tally = &Tally::default();
    // One replica comes back with most of its data, and the other with none.
    let mut replicas = ["yes", "no"].map(|setting| fixture.redis(&["--appendonly", setting]));
    let mut cursors =
        replicas.each_ref().map(|replica| fixture.cursor("redis://", &replica.address, &[]));
    let mut gateways = [(); 2].map(|()| fixture.gateway("redis://", "2s"));
    let addresses = &gateways.each_ref().map(|gateway| gateway.address.clone());
    thread::scope(|scope| {
        let _ending = Ending(tally);
        for number in 0..CLIENTS {
            let mut open = None;
            let increment = move |gateway: usize, name: &str| {
                let mut client =
                    open.take().or_else(|| Client::connect(&addresses[gateway]).ok())?;
                let replies = client
                    .try_all(&format!("MULTI; INCR total; HINCRBY counts {name} 1; EXEC"))
                    .ok()?;
                let count = replies[3].get(1)?.clone();
                open = Some(client);
                Some(count)
            };
            scope.spawn(move || tally.count(number, increment));
        }
        let all = replicas.iter_mut().chain(&mut cursors).chain(&mut gateways);
        kill_each(&mut cluster, all, || tally.goes_on_for(1000));
    });
    wait_until("a last write is in", || ask(&gateways[0], "SET last 1")[0] == "OK");
    tally.check(&replicas.each_ref().map(|replica| {
        wait_until("the replica has caught up", || ask(replica, "GET last")[0] == "1");
        let replies = ask(replica, "HGETALL counts; GET total");
        let pairs = replies[0].as_array().unwrap().chunks(2);
        assert_eq!(replies[1], json!(pairs.len().to_string()));
        pairs
            .map(|pair| {
                (pair[0].as_str().unwrap().into(), pair[1].as_str().unwrap().parse().unwrap())
            })
            .collect()
    }));
    assert_no_divergence(&gateways);
}

fn body(address: &str, head: &str) -> Option<Value> {
    let response = exchange(address, head, b"").ok()?;
    serde_json::from_str(response.strip_prefix("HTTP/1.1 200")?.split_once("\r\n\r\n")?.1).ok()
}

#[test]
#[ignore = "make test-replicate"]
fn an_http_service_counts_each_increment_once() {
    let (mut cluster, fixture) = clustered();
    let tally = &Tally::default();
    let mut reporting = fixture.counter();
    let mut cursors = [
        fixture.cursor("http://", &reporting.address, &["--position-path", "/position"]),
        fixture.rebuilding_cursor().says("ready"),
    ];
    let mut gateways = [(); 2].map(|()| fixture.gateway("http://", "2s"));
    let addresses = &gateways.each_ref().map(|gateway| gateway.address.clone());
    thread::scope(|scope| {
        let _ending = Ending(tally);
        for number in 0..CLIENTS {
            let increment = |gateway: usize, name: &str| {
                // Without this pause, the replica that is rebuilt would have more and more to catch
                // up on.
                pause(50);
                body(&addresses[gateway], &format!("POST /{name} HTTP/1.1"))
            };
            scope.spawn(move || tally.count(number, increment));
        }
        tally.goes_on_for(100);
        fixture.kill_rebuilt_counter();
        let all = [&mut reporting].into_iter().chain(&mut cursors).chain(&mut gateways);
        kill_each(&mut cluster, all, || tally.goes_on_for(100));
    });
    let mut last = String::new();
    wait_until("a last write is in", || {
        last = format!("last-{}", rand::random::<u32>());
        body(&addresses[0], &format!("POST /{last} HTTP/1.1")).is_some()
    });
    tally.check(&cursors.each_ref().map(|cursor| {
        let counts = || body(&cursor.address, "GET / HTTP/1.1").unwrap_or_default();
        wait_until("the replica has caught up", || counts()[&last] == 1);
        serde_json::from_value(counts()).unwrap()
    }));
    assert_no_divergence(&gateways);
}
