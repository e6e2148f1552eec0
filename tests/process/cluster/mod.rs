//! Clusters of real processes.

mod failover;
