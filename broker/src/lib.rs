//! An AMQP 0-9-1 broker, as a library.
//!
//! ```text
//! socket → connection → router → shard (its queues) → journal → store
//!                                   └→ connection → socket        └→ confirm
//! ```
//!
//! [`connection`], [`shard`] and [`catalog`] are state machines that do no I/O. [`Broker`] drives
//! them with tokio, and joins them through the three [`seams`].

pub mod attachment;
pub mod auth;
mod backlog;
pub mod budget;
pub mod catalog;
mod channel;
pub mod connection;
mod dedup;
pub mod delayed;
mod drops;
mod epoch;
pub mod excerpt;
mod fan_out;
mod fault;
pub mod handoff;
mod limits;
mod machine;
mod message;
mod node;
mod options;
mod outage;
pub mod peers;
mod queue;
mod reservation;
mod routing;
pub mod seams;
pub mod shard;
pub mod status;
mod stream;
pub mod tether;
mod traffic;
pub mod web_sessions;
pub mod workflows;

pub use epoch::Epoch;
pub use fault::{Fault, Resource};
pub use lebre_store::{Chunk, Error as StoreError, Message, Millis, QueueKey};
pub use limits::Limits;
pub use node::{
    Acceptor, Broker, Embedded, Node, OpenError, Survey, descriptors, member, operator,
};
pub use options::{Caps, Login, Mechanism, Options, Seed, Tuning};
pub use routing::{Explanation, Hop, Via};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Clients and tools choose their features by the version, so they are told that of the RabbitMQ
/// release that lebre is compatible with.
pub const RABBITMQ_VERSION: &str = "4.2.0";
