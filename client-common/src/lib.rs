//! What lebre's own clients share. `lebre flow` and `lebre replicate` reach a broker through
//! [`Broker`], and `lebre ctl` prints through [`terminal`] as they do.

pub mod amqp;
mod broker;
pub mod cli;
mod error;
mod log_throttle;
pub mod terminal;

use std::time::{Duration, UNIX_EPOCH};

pub use broker::{Broker, Origin};
pub use error::{Error, closed};
pub use log_throttle::LogThrottle;

/// A duration in milliseconds, or a moment as the milliseconds since 1970.
pub type Millis = u64;

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

pub fn now() -> Millis {
    millis(UNIX_EPOCH.elapsed().unwrap_or_default())
}

/// Returns 80 random bits in hexadecimal.
pub fn random_id() -> String {
    format!("{:020x}", rand::random::<u128>() >> 48)
}
