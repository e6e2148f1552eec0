//! The nodes under overload, their cap on memory, and a bystander on each: a client that asks for
//! little and must still be served.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use lebre_conformance::cluster::{Cluster, Node};
use lebre_conformance::raw::Raw;
use lebre_conformance::raw::method::{ack, confirm_select, get, publish};
use lebre_conformance::{Http, Lebre, Session, lebre_binary, pause, queue, to};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::MIB;

/// Enough for a bystander to meet most of the shards.
const BYSTANDER_QUEUES: usize = 8;
pub const PERSISTENT: [u8; 3] = [0x10, 0, 2];

pub struct Fixture<'a> {
    nodes: Vec<(&'a Lebre, PathBuf)>,
}

impl<'a> Fixture<'a> {
    /// The nodes that are running.
    pub fn of(cluster: &'a Cluster) -> Self {
        let running = |node: &'a Node| Some((node.process.as_ref()?, node.data_dir.clone()));
        Self { nodes: cluster.nodes.iter().filter_map(running).collect() }
    }

    /// The most memory that any node has taken.
    pub fn peak_bytes(&self) -> usize {
        self.nodes.iter().map(|(lebre, _)| peak_bytes(lebre)).max().unwrap()
    }

    /// The clients that overload all use the first node, since that is hardest on it.
    pub fn connect(&self) -> Raw {
        crate::connect(self.nodes[0].0)
    }

    pub fn connect_to_last(&self) -> Raw {
        crate::connect(self.nodes[self.nodes.len() - 1].0)
    }

    pub fn http(&self) -> Http {
        Http::new(self.nodes[0].0.http_address())
    }

    /// How many queues exist throughout a test, those of the bystanders included.
    pub fn lasting_queues(&self) -> usize {
        1 + BYSTANDER_QUEUES * self.nodes.len()
    }

    /// Declares durable queues, and binds them to `amq.fanout`.
    pub fn declare_many(&self, count: usize, arguments: &Value) -> Vec<String> {
        let names: Vec<_> = (0..count).map(|number| format!("q{number}")).collect();
        let queue =
            |name| json!({"vhost": "/", "name": name, "durable": true, "arguments": arguments});
        let binding = |name| {
            json!({"vhost": "/", "source": "amq.fanout", "destination": name,
                   "destination_type": "queue", "routing_key": ""})
        };
        let queues: Vec<_> = names.iter().map(queue).collect();
        let bindings: Vec<_> = names.iter().map(binding).collect();
        let answer =
            self.http().post("definitions", &json!({"queues": queues, "bindings": bindings}));
        assert_eq!(answer.status, 204, "{answer:?}");
        names
    }

    /// Sends persistent messages, all of them before it reads a confirm.
    pub fn flood(&self, (exchange, key): (&str, &str), count: usize, body_bytes: usize) {
        let mut raw = self.connect();
        raw.call(confirm_select());
        let message = publish(exchange, key).content(&PERSISTENT, vec![7; body_bytes]).encode();
        (0..count).for_each(|_| raw.write(&message));
        while raw.receive().ack().delivery_tag < count as u64 {}
    }

    /// Takes `count` messages and checks that none is left. They are acked, because leaders may
    /// still be spreading, and a change of leader can repeat a delivery that needs no ack.
    pub fn drain(&self, name: &str, count: usize) {
        let mut raw = self.connect_to_last();
        for _ in 0..count {
            let tag = raw.call(get(name)).get_ok().delivery_tag;
            raw.write(&ack(tag).encode());
        }
        assert_eq!(raw.call(queue(name).passive()).declare_ok().message_count, 0);
    }

    /// The size of the fullest node's folder.
    pub fn disk_bytes(&self) -> usize {
        self.nodes.iter().map(|(_, folder)| bytes_in(folder)).max().unwrap()
    }
}

fn bytes_in(path: &Path) -> usize {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_in(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len().try_into().unwrap()),
    }
}

/// Leaves out the pages of the program's files, which the kernel takes back before it kills for
/// memory.
fn peak_bytes(lebre: &Lebre) -> usize {
    let bytes = |field| usize::try_from(lebre.memory_bytes(field).unwrap()).unwrap();
    bytes("VmHWM") - bytes("RssFile")
}

/// Publishes and takes back until `is_over`, and returns the longest wait. Also kills a node that
/// passes the cap, as a container would.
fn run_bystander(lebre: &Lebre, node: usize, cap_bytes: usize, is_over: &AtomicBool) -> Duration {
    let mut session = Session::new(crate::connect(lebre));
    let mut longest = Duration::ZERO;
    for name in (0..BYSTANDER_QUEUES).map(|number| bystander_queue(node, number)).cycle() {
        let was_over = is_over.load(Ordering::Relaxed);
        let peak = peak_bytes(lebre);
        if peak > cap_bytes {
            lebre.send_kill();
            panic!("node {node} has passed its cap on memory, with {} MiB", peak / MIB);
        }
        let start = Instant::now();
        session.publish(to(&name, "hello").with(|properties| properties.with_delivery_mode(2)));
        assert_eq!(session.take(&name).body, "hello");
        longest = longest.max(start.elapsed());
        if was_over {
            break;
        }
        pause(100);
    }
    longest
}

fn bystander_queue(node: usize, number: usize) -> String {
    format!("bystander-{node}-{number}")
}

/// Ends the threads that watch the flag, also when the test fails.
pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Returns the arguments that tell a node of its cap.
pub fn configure(folder: &Path, cap_mib: usize) -> [String; 2] {
    let file = folder.join("rabbitmq.conf");
    let configuration = format!(
        "total_memory_available_override_value = {cap_mib}MiB\nlog.console.level = warning"
    );
    fs::write(&file, configuration).unwrap();
    ["--config".into(), file.to_str().unwrap().into()]
}

pub fn start_cluster(node_count: usize, arguments: &[String]) -> Cluster {
    let mut cluster = Cluster::plan(node_count);
    cluster.arguments = arguments.into();
    (0..node_count).for_each(|index| cluster.start_node(index));
    cluster.nodes.iter().for_each(Node::await_service);
    cluster
}

/// Runs `overload` beside the bystanders. What it returns is kept until they have been served once
/// more.
pub fn run<T>(node_count: usize, overload: impl FnOnce(&Fixture<'_>) -> T) {
    let cap_mib = if node_count == 1 { 256 } else { 512 };
    let folder = TempDir::new().unwrap();
    let arguments = configure(folder.path(), cap_mib);
    let (single, cluster);
    let fixture = if node_count == 1 {
        let data_dir = folder.path().join("data");
        single = Lebre::start(lebre_binary(), &data_dir, &arguments.each_ref().map(String::as_str));
        Fixture { nodes: vec![(&single, data_dir)] }
    } else {
        cluster = start_cluster(node_count, &arguments);
        Fixture::of(&cluster)
    };
    let mut owner = fixture.connect();
    owner.call(queue("q").durable());
    for (node, number) in
        (0..node_count).flat_map(|node| (0..BYSTANDER_QUEUES).map(move |n| (node, n)))
    {
        owner.call(queue(&bystander_queue(node, number)).durable());
    }

    let is_over = &AtomicBool::new(false);
    let longest = thread::scope(|scope| {
        let bystanders: Vec<_> = (0..node_count)
            .zip(&fixture.nodes)
            .map(|(node, (lebre, _))| {
                scope.spawn(move || run_bystander(lebre, node, cap_mib * MIB, is_over))
            })
            .collect();
        let end = SetOnDrop(is_over);
        let _clients = overload(&fixture);
        drop(end);
        bystanders.into_iter().map(|client| client.join().unwrap()).max().unwrap()
    });
    let peak_mib = fixture.peak_bytes() / MIB;
    let longest_ms = longest.as_millis();
    eprintln!("the peak was {peak_mib} MiB, and a bystander waited {longest_ms} ms at most");
    // A debug build on a busy machine only shows that nobody is locked out, within `TIMEOUT`.
    if let Ok(limit) = env::var("LEBRE_LONGEST_WAIT_MS") {
        assert!(longest_ms < limit.parse().unwrap(), "a bystander waited {longest:?}");
    }
}

pub fn in_parallel<T: Send>(count: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(&work)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
