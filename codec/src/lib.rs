//! AMQP 0-9-1 on the wire, in both directions, with no I/O.
//!
//! Parsers borrow from their input and never allocate. Short strings are bytes, because routing
//! keys and correlation ids are often binary. Tables and properties are validated once and then
//! travel as the bytes that came in.

pub mod content;
pub mod frame;
pub mod method;
mod reply;
pub mod table;
mod wire;

pub use content::{ContentHeader, Properties};
pub use frame::{Frame, FrameError, FrameKind};
pub use method::{Method, MethodId};
pub use reply::ReplyCode;
pub use table::{Table, TableBuilder, Value};
pub use wire::SyntaxError;

/// The first bytes that a client sends.
pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";
