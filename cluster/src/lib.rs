//! Several nodes as one broker: one Raft group for the catalog, and one for each shard.
//!
//! The broker's three seams are filled by `catalog::committer`, `shards::tenure` and `router`.

mod catalog;
mod context;
mod disk_space;
mod formation;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
pub mod ids;
mod inquiry;
mod leadership;
mod membership;
pub mod net;
mod post;
mod pulse;
mod replicas;
mod roster;
mod router;
mod running;
pub mod salvage;
mod service;
mod settings;
mod shards;
pub mod snapshot;
pub mod storage;
mod view;
mod watch;

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

pub use running::Cluster;
pub use settings::{Settings, parse_node_name, parse_peer};
use tokio_util::sync::CancellationToken;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] lebre_store::Error),
    #[error(transparent)]
    Disk(#[from] io::Error),
    #[error("the replica of {0} failed: {1}")]
    Raft(ids::Group, String),
    #[error("{0}")]
    Refused(String),
}

/// Stops the node, and keeps the first cause.
#[derive(Clone, Default)]
struct Failure {
    cause: Arc<Mutex<Option<Error>>>,
    stopping: CancellationToken,
}

impl Failure {
    fn report(&self, error: Error) {
        self.cause.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        self.stopping.cancel();
    }

    fn take(&self) -> Option<Error> {
        self.cause.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}
