//! Runs one link: reads and writes its two connections, and sends pings.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncRead;
use tokio::time::MissedTickBehavior;

use super::channel::Channel;
use super::frame::{Header, Reader};
use super::hello::{Hello, HelloKind, other_cluster};
use super::link::{Link, TrafficClass};
use super::mesh::Shared;
use super::relay::Relay;
use super::remote::{Connections, Remote};
use super::tls::Connection;
use crate::version::Version;

const PING_INTERVAL: Duration = Duration::from_millis(100);
// Silence is counted in this node's own pings, and not by the clock. A pause of this process then
// counts as one ping, and the input that waits is read long before the peer could be blamed.
const SILENT_PINGS: u32 = 10;
const BULK_SILENT_PINGS: u32 = 50;
const PINGS_PER_BULK_PING: u64 = 10;

struct LinkTask {
    shared: Arc<Shared>,
    remote: Arc<Remote>,
    link: Arc<Link>,
    peer_hello: Hello,
    cluster: Mutex<Option<u64>>,
    /// The count of the peer's latest ping.
    heard: AtomicU64,
    /// The count of this node's latest ping that the peer has answered. It rises only while the
    /// link works in both directions.
    echoed: AtomicU64,
    silent_pings: AtomicU32,
    bulk_silent_pings: AtomicU32,
    goodbyes: AtomicU32,
}

/// Returns once the link has ended and nothing more of it will be handled.
pub async fn run(shared: &Arc<Shared>, remote: &Arc<Remote>, connections: Connections) {
    let version = match negotiate(shared, remote, &connections.hello) {
        Ok(version) => version,
        Err(problem) => return remote.report(&problem),
    };
    let link =
        Arc::new(Link::new(connections.hello.incarnation, version, shared.dials(&remote.name)));
    let task = Arc::new(LinkTask {
        shared: shared.clone(),
        remote: remote.clone(),
        link: link.clone(),
        cluster: Mutex::new(connections.hello.cluster),
        peer_hello: connections.hello,
        heard: AtomicU64::new(0),
        echoed: AtomicU64::new(0),
        silent_pings: AtomicU32::new(0),
        bulk_silent_pings: AtomicU32::new(0),
        goodbyes: AtomicU32::new(0),
    });
    task.check_cluster();
    if !link.has_ended() {
        remote.attach(&link);
    }
    // The bulk connection has a task of its own, so that its work delays no ping.
    let bulk = shared.spawn({
        let task = task.clone();
        async move { task.carry(TrafficClass::Bulk, connections.bulk).await }
    });
    tokio::select! {
        biased;
        () = task.carry(TrafficClass::Urgent, connections.urgent) => {}
        never = task.ping() => match never {},
    }
    if !shared.is_closing() {
        remote.report(link.ended().await);
    }
    remote.detach();
    bulk.await.ok();
}

/// The link's version. The cluster's may have risen since the handshake, and left the peer behind.
fn negotiate(shared: &Shared, remote: &Remote, peer_hello: &Hello) -> Result<Version, String> {
    shared.hello(&remote.name, peer_hello.attempt, HelloKind::WELCOME).negotiate(peer_hello)
}

impl LinkTask {
    async fn carry(&self, class: TrafficClass, connection: Connection) {
        // If a handler panics, the link must not live on with only one connection.
        struct EndOnDrop<'a>(&'a Link);
        impl Drop for EndOnDrop<'_> {
            fn drop(&mut self) {
                self.0.end("this node has closed the link");
            }
        }

        let _guard = EndOnDrop(&self.link);
        let (source, sink) = tokio::io::split(connection);
        let error = tokio::select! {
            biased;
            _ = self.link.ended() => return,
            Err(error) = self.read(class, source) => error,
            Err(error) = self.link.send_queue(class).write_to(sink) => error,
        };
        self.link.end(describe(&error));
    }

    async fn read(
        &self,
        class: TrafficClass,
        source: impl AsyncRead + Unpin,
    ) -> io::Result<Infallible> {
        let mut reader = Reader::new(source, self.link.version);
        let on_progress = || {
            if class == TrafficClass::Bulk {
                self.bulk_silent_pings.store(0, Relaxed);
            }
        };
        loop {
            let (header, body) = reader.next(on_progress).await?;
            if self.link.has_ended() {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            self.handle(header, body);
        }
    }

    fn handle(&self, header: Header, body: Bytes) {
        let Self { shared, remote, link, .. } = self;
        match header {
            Header::Ping(count) => self.heard.store(count, Relaxed),
            Header::Pong(count) => {
                if self.echoed.fetch_max(count, Relaxed) < count {
                    self.silent_pings.store(0, Relaxed);
                }
            }
            Header::Heartbeat => remote.set_heartbeat(body),
            Header::Cluster(id) => {
                *self.cluster.lock() = Some(id);
                self.check_cluster();
            }
            Header::Idle => {}
            Header::Goodbye => {
                if self.goodbyes.fetch_add(1, Relaxed) > 0 {
                    link.end("it has shut down");
                }
            }
            Header::Relay(number) => {
                let (is_new, ack) = remote.with_relay(|relay| {
                    (relay.on_message(number, body.len()), relay.take_urgent_ack())
                });
                self.acknowledge(ack);
                if is_new {
                    shared.inbox.relayed(&remote.name, body);
                }
            }
            Header::Ack(number) => remote.with_relay(|relay| relay.on_ack(number)),
            Header::Cast => shared.inbox.cast(&remote.name, body),
            Header::Open { channel, service } => {
                let channel = Channel::accept(link.clone(), channel);
                if let Some(server) = shared.server(service) {
                    shared.spawn(server(remote.name.clone(), body, channel));
                }
            }
            Header::Data(channel) => link.feed_channel(channel, body),
            Header::Last(channel) => {
                if let Some(channel) = link.remove_channel(channel) {
                    channel.send(body).ok();
                }
            }
            Header::Close(channel) => drop(link.remove_channel(channel)),
        }
    }

    async fn ping(&self) -> Infallible {
        let mut local_state = self.shared.local_state.subscribe();
        local_state.mark_changed();
        let mut ticks = tokio::time::interval(PING_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut count = 0;
        loop {
            tokio::select! {
                Ok(()) = local_state.changed() => {
                    let now = local_state.borrow_and_update().clone();
                    if let Some(id) = now.cluster {
                        self.link.send(TrafficClass::Urgent, Header::Cluster(id), &[]);
                    }
                    self.link.send(TrafficClass::Urgent, Header::Heartbeat, &[now.heartbeat]);
                    self.check_cluster();
                }
                _ = ticks.tick() => {
                    count += 1;
                    self.on_tick(count);
                }
            }
        }
    }

    fn on_tick(&self, count: u64) {
        let link = &self.link;
        if self.silent_pings.fetch_add(1, Relaxed) >= SILENT_PINGS {
            link.end("it has not answered for a second");
        } else if self.bulk_silent_pings.fetch_add(1, Relaxed) >= BULK_SILENT_PINGS {
            link.end("its connection for data has been silent for five seconds");
        }
        link.send(TrafficClass::Urgent, Header::Ping(count), &[]);
        link.send(TrafficClass::Urgent, Header::Pong(self.heard.load(Relaxed)), &[]);
        self.acknowledge(self.remote.with_relay(Relay::take_ack));
        if count.is_multiple_of(PINGS_PER_BULK_PING) {
            link.send(TrafficClass::Bulk, Header::Idle, &[]);
        }
    }

    fn acknowledge(&self, number: Option<u64>) {
        if let Some(number) = number {
            self.link.send(TrafficClass::Urgent, Header::Ack(number), &[]);
        }
    }

    fn check_cluster(&self) {
        let ours = self.shared.local_state.borrow().cluster;
        if let Some(problem) = other_cluster(ours, *self.cluster.lock()) {
            self.link.end(problem);
        } else if let Err(problem) = negotiate(&self.shared, &self.remote, &self.peer_hello) {
            self.link.end(problem);
        }
    }
}

/// One text for all the ways in which a connection closes, so that they count as one problem.
pub fn describe(error: &io::Error) -> String {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    match error.kind() {
        BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof => {
            "the connection was closed".to_owned()
        }
        _ => format!("the connection failed: {error}"),
    }
}
