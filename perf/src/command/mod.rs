//! The subcommands, and how they present their work.

pub mod deep;
pub mod load;
mod progress;
mod report;
