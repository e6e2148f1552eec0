//! A running node: the tasks that drive the state machines, and what they share.

mod clock;
mod committer;
mod connection_task;
mod input_buffer;
mod local;
mod published;
mod sessions;
mod shard_task;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use lebre_store::{Batch, Error, Store};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::clock::Clock;
use self::committer::LocalCommitter;
use self::local::{LocalJournal, LocalReach};
use self::published::PublishedCatalog;
use self::sessions::{SessionEvent, Sessions};
use self::shard_task::ShardTask;
use crate::catalog::{Catalog, Command, Outcome};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::seams::{Committer, Reach};
use crate::shard::{Moment, Shard};

/// How long clients get to answer the close at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// What connections, shards and the HTTP API have in common.
pub struct Node {
    limits: Limits,
    clock: Clock,
    catalog: Arc<PublishedCatalog>,
    sessions: Arc<Sessions>,
    committer: Arc<dyn Committer>,
    reach: Arc<dyn Reach>,
    /// The bodies that all shards have in memory.
    shard_memory: AtomicUsize,
    stopping: CancellationToken,
}

impl Node {
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.current()
    }

    pub async fn commit(&self, command: Command) -> Result<Outcome, Fault> {
        let (reply, outcome) = oneshot::channel();
        self.committer.commit(command, Box::new(|outcome| drop(reply.send(outcome))));
        outcome.await.unwrap_or_else(|_| Err(Fault::forced("the broker is stopping")))
    }

    /// False once the node has begun to stop, on request or because its store failed.
    pub fn is_in_service(&self) -> bool {
        !self.stopping.is_cancelled()
    }
}

/// A single node with its data folder.
pub struct Broker {
    node: Arc<Node>,
    store: Arc<Store>,
    failures: mpsc::UnboundedReceiver<Error>,
    connections: TaskTracker,
    engine: JoinSet<()>,
    stop_engine: CancellationToken,
}

impl Broker {
    /// Opens or creates a data folder, and starts the engine on the current runtime.
    pub async fn open(data_dir: &Path, limits: Limits) -> Result<Self, Error> {
        let stopping = CancellationToken::new();
        let (report_failure, mut failures) = mpsc::unbounded_channel();
        let stop = stopping.clone();
        let (store, contents) = Store::open(data_dir, move |error| {
            let _ = report_failure.send(error);
            stop.cancel();
        })?;
        let store = Arc::new(store);
        let catalog = if contents.catalog.is_empty() {
            let (catalog, effects) = Catalog::initial();
            let batch = Batch { catalog: effects.writes, sync: true, ..Batch::default() };
            if local::write(&store, batch).await.is_err() {
                return Err(next_failure(&mut failures).await);
            }
            catalog
        } else {
            Catalog::restore(contents.catalog)
                .map_err(|record| Error::Damaged(format!("{record:?} belongs to nothing")))?
        };

        let (reach, mailboxes) = LocalReach::new();
        let reach = Arc::new(reach);
        let (catalog, sessions) = (Arc::new(PublishedCatalog::new(catalog)), Arc::default());
        let (committer, commits) = LocalCommitter::new(&store, &catalog, &reach, &sessions);
        let node = Arc::new(Node {
            limits,
            clock: Clock::start(),
            catalog,
            sessions,
            committer: Arc::new(committer),
            reach,
            shard_memory: AtomicUsize::new(0),
            stopping,
        });

        let (mut engine, stop_engine) = (JoinSet::new(), CancellationToken::new());
        engine.spawn(commits.run(stop_engine.clone()));
        for (number, mailbox) in (0..).zip(mailboxes) {
            let states = contents.queues.iter().filter(|(key, _)| key.shard == number).cloned();
            let shard = Shard::open(
                number,
                limits,
                states,
                Moment { catalog: &node.catalog(), now: node.clock.now() },
            );
            let journal = Box::new(LocalJournal(store.clone()));
            let task = ShardTask { node: node.clone(), shard, journal, mailbox };
            engine.spawn(task.run(stop_engine.clone()));
        }
        Ok(Self { node, store, failures, connections: TaskTracker::new(), engine, stop_engine })
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    /// Serves AMQP clients from `listener` until the broker stops.
    pub fn listen(&self, listener: TcpListener) {
        let (node, connections) = (self.node.clone(), self.connections.clone());
        self.connections.spawn(async move {
            while let Some(accepted) = node.stopping.run_until_cancelled(listener.accept()).await {
                match accepted
                    .and_then(|(socket, peer)| socket.set_nodelay(true).map(|()| (socket, peer)))
                {
                    Ok((socket, peer)) => {
                        connections.spawn(connection_task::run(node.clone(), socket, peer.ip()));
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        tokio::time::sleep(ACCEPT_RETRY).await;
                    }
                }
            }
        });
    }

    /// Runs until `stop` completes or the store fails. Then it closes clients with 320, and
    /// returns once everything is on disk and the folder is free.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        self.node.stopping.run_until_cancelled(stop).await;
        self.node.stopping.cancel();
        self.node.sessions.broadcast(|| SessionEvent::Wake);
        self.connections.close();
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, self.connections.wait()).await;
        self.stop_engine.cancel();
        self.engine.join_all().await;
        let store = self.store;
        let _ = tokio::task::spawn_blocking(|| drop(store)).await;
        self.failures.try_recv().map_or(Ok(()), Err)
    }
}

async fn next_failure(failures: &mut mpsc::UnboundedReceiver<Error>) -> Error {
    failures.recv().await.unwrap_or_else(|| Error::Failed("the store has stopped".into()))
}
