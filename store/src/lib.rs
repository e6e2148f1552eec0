//! Everything that lebre keeps on disk, and the only crate that knows how.
//!
//! A write is durable once the [`log`] has it. It then waits in a write-back buffer, and one RocksDB
//! gets what has not been deleted meanwhile: the catalog, the indexes and the backlogs. Threads of
//! the store's own do all of that, so that no caller ever waits for the disk.
//!
//! A single node uses a [`Store`] alone. A cluster's [`member`] also lets Raft use the log.

mod backup;
mod contents;
mod database;
pub mod entry;
mod error;
mod files;
mod folder;
mod format;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod inspection;
pub mod log;
pub mod member;
mod old_log;
mod single_node;
mod storage;
mod store;
mod threads;
mod writeback;

pub use backup::{restore, verify};
pub use contents::Contents;
pub use error::Error;
pub use inspection::{Findings, MemberSummary, ShardSummary, check, salvage};
pub use storage::Limits;
pub use store::Store;
