//! The plain data that the engine asks the store to keep, and to read back.

mod batch;
mod chunk;
mod query;
pub mod records;
mod tally;
mod timeline;

pub use self::batch::{
    Batch, Delayed, DueKey, IdHash, Index, Lane, LaneState, Marks, Millis, Progress, QueueKey,
    QueueUpdate, Refusal, Seq, State, Tier, Write,
};
pub use self::chunk::{
    Chunk, ChunkBuilder, ChunkError, ChunkIndex, Format, Message, PartialMessage,
};
pub use self::query::{Loaded, Query, Read, StoredChunk};
pub use self::tally::Tally;
pub use self::timeline::{ClockRecord, Timeline, Uptime};
