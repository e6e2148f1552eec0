//! Starting a node on its data folder, giving it clients, and stopping it.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwap;
use lebre_store::{Batch, Error, Store};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::clock::Clock;
use super::committer::{CommitTask, LocalCommitter};
use super::ledger::Ledger;
use super::local::{self, LocalJournal, LocalReach};
use super::published::PublishedCatalog;
use super::sessions::SessionEvent;
use super::shard_task::ShardTask;
use super::{Node, connection_task};
use crate::catalog::Catalog;
use crate::connection::Venue;
use crate::fault::Fault;
use crate::options::Options;
use crate::shard::{Moment, Shard};
use crate::status::Peer;

/// How long clients get to answer the close at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Store(#[from] Error),
    #[error("cannot create {}", .0.detail)]
    Seed(Fault),
}

/// A single node with its data folder.
pub struct Broker {
    acceptor: Acceptor,
    store: Arc<Store>,
    failures: mpsc::UnboundedReceiver<Error>,
    engine: JoinSet<()>,
    stop_engine: CancellationToken,
}

/// Gives a broker its AMQP clients.
#[derive(Clone)]
pub struct Acceptor {
    node: Arc<Node>,
    connections: TaskTracker,
}

impl Acceptor {
    /// Serves a client in a task of its own. A TCP socket should have `nodelay` set.
    pub fn serve(&self, socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, peer: Peer) {
        self.connections.spawn(connection_task::run(self.node.clone(), socket, peer, |it| it));
    }
}

impl Broker {
    /// Opens or creates a data folder, and starts the engine on the current runtime.
    pub async fn open(data_dir: &Path, options: Options) -> Result<Self, OpenError> {
        let stopping = CancellationToken::new();
        let (report_failure, mut failures) = mpsc::unbounded_channel();
        let stop = stopping.clone();
        let (store, contents) = Store::open(data_dir, move |error| {
            let _ = report_failure.send(error);
            stop.cancel();
        })?;
        let store = Arc::new(store);
        let catalog = if contents.catalog.is_empty() {
            let (catalog, effects) = Catalog::initial(&options).map_err(OpenError::Seed)?;
            let batch = Batch { catalog: effects.writes, sync: true, ..Batch::default() };
            if local::write(&store, batch).await.is_err() {
                let stopped = || Error::Failed("the store has stopped".into());
                return Err(failures.recv().await.unwrap_or_else(stopped).into());
            }
            catalog
        } else {
            Catalog::restore(contents.catalog).map_err(|fault| Error::Damaged(fault.detail))?
        };

        let ((reach, mailboxes), (committer, jobs)) = (LocalReach::new(), LocalCommitter::new());
        let (reach, limits) = (Arc::new(reach), options.limits);
        let node = Arc::new(Node {
            venue: Venue::new(options),
            data_dir: data_dir.to_owned(),
            clock: Clock::start(),
            catalog: PublishedCatalog::new(catalog),
            sessions: Arc::default(),
            committer: Arc::new(committer),
            reach: reach.clone(),
            store: Arc::downgrade(&store),
            shard_memory: 0.into(),
            ledger: Ledger::default(),
            resources: ArcSwap::default(),
            listeners: Mutex::default(),
            stopping,
        });

        let (mut engine, stop_engine) = (JoinSet::new(), CancellationToken::new());
        let commits = CommitTask { node: node.clone(), jobs, store: store.clone(), shards: reach };
        engine.spawn(commits.run(stop_engine.clone()));
        for (number, mailbox) in (0..).zip(mailboxes) {
            let states = contents.queues.iter().filter(|(key, _)| key.shard == number).cloned();
            let moment = Moment { catalog: &node.catalog(), now: node.clock.now() };
            let shard = Shard::open(number, limits, states, moment);
            let journal = Box::new(LocalJournal(store.clone()));
            let task = ShardTask { node: node.clone(), shard, journal, mailbox };
            engine.spawn(task.run(stop_engine.clone()));
        }
        let acceptor = Acceptor { node, connections: TaskTracker::new() };
        Ok(Self { acceptor, store, failures, engine, stop_engine })
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.acceptor.node
    }

    pub fn acceptor(&self) -> Acceptor {
        self.acceptor.clone()
    }

    /// Runs until `stop` completes or the store fails. Then it closes clients with 320, and
    /// returns once everything is on disk.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Acceptor { node, connections } = self.acceptor;
        node.stopping.run_until_cancelled(stop).await;
        node.stopping.cancel();
        node.sessions.broadcast(|| SessionEvent::Wake);
        connections.close();
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, connections.wait()).await;
        self.stop_engine.cancel();
        self.engine.join_all().await;
        // A backup may still hold the store, and then the drop would sync nothing yet.
        let _ = local::write(&self.store, Batch { sync: true, ..Batch::default() }).await;
        let store = self.store;
        let _ = tokio::task::spawn_blocking(|| drop(store)).await;
        self.failures.try_recv().map_or(Ok(()), Err)
    }
}
