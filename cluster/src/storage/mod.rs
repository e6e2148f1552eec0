//! What Raft keeps on disk.
