//! AMQP 0-9-1, as a state machine without I/O. A [`Connection`] turns frames into the methods of the
//! engine's [client](lebre_engine::client), and the client's events into frames. Permissions, routing,
//! confirms, credit and limits are all the client's.

mod channel;
mod closing;
mod connection;
mod content;
mod exception;
mod handshake;
mod heartbeat;
mod methods;
mod parking;
mod writer;

pub use connection::Connection;
pub use exception::Exception;
