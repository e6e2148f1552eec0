//! lebre's state machines and their plain data. Nothing here has a socket, a file or a clock: events
//! and the time go in, and effects come out for the caller to perform.

pub mod auth;
mod backlog;
mod bindings;
pub mod budget;
pub mod catalog;
pub mod client;
pub mod data;
mod dedup;
mod display_value;
mod error;
pub mod ids;
mod limits;
mod mechanism;
pub mod message;
pub mod options;
mod persistent;
pub mod queue;
pub mod routing;
pub mod rpc;
pub mod seams;
pub mod shard;
pub mod status;
mod stream;
mod turn;
pub mod workflows;

pub use error::{Error, ErrorKind, Resource};
pub use limits::Limits;
pub use mechanism::Mechanism;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Applications and tools choose their features by the version, so they are told that of the RabbitMQ
/// release that lebre is compatible with.
pub const RABBITMQ_VERSION: &str = "4.2.0";
