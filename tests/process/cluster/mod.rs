//! Clusters of real processes.

mod api;
mod failover;
mod fixture;
mod forming;
mod limits;
mod membership;
mod status;
