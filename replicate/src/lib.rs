//! Makes an unmodified, deterministic server fault-tolerant from outside.
//!
//! A [`Gateway`] appends its clients' requests to a stream. A [`Cursor`] feeds that stream to one
//! replica, and sends the replies back. The client gets the first, unless replicas are known to differ.

pub mod cli;
mod cursor;
mod dispatcher;
mod endpoint;
mod error;
mod gateway;
mod http;
mod in_flight;
mod limits;
mod log;
mod position;
mod redis;
mod replies;
mod seed;
mod votes;
mod wire;

pub use self::cursor::Cursor;
pub use self::endpoint::Endpoint;
pub use self::error::CursorError;
pub use self::gateway::Gateway;
pub use self::http::PositionSource;
pub use self::position::{Position, RequestId};
