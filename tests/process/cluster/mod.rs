//! Clusters of real processes.

mod api;
mod clocks;
mod failover;
mod folders;
mod forming;
mod limits;
mod membership;
mod status;
