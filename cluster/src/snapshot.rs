//! A group's whole state, on its way to a replica that the log cannot bring up to date.

use std::any::Any;
use std::io;

use bytes::Bytes;
use futures_lite::stream::Boxed;

/// Read as it is sent, so it takes bounded memory. An error or a gap makes it void.
pub struct Pages {
    /// For showing progress.
    pub estimated_bytes: u64,
    pub pages: Boxed<io::Result<Bytes>>,
}

pub enum SnapshotData {
    Outgoing(Pages),
    /// It has arrived whole, and waits on disk for the state machine that staged it.
    Staged(Box<dyn Any + Send>),
}
