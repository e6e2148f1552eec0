//! The HTTP API, with RabbitMQ's paths, status codes and JSON.
//!
//! ```text
//! socket → http::server → routes → http::gate (login, access rule, body limit) → endpoint → json
//! ```
//!
//! Imports point one way:
//! `http` ← `json` ← `stats` ← `context` ← `endpoints` ← `definitions`, `metrics` ← `routes` ← `api`.

mod api;
mod context;
mod definitions;
mod endpoints;
mod http;
mod json;
mod metrics;
mod routes;
mod stats;
#[cfg(test)]
mod tests;
mod worklists;

pub use api::Api;
pub use definitions::load_definitions;
pub use http::notices::NOTHING_IMPORTED;
pub use http::server::CallerAddress;
pub use http::settings::Settings;
