//! Measures any AMQP 0-9-1 broker, and checks every message while it does.

#![expect(clippy::cast_precision_loss, reason = "counts stay far below 2^52")]

mod broker;
mod client;
pub mod compare;
pub mod deep;
mod error;
pub mod lavinmq;
pub mod load;
pub mod model;
mod process;
mod running;
pub mod scale;
pub mod score;
pub mod statistics;
pub mod table;
mod threads;

pub use broker::{Broker, BrokerUrlError};
pub use error::{Error, Fault, Stall};
pub use running::Running;

/// Another program's text goes to a terminal, so it may hold no control characters.
pub fn printable(text: impl AsRef<[u8]>) -> String {
    String::from_utf8_lossy(text.as_ref()).replace(char::is_control, " ")
}
