//! A run in which the broker has stopped making progress.

use std::fmt;
use std::time::Duration;

/// What was outstanding when the broker went quiet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stall {
    pub waited: Duration,
    pub unconfirmed: u64,
    pub undelivered: u64,
    pub blocked_reason: Option<String>,
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stalled or lost: nothing moved for {:?}", self.waited)?;
        if self.unconfirmed > 0 {
            write!(f, "; {} publishes were never confirmed", self.unconfirmed)?;
        }
        if self.undelivered > 0 {
            write!(f, "; {} messages never arrived", self.undelivered)?;
        }
        if let Some(reason) = &self.blocked_reason {
            write!(f, "; the broker blocked the connection: {reason}")?;
        }
        Ok(())
    }
}
