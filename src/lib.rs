//! What turns the broker into a server: its configuration, listeners, TLS, log and resource monitor.
//! `main.rs` chooses between [`serve`], [`check`] and the subcommands that other crates implement.

pub mod check;
pub mod config;
mod definitions;
mod deployment;
mod listener;
pub mod logging;
mod monitor;
pub mod serve;
mod tls;
