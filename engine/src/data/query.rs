//! What the engine asks the store to read.

use std::ops::Range;

use crate::data::{Chunk, Delayed, DueKey, IdHash, Marks, Millis, QueueKey, Seq, Tier};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub queue: QueueKey,
    pub query: Query,
}

/// A query with `max_bytes` ends with the item that reaches that size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Query {
    /// The chunks that start in `range`, from either end of it.
    Chunks {
        range: Range<Seq>,
        backwards: bool,
        max_bytes: usize,
    },
    /// The first durable chunk in `range` that was enqueued at `time` or later.
    Seek {
        range: Range<Seq>,
        time: Millis,
    },
    /// The delayed messages from `from` on that are due by `until`.
    Due {
        from: DueKey,
        until: Millis,
        max_bytes: usize,
    },
    Ids(Vec<IdHash>),
}

/// The answer to the query of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loaded {
    /// `chunks` is all that starts in `covered`, in the order in which it was read.
    Chunks { covered: Range<Seq>, chunks: Vec<StoredChunk> },
    /// Where the chunk starts, or the end of the range.
    Seek(Seq),
    /// `next` is the first message that was not returned.
    Due { messages: Vec<Delayed>, next: Option<DueKey> },
    /// The ids that are stored, and until when.
    Ids(Vec<(IdHash, Millis)>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredChunk {
    pub tier: Tier,
    pub first: Seq,
    pub enqueued_at: Millis,
    pub chunk: Chunk,
    pub marks: Option<Marks>,
    /// The chunk is stored once for several queues, so a copy of it takes more disk than it frees.
    pub is_shared: bool,
}

impl StoredChunk {
    pub fn range(&self) -> Range<Seq> {
        self.first..self.first + Seq::from(self.chunk.count())
    }
}
