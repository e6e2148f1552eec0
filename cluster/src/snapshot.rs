//! A group's whole state, on its way to a replica that the log cannot bring up to date.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures_lite::stream::Boxed;

/// A snapshot's pages, which are read as they are sent, in bounded memory. An error or a gap voids
/// the snapshot.
pub struct Pages {
    /// For showing progress.
    pub estimated_bytes: u64,
    pub pages: Boxed<io::Result<Bytes>>,
}

pub enum SnapshotData {
    Outgoing(Pages),
    /// The snapshot has arrived whole, and waits on disk for the state machine that staged it.
    Staged(Box<dyn Any + Send>),
}

/// The first index that a group's leader means to keep. openraft purges nothing while it streams
/// earlier entries to a follower. So the stream to a follower that falls below this floor is ended,
/// and the follower gets a snapshot.
#[derive(Clone, Default)]
pub struct RetentionFloor(Arc<AtomicU64>);

impl RetentionFloor {
    pub(crate) fn advance(&self, index: u64) {
        self.0.fetch_max(index, Ordering::Relaxed);
    }

    pub(crate) fn has_passed(&self, index: u64) -> bool {
        index < self.0.load(Ordering::Relaxed)
    }
}
