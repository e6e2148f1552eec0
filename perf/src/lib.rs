//! Measures any AMQP 0-9-1 broker, and checks every message while it does.

mod broker;
mod client;
pub mod deep;
mod error;
pub mod load;

pub use broker::{Broker, BrokerUrlError};
pub use error::Error;
