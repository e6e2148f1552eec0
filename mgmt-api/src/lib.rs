//! The HTTP API, with RabbitMQ's paths, status codes and JSON.
//!
//! ```text
//! socket → server → routes → gate (login, rule, body limit) → handler → listing
//! ```

mod access;
mod admin;
mod attention;
mod body;
mod console;
mod content;
mod definitions;
mod drops;
mod error;
mod fields;
mod gate;
mod graph;
mod history;
mod listing;
mod live;
mod messages;
mod metrics;
mod offload;
mod query;
mod routes;
mod scope;
mod server;
mod session;
mod tables;
#[cfg(test)]
mod tests;
mod totals;

pub use definitions::{DefinitionsError, load_definitions};
pub use server::{Api, CertificateExpiry, Client, Settings};
