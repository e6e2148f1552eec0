//! Everything that lebre keeps on disk, and the only crate that knows how.
//!
//! One RocksDB holds the catalog and all queues. One thread writes, a second syncs while the next
//! batch is written, and a third reads backlogs, so that no caller ever waits for the disk.
//!
//! A cluster's [`member`] keeps a [`log`] beside it, which stands in for RocksDB's own.

mod backup;
mod batch;
pub mod catalog;
mod chunk;
mod contents;
mod database;
mod error;
mod files;
mod folder;
mod format;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod inspection;
pub mod log;
pub mod member;
mod query;
mod stall_timer;
mod store;
mod threads;
mod timeline;

pub use backup::{restore, verify};
pub use batch::{
    Batch, Delayed, DueKey, IdHash, Index, Lane, LaneState, Marks, Millis, Progress, QueueKey,
    QueueUpdate, Refusal, Seq, State, Tier, Write,
};
pub use chunk::{Chunk, ChunkBuilder, ChunkIndex, Message, PartialMessage};
pub use contents::Contents;
pub use error::Error;
pub use inspection::{Findings, MemberSummary, ShardSummary, check, salvage};
pub use query::{Loaded, Query, Read, StoredChunk};
pub use store::Store;
pub use timeline::{ClockRecord, Timeline, Uptime};
