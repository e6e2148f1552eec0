//! A harness for black-box tests that hold lebre and RabbitMQ to the same behaviour.
//!
//! With `LEBRE_CONFORMANCE_AMQP` and `LEBRE_CONFORMANCE_HTTP` set, each to `host:port`, tests use
//! that broker as guest/guest. Otherwise each starts its own lebre: `LEBRE_BIN`, or else the binary
//! that Cargo built in the same profile.
//!
//! Every helper panics when the broker misbehaves or keeps it waiting.

mod broker;
mod client;
mod http;
mod process;
pub mod raw;
mod topology;
mod wait;

pub use broker::{Broker, Product};
pub use client::{Client, Inbox, text};
pub use http::Http;
pub use process::Lebre;
pub use topology::{ExchangeSpec, QueueSpec, classic_and_quorum, exchange, queue, string, table};
pub use wait::{PATIENCE, Soon, wait_until};
