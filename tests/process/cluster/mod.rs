//! Clusters of real processes.

mod failover;
mod status;
