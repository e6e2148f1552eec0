//! A running node: the tokio tasks that drive the state machines of `lebre_engine`, and what
//! operators can ask of them.

mod node;
pub mod peers;

pub use node::{
    Acceptor, Broker, Embedded, Node, OpenError, QueueStats, descriptors, member, operator,
    web_sessions,
};
