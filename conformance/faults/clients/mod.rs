//! Clients, each a thread that connects again whenever it loses its node.

mod body;
mod channel;
mod consumer;
mod publisher;
mod reader;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

pub use self::channel::Channel;
pub use self::consumer::{Behaviour, Consumer};
pub use self::publisher::{Publisher, Target};
pub use self::reader::Reader;
use crate::history::{ConnectionId, Event, Node};
use crate::recorder::{Recorder, locked};

const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);
/// How long a client waits for a frame before it checks its timers.
const READ_TIMEOUT: Duration = Duration::from_millis(20);

pub trait Client: Send + 'static {
    /// Uses one connection until it fails, the client is done with it, or the run ends.
    fn run(&mut self, channel: &mut Channel, context: &ClientContext) -> Result<()>;
}

#[derive(Default)]
struct Progress {
    /// For each of the client's checks, a time after which the client has succeeded at it.
    worked_after: BTreeMap<&'static str, Option<Instant>>,
    longest_wait: Duration,
}

struct Shared {
    recorder: Arc<Recorder>,
    connections: AtomicU32,
    is_publishing: AtomicBool,
    is_over: AtomicBool,
}

/// What a client's thread knows of the run.
pub struct ClientContext {
    pub connection: ConnectionId,
    shared: Arc<Shared>,
    progress: Arc<Mutex<Progress>>,
}

impl ClientContext {
    fn record(&self, event: &Event) {
        self.shared.recorder.record(event);
    }

    fn is_over(&self) -> bool {
        self.shared.is_over.load(Relaxed)
    }

    fn is_publishing(&self) -> bool {
        self.shared.is_publishing.load(Relaxed)
    }

    fn worked(&self, check: &'static str, after: Instant) {
        if let Some(time) = locked(&self.progress).worked_after.get_mut(check) {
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

/// All the clients of a run. They stop on drop.
pub struct Clients {
    addresses: BTreeMap<Node, String>,
    shared: Arc<Shared>,
    running: Vec<Running>,
}

impl Clients {
    pub fn new(addresses: BTreeMap<Node, String>, recorder: Arc<Recorder>) -> Self {
        let shared = Shared {
            recorder,
            connections: 0.into(),
            is_publishing: true.into(),
            is_over: false.into(),
        };
        Self { addresses, shared: Arc::new(shared), running: Vec::new() }
    }

    /// Starts a client. One without a `home` node goes from node to node. `checks` names what the
    /// client must keep succeeding at.
    pub fn add(
        &mut self,
        role: &str,
        home: Option<Node>,
        checks: &[&'static str],
        client: impl Client,
    ) {
        let name =
            home.map_or(format!("the roaming {role}"), |node| format!("the {role} on {node}"));
        let mut nodes = self.addresses.clone();
        nodes.retain(|node, _| home.is_none_or(|home| home == *node));
        let worked_after = checks.iter().map(|check| (*check, None)).collect();
        let progress = Arc::new(Mutex::new(Progress { worked_after, ..Progress::default() }));
        let context = ClientContext {
            connection: 0,
            shared: self.shared.clone(),
            progress: progress.clone(),
        };
        let thread = thread::spawn(move || keep_connected(client, &nodes, context));
        self.running.push(Running { name, home, progress, thread });
    }

    /// Fails unless every client that has a member to connect to has passed all its checks since
    /// then.
    pub fn have_worked(&self, members: &[Node], since: Instant) -> Result<()> {
        let has_node = |client: &&Running| client.home.is_none_or(|home| members.contains(&home));
        for client in self.running.iter().filter(has_node) {
            for (check, time) in &locked(&client.progress).worked_after {
                ensure!(*time >= Some(since), "{} is waiting for {check}", client.name);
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

    /// Tells the clients to stop. Nothing that happens to a connection after this is recorded.
    pub fn stop(&self) {
        self.shared.is_over.store(true, Relaxed);
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.stop();
        self.running.drain(..).for_each(|client| drop(client.thread.join()));
    }
}

fn keep_connected(
    mut client: impl Client,
    nodes: &BTreeMap<Node, String>,
    mut context: ClientContext,
) {
    for (&node, address) in nodes.iter().cycle() {
        if context.is_over() {
            return;
        }
        let Ok(mut channel) = Channel::open(address) else {
            thread::sleep(RECONNECT_INTERVAL);
            continue;
        };
        let connection = context.shared.connections.fetch_add(1, Relaxed);
        context.connection = connection;
        context.record(&Event::Opened { connection, node });
        if let Err(error) = client.run(&mut channel, &context)
            && !context.is_over()
        {
            locked(&context.progress).worked_after.values_mut().for_each(|time| *time = None);
            context.record(&Event::Dropped { connection, reason: format!("{error:#}") });
        }
    }
}
