//! The errors that stop a node.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use tokio_util::sync::CancellationToken;

use crate::ids::Group;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] lebre_store::Error),
    #[error(transparent)]
    Disk(#[from] io::Error),
    #[error("the replica of {0} failed: {1}")]
    Raft(Group, String),
    #[error("{0}")]
    Refused(String),
}

/// Stops the node, and keeps the first cause.
#[derive(Clone, Default)]
pub struct Failure {
    cause: Arc<Mutex<Option<Error>>>,
    pub stopping: CancellationToken,
}

impl Failure {
    pub fn report(&self, error: Error) {
        self.cause.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        self.stopping.cancel();
    }

    pub fn take(&self) -> Option<Error> {
        self.cause.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}
