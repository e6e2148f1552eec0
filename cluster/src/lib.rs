//! Several nodes as one broker: one Raft group for the catalog, and one for each shard.

pub mod ids;
pub mod net;
pub mod snapshot;
pub mod storage;
