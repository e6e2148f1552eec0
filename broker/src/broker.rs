//! Starting a single node on its data folder, and stopping it.

use std::path::Path;
use std::sync::Arc;

use lebre_engine::Error;
use lebre_engine::catalog::Catalog;
use lebre_engine::data::Batch;
use lebre_engine::options::Options;
use lebre_engine::shard::{Moment, Shard};
use lebre_store::{Error as StoreError, Store};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::acceptor::Acceptor;
use crate::local::{self, LocalJournal, LocalTransport};
use crate::node::clock::log_outage;
use crate::node::sessions::Sessions;
use crate::node::{Node, Wiring};
use crate::tasks::committer::{CommitTask, LocalCommitter};
use crate::tasks::shard::ShardTask;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot create {}", .0.detail)]
    Seed(Error),
}

/// A single node with its data folder.
pub struct Broker {
    node: Arc<Node>,
    acceptor: Acceptor,
    store: Arc<Store>,
    failures: mpsc::UnboundedReceiver<StoreError>,
    engine: JoinSet<()>,
    stop_engine: CancellationToken,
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
            let (catalog, effects) = options.initial_catalog().map_err(OpenError::Seed)?;
            let batch = Batch { catalog: effects.writes, sync: true, ..Batch::default() };
            if local::write(&store, batch).await.is_err() {
                let stopped = || StoreError::Failed("the store has stopped".into());
                return Err(failures.recv().await.unwrap_or_else(stopped).into());
            }
            catalog
        } else {
            Catalog::restore(contents.catalog).map_err(|error| StoreError::Damaged(error.detail))?
        };

        let sessions = Arc::<Sessions>::default();
        let limits = options.limits;
        let (transport, mailboxes) = LocalTransport::new(sessions.clone());
        let transport = Arc::new(transport);
        let (committer, jobs) = LocalCommitter::new();
        let wiring = Wiring {
            catalog,
            sessions,
            committer: Arc::new(committer),
            transport: transport.clone(),
            needs_lease: false,
            stopping,
        };
        let node = Node::new(data_dir, options, &store, wiring);

        let mut engine = JoinSet::new();
        let stop_engine = CancellationToken::new();
        let commits =
            CommitTask { node: node.clone(), jobs, store: store.clone(), shards: transport };
        engine.spawn(commits.run(stop_engine.clone()));
        let mut outages = Vec::new();
        for (number, mailbox) in (0..).zip(mailboxes) {
            let states: Vec<_> =
                contents.queues.iter().filter(|(key, _)| key.shard == number).cloned().collect();
            let resumption = node.resume(&states);
            outages.extend(resumption.outage);
            let open = |moment: Moment<'_>| Shard::open(number, limits, states, moment);
            let journal = Box::new(LocalJournal(store.clone()));
            let task = ShardTask::new(node.clone(), resumption, open, journal, mailbox);
            engine.spawn(task.run(stop_engine.clone()));
        }
        if let Some(outage) = outages.into_iter().max_by_key(|outage| outage.discrepancy()) {
            log_outage("lebre", outage);
        }
        Ok(Self {
            acceptor: Acceptor::new(node.clone()),
            node,
            store,
            failures,
            engine,
            stop_engine,
        })
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub fn acceptor(&self) -> Acceptor {
        self.acceptor.clone()
    }

    /// Runs until `stop` completes or the store fails. Then it closes applications with 320, and
    /// returns once everything is on disk.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<(), StoreError> {
        self.node().stopping.run_until_cancelled(stop).await;
        self.acceptor.close_all().await;
        self.stop_engine.cancel();
        self.engine.join_all().await;
        // A backup may still hold the store, and then the drop would sync nothing yet.
        let _ = local::write(&self.store, Batch { sync: true, ..Batch::default() }).await;
        let store = self.store;
        let has_failed = !self.failures.is_empty();
        let settle = move || {
            // The log still has it all, so a full disk need not fail the stop.
            if !has_failed && let Err(error) = store.settle() {
                tracing::warn!("{error}");
            }
        };
        let _ = tokio::task::spawn_blocking(settle).await;
        let failures = std::iter::from_fn(|| self.failures.try_recv().ok());
        failures.min_by_key(StoreError::is_secondary).map_or(Ok(()), Err)
    }
}
