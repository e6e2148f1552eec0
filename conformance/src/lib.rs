//! A harness for black-box tests that hold lebre and RabbitMQ to the same behaviour.
//!
//! With `LEBRE_CONFORMANCE_AMQP` and `LEBRE_CONFORMANCE_HTTP` set, each to `host:port`, tests use
//! that broker as guest/guest. Otherwise each starts its own lebre: `LEBRE_BIN`, or else the binary
//! that Cargo built in the same profile.
//!
//! Every helper panics when the broker misbehaves or keeps it waiting.

mod broker;
mod client;
mod clock;
pub mod cluster;
pub mod disk;
mod http;
mod message;
mod process;
pub mod raw;
pub mod samples;
mod session;
mod switch;
mod topology;
mod user;
mod wait;

pub use broker::{Broker, Product, lebre_binary};
pub use client::{Client, Inbox, text};
pub use clock::FakeClock;
pub use http::{Answer, Http, segment};
pub use message::{Message, Received, to, via};
pub use process::{Lebre, preload};
pub use session::{Outcome, Session};
pub use switch::Switch;
pub use topology::{
    ExchangeSpec, QueueSpec, classic_and_quorum, exchange, integer, queue, stream, string, strings,
    table,
};
pub use user::User;
pub use wait::{PATIENCE, Soon, assert_lasted, pause, wait_until};
