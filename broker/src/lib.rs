//! A running node: the tokio tasks that drive the state machines of `lebre_engine`, and what
//! operators can ask of them.
//!
//! `node` has what all the tasks share. `tasks` drives connections, shards and the catalog, and `admin`
//! is the operator's side. [`Broker`] puts them together as a single node, and [`member`] does so for
//! a cluster.

mod acceptor;
mod admin;
mod broker;
pub mod descriptors;
mod embedded;
mod local;
pub mod member;
mod node;
pub mod peers;
mod tasks;

pub use acceptor::Acceptor;
pub use admin::{QueueStats, operator};
pub use broker::{Broker, OpenError};
pub use embedded::Embedded;
pub use node::{Node, web_sessions};
