//! Runs one cell against one broker, in its protocol.
//!
//! Producers fill a queue that has no consumer, and consumers drain one that was filled before.
//! Each client has a connection and a thread, and connects before the clock starts.

mod amqp091;
mod amqp10;
mod receipts;
mod trial;

pub use self::amqp10::Amqp10;
pub use self::amqp091::Amqp091;
pub use self::trial::Trial;
use super::{Figures, Task};
use crate::error::Result;

pub trait Driver {
    /// The product and its version, if the protocol tells them.
    fn version(&self) -> Option<&str>;
    fn protocol(&self) -> &'static str;
    fn queue_kind(&self) -> &'static str;
    fn offers(&self, task: Task) -> bool;
    fn measure(&self, trial: &Trial<'_>) -> Result<Figures>;
}
