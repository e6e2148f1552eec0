//! What can be written.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::catalog::CatalogWrite;
use crate::chunk::Chunk;

/// A message's place in its queue. Numbers rise, with gaps where transient messages were.
pub type Seq = u64;

/// Names a queue. Ids are never reused, so nothing of a deleted queue can reach its namesake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueKey {
    pub shard: u16,
    pub id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tier {
    /// Logged, and there after a restart.
    Durable,
    /// For transient messages that memory has no room for. Not logged, and emptied at start-up.
    Scratch,
}

/// All that a queue needs in order to open without reading its backlog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueState {
    /// No chunk starts before this.
    pub head: Seq,
    /// The number that the next message gets.
    pub tail: Seq,
    /// No durable message at or after this has been delivered.
    pub horizon: Seq,
    /// How many durable messages are not settled.
    pub count: u64,
}

/// A chunk is named by the number of its first message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Write {
    PutChunk {
        tier: Tier,
        first: Seq,
        chunk: Chunk,
    },
    DeleteChunk {
        tier: Tier,
        first: Seq,
    },
    /// Which messages of a durable chunk are settled, by their position in it.
    PutSettled {
        first: Seq,
        settled: Vec<Range<u32>>,
    },
    DeleteSettled {
        first: Seq,
    },
    /// Deletes every chunk that starts in the range, and what is recorded about it.
    DeleteRange {
        tier: Tier,
        range: Range<Seq>,
    },
    PutState(QueueState),
    DeleteState,
}

/// Writes to one queue. A crash keeps all of them or none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueUpdate {
    pub queue: QueueKey,
    pub writes: Vec<Write>,
}

/// Applied in order, after every earlier batch. A crash keeps all of `catalog` or none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub catalog: Vec<CatalogWrite>,
    pub queues: Vec<QueueUpdate>,
    /// Whether it is complete only once it, and so all before it, has been fsynced.
    pub sync: bool,
}
