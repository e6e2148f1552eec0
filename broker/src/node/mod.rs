//! A running node: the tasks that drive the state machines, and what they share.

mod broker;
mod clock;
mod committer;
mod connection_task;
mod input_buffer;
mod ledger;
mod line;
mod local;
mod monitoring;
pub mod operator;
mod published;
mod sessions;
mod shard_task;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, Weak};

use arc_swap::ArcSwap;
use lebre_store::{Millis, Store};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

pub use self::broker::{Acceptor, Broker, OpenError};
use self::clock::Clock;
use self::ledger::Ledger;
use self::published::PublishedCatalog;
use self::sessions::Sessions;
use crate::catalog::{Catalog, Command, Outcome};
use crate::connection::Venue;
use crate::fault::Fault;
use crate::options::Options;
use crate::seams::{Committer, Reach};
use crate::status::{Listener, Resources};

/// What connections, shards and the HTTP API have in common.
pub struct Node {
    venue: Arc<Venue>,
    data_dir: PathBuf,
    clock: Clock,
    catalog: PublishedCatalog,
    sessions: Arc<Sessions>,
    committer: Arc<dyn Committer>,
    reach: Arc<dyn Reach>,
    /// Weak, so that the broker alone decides when the folder is free.
    store: Weak<Store>,
    /// The bodies that all shards have in memory.
    shard_memory: AtomicUsize,
    ledger: Ledger,
    resources: ArcSwap<Resources>,
    listeners: Mutex<Vec<Listener>>,
    stopping: CancellationToken,
}

impl Node {
    pub fn options(&self) -> &Options {
        &self.venue.options
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    pub fn now(&self) -> Millis {
        self.clock.now()
    }

    pub fn started_at(&self) -> Millis {
        self.clock.started_at
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.current()
    }

    pub fn cluster_name(&self) -> String {
        self.catalog().cluster_name().unwrap_or_else(|| self.options().node_name.to_string())
    }

    pub async fn commit(&self, command: Command) -> Result<Outcome, Fault> {
        let (reply, outcome) = oneshot::channel();
        self.committer.commit(command, Box::new(|outcome| drop(reply.send(outcome))));
        outcome.await.unwrap_or_else(|_| Err(Fault::stopping()))
    }

    /// Writes a consistent backup of the data folder. It blocks its thread meanwhile.
    pub fn backup(&self, out: impl io::Write) -> Result<(), lebre_store::Error> {
        let stopped = || lebre_store::Error::Failed("the store has stopped".into());
        self.store.upgrade().ok_or_else(stopped)?.backup(out)
    }

    /// False once the node has begun to stop, on request or because its store failed.
    pub fn is_in_service(&self) -> bool {
        !self.stopping.is_cancelled()
    }

    /// Completes when the node is no longer in service.
    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }
}
