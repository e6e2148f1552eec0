//! The HTTP API, with RabbitMQ's paths, status codes and JSON.
//!
//! ```text
//! socket → server → routes → gate (login, rule, body limit) → handler → listing
//! ```

mod access;
mod admin;
mod attention;
mod body;
mod conditional;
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
mod preview;
mod query;
mod rights;
mod routes;
mod scope;
mod server;
mod session;
mod tables;
#[cfg(test)]
mod tests;
mod totals;
mod workflows;

pub use admin::notices::NOTHING_IMPORTED;
pub use definitions::{DefinitionsError, load_definitions};
pub use server::{Api, CertificateExpiry, Client, Settings};
