//! Everything that lebre keeps on disk, and the only crate that knows how.
//!
//! One RocksDB holds the catalog and all queues. One thread writes, a second syncs while the next
//! batch is written, and a third reads backlogs, so that no caller ever waits for the disk.
//!
//! A cluster's [`member`] keeps a [`log`] beside it, which stands in for RocksDB's own.

mod backup;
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
mod stall_timer;
mod store;
mod threads;

pub use backup::{restore, verify};
pub use contents::Contents;
pub use error::Error;
pub use inspection::{Findings, MemberSummary, ShardSummary, check, salvage};
pub use store::Store;
