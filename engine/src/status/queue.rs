//! The status of a queue.

use serde::{Deserialize, Serialize};

use super::{Counters, Drops};
use crate::data::{Millis, Tally};
use crate::ids::{ConsumerId, SessionId};

/// The default is that of a queue which has not been used since the node started, and is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueStatus {
    pub ready: Tally,
    pub unacked: Tally,
    /// Messages that wait for a retry, or in a delayed exchange.
    pub delayed: Tally,
    /// Dead letters and delayed messages that their targets have yet to take.
    pub forwarding: Tally,
    /// The messages of all four kinds that outlive a restart.
    pub persistent: Tally,
    /// The memory that the bodies take.
    pub memory_bytes: usize,
    pub consumers: usize,
    /// The consumer that gets the messages, if the queue has a single active consumer.
    pub active_consumer: Option<(SessionId, ConsumerId)>,
    pub last_active: Option<Millis>,
    pub counters: Counters,
    pub dropped: Drops,
}

impl QueueStatus {
    /// Every message that the queue keeps.
    pub fn total(&self) -> Tally {
        self.ready + self.unacked + self.delayed + self.forwarding
    }
}
