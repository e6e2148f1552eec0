//! A blocking client for what lapin cannot send, or hides: odd bytes, the order of frames, and the
//! scope and method ids of an error.

mod connection;
mod incoming;
pub mod method;
mod request;
pub mod wire;

pub use connection::Raw;
pub use incoming::{Close, Content, Incoming, Scope};
pub use request::Request;
