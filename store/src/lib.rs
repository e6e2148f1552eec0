//! Everything that lebre keeps on disk, and the only crate that knows how.
//!
//! One RocksDB holds the catalog and all queues. One thread writes, a second syncs while the next
//! batch is written, and a third reads backlogs, so that no caller ever waits for the disk.

mod batch;
pub mod catalog;
mod chunk;
mod database;
mod error;
mod folder;
mod format;
mod reader;
mod reclaim;
mod store;
mod writer;

pub use batch::{Batch, QueueKey, QueueState, QueueUpdate, Seq, Tier, Write};
pub use chunk::{Chunk, ChunkBuilder, Message, PartialMessage};
pub use error::Error;
pub use reader::{Loaded, Read, StoredChunk};
pub use store::{Contents, Store};
