//! Clients, each a thread that connects again whenever it loses its node.

mod body;
mod consumer;
mod line;
mod publisher;
mod reader;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

pub use self::consumer::{Consumer, Manner};
pub use self::line::Line;
pub use self::publisher::{Publisher, Target};
pub use self::reader::Reader;
use crate::history::{Connection, Event, Node};
use crate::recorder::{Recorder, locked};

const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);
/// How long a client waits for the broker before it looks at its own affairs.
const TURN: Duration = Duration::from_millis(20);

pub trait Client: Send + 'static {
    /// Uses one connection until it fails, the client is done with it, or the run ends.
    fn attend(&mut self, line: &mut Line, seat: &Seat) -> Result<()>;
}

#[derive(Default)]
struct Progress {
    /// For each thing that the client must keep doing, a time after which it has worked.
    worked_after: BTreeMap<&'static str, Option<Instant>>,
    longest_wait: Duration,
}

struct Shared {
    recorder: Arc<Recorder>,
    connections: AtomicU32,
    is_publishing: AtomicBool,
    is_over: AtomicBool,
}

/// A client's place in the run.
pub struct Seat {
    pub connection: Connection,
    shared: Arc<Shared>,
    progress: Arc<Mutex<Progress>>,
}

impl Seat {
    fn record(&self, event: &Event) {
        self.shared.recorder.record(event);
    }

    fn is_over(&self) -> bool {
        self.shared.is_over.load(Relaxed)
    }

    fn is_publishing(&self) -> bool {
        self.shared.is_publishing.load(Relaxed)
    }

    fn worked(&self, duty: &'static str, after: Instant) {
        if let Some(time) = locked(&self.progress).worked_after.get_mut(duty) {
            *time = Some(after);
        }
    }

    fn waited(&self, wait: Duration) {
        let mut progress = locked(&self.progress);
        progress.longest_wait = progress.longest_wait.max(wait);
    }
}

struct Running {
    name: String,
    home: Option<Node>,
    progress: Arc<Mutex<Progress>>,
    thread: JoinHandle<()>,
}

/// They stop on drop.
pub struct Clients {
    addresses: BTreeMap<Node, String>,
    shared: Arc<Shared>,
    running: Vec<Running>,
}

impl Clients {
    pub fn new(addresses: BTreeMap<Node, String>, recorder: Arc<Recorder>) -> Self {
        let (connections, is_over) = Default::default();
        let shared = Shared { recorder, connections, is_publishing: true.into(), is_over };
        Self { addresses, shared: Arc::new(shared), running: Vec::new() }
    }

    /// A client without a home goes from node to node.
    pub fn add(
        &mut self,
        role: &str,
        home: Option<Node>,
        duties: &[&'static str],
        client: impl Client,
    ) {
        let name = home.map_or(format!("the roaming {role}"), |it| format!("the {role} on {it}"));
        let mut nodes = self.addresses.clone();
        nodes.retain(|node, _| home.is_none_or(|home| home == *node));
        let worked_after = duties.iter().map(|duty| (*duty, None)).collect();
        let progress = Arc::new(Mutex::new(Progress { worked_after, ..Progress::default() }));
        let seat = Seat { connection: 0, shared: self.shared.clone(), progress: progress.clone() };
        let thread = thread::spawn(move || keep_connected(client, &nodes, seat));
        self.running.push(Running { name, home, progress, thread });
    }

    /// Fails unless every client that has a member to go to has done all its duties since then.
    pub fn have_worked(&self, members: &[Node], since: Instant) -> Result<()> {
        let has_node = |it: &&Running| it.home.is_none_or(|home| members.contains(&home));
        for client in self.running.iter().filter(has_node) {
            for (duty, time) in &locked(&client.progress).worked_after {
                ensure!(*time >= Some(since), "{} is waiting for {duty}", client.name);
            }
        }
        Ok(())
    }

    pub fn are_alive(&self) -> Result<()> {
        self.running.iter().try_for_each(|client| {
            ensure!(!client.thread.is_finished(), "{} has panicked", client.name);
            Ok(())
        })
    }

    /// The longest wait for a confirm since the last call, apart from those on one node.
    pub fn take_longest_wait(&self, except: Option<Node>) -> Duration {
        let take = |client: &Running| {
            let wait = std::mem::take(&mut locked(&client.progress).longest_wait);
            (client.home != except).then_some(wait)
        };
        self.running.iter().filter_map(take).max().unwrap_or_default()
    }

    pub fn stop_publishing(&self) {
        self.shared.is_publishing.store(false, Relaxed);
    }

    /// Nothing that happens to a connection after this is recorded.
    pub fn dismiss(&self) {
        self.shared.is_over.store(true, Relaxed);
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.dismiss();
        self.running.drain(..).for_each(|client| drop(client.thread.join()));
    }
}

fn keep_connected(mut client: impl Client, nodes: &BTreeMap<Node, String>, mut seat: Seat) {
    for (&node, address) in nodes.iter().cycle() {
        if seat.is_over() {
            return;
        }
        let Ok(mut line) = Line::open(address) else {
            thread::sleep(RECONNECT_INTERVAL);
            continue;
        };
        let connection = seat.shared.connections.fetch_add(1, Relaxed);
        seat.connection = connection;
        seat.record(&Event::Opened { connection, node });
        if let Err(error) = client.attend(&mut line, &seat)
            && !seat.is_over()
        {
            locked(&seat.progress).worked_after.values_mut().for_each(|time| *time = None);
            seat.record(&Event::Dropped { connection, reason: format!("{error:#}") });
        }
    }
}
