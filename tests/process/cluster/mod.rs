//! Clusters of real processes.

mod api;
mod clocks;
mod failover;
pub mod fixture;
mod folders;
mod forming;
mod limits;
mod membership;
mod status;
