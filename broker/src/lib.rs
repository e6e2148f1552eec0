//! An AMQP 0-9-1 broker, as a library.
//!
//! ```text
//! socket → connection → router → shard (its queues) → journal → store
//!                                   └→ connection → socket        └→ confirm
//! ```
//!
//! [`connection`], [`shard`] and [`catalog`] are state machines that do no I/O. [`Broker`] drives
//! them with tokio, and joins them through the three [`seams`].

pub mod auth;
mod backlog;
pub mod catalog;
mod channel;
pub mod connection;
mod dedup;
mod fault;
pub mod handoff;
mod limits;
mod machine;
mod message;
mod node;
mod queue;
mod routing;
pub mod seams;
pub mod shard;
mod stream;

pub use fault::Fault;
pub use lebre_store::Error as StoreError;
pub use limits::Limits;
pub use node::{Broker, Node};
