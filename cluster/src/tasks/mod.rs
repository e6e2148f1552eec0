//! The background tasks of a node.

pub mod clocks;
pub mod disk_space;
pub mod lease;
pub mod membership;
pub mod monitor;
pub mod replicas;
pub mod reversion;
pub mod versions;
