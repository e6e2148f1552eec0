//! A mirrored shard's group. The queue engine runs on its leader, whose journal batches are the
//! entries, and every replica applies them to its store.

pub mod entry;
pub mod leader;
