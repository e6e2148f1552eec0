//! The tasks that drive the engine's state machines with sockets, the store and the time.

pub mod committer;
pub mod connection;
mod input_buffer;
pub mod session;
pub mod shard;
mod spill;
