//! The harness that all of lebre's black-box tests share: child processes ([`Process`], [`Lebre`],
//! [`cluster`]), faults ([`Proxy`], [`disk`], [`FakeClock`]), and clients for AMQP and HTTP.
//!
//! A test that starts with [`Broker::start`] can run against any broker. With
//! `LEBRE_CONFORMANCE_AMQP` and `LEBRE_CONFORMANCE_HTTP` set, each to `host:port`, it uses that
//! broker as guest/guest. Otherwise it starts its own lebre: `LEBRE_BIN`, or else the binary that
//! Cargo built in the same profile.
//!
//! Every helper panics when the broker misbehaves or keeps it waiting.

mod broker;
mod client;
mod clock;
pub mod cluster;
pub mod disk;
mod http;
mod message;
mod preload;
mod process;
mod proxy;
pub mod raw;
mod runtime;
pub mod samples;
mod session;
mod topology;
mod wait;

pub use broker::{Broker, Product, User};
pub use client::{Client, Inbox, text};
pub use clock::FakeClock;
pub use http::{Http, Response, segment};
pub use message::{Message, Received, to, via};
pub use process::{Lebre, Process, Run, lebre_binary};
pub use proxy::{NetworkFault, Proxy};
pub use session::{Outcome, Session};
pub use topology::{
    ExchangeSpec, QueueSpec, classic_and_quorum, exchange, integer, queue, stream, string, strings,
    table,
};
pub use wait::{Soon, TIMEOUT, assert_lasted, pause, wait_until};
