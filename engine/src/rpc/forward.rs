//! What queues send each other: dead letters, and delayed messages that have fallen due.

use serde::{Deserialize, Serialize};

use crate::data::{Chunk, QueueKey, Seq};

/// What one queue sends to others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Forward {
    /// Messages from one outbox for queues of one shard. They travel together so that the shard stores
    /// a shared chunk once.
    Transfers(Vec<Transfer>),
    /// `target` has committed all that it was sent from below `next` in the outbox of `source`.
    Receipt {
        source: QueueKey,
        target: QueueKey,
        next: Seq,
        /// The catalog index of the transfer. After a failover the same numbers may have been routed another way.
        catalog_index: u64,
    },
}

/// Messages from an outbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    pub source: QueueKey,
    pub target: QueueKey,
    pub catalog_index: u64,
    /// Every target has had what it was sent from below this in the outbox.
    pub batch_start: Seq,
    /// Whether the messages outlive a restart in the outbox.
    pub durable: bool,
    /// What the target refuses will be sent again.
    pub is_at_least_once: bool,
    pub chunks: Vec<Chunk>,
    /// Each message's number in the outbox.
    pub seqs: Vec<Seq>,
}

impl Transfer {
    /// The receipt that the target sends if it takes every message.
    pub fn receipt(&self) -> Forward {
        let Self { source, target, catalog_index, .. } = *self;
        Forward::Receipt {
            source,
            target,
            next: self.seqs.last().map_or(0, |last| last + 1),
            catalog_index,
        }
    }
}

impl Forward {
    /// The shard that must get this.
    pub fn shard(&self) -> u16 {
        match self {
            Self::Transfers(all) => all.first().map_or(0, |transfer| transfer.target.shard),
            Self::Receipt { source, .. } => source.shard,
        }
    }
}
