//! Offering messages to a queue or a stream.

use std::ops::Range;

use foldhash::HashMap;

use super::Position;
use crate::data::{Chunk, IdHash, Millis};
use crate::rpc::ChunkFlags;

/// Messages that are offered to a queue.
pub struct Arrival<'a> {
    pub chunk: Chunk,
    /// `None` if the flags are not the same for all the messages.
    pub flags: Option<ChunkFlags>,
    /// The messages are durable where they come from, and so must be durable here whatever their
    /// delivery mode. Otherwise a restart would lose them, or bring them again with no
    /// `redelivered` flag.
    pub is_durable: bool,
    pub origin: Origin,
    pub known_ids: Option<&'a KnownIds>,
}

/// Where messages come from, which decides what happens to those that the queue refuses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Publisher,
    /// Another queue, which drops a refused message without telling any client.
    Outbox,
    /// Another queue, which offers refused messages again and in order. So no message after a
    /// refused one may be accepted.
    AtLeastOnceOutbox,
    /// An operator's move. A refused message stays in its old queue, and no other message may be
    /// dropped to make room.
    Move,
}

/// What a queue did with an [`Arrival`].
#[derive(Debug, Default)]
pub struct Intake {
    /// The refused messages, by their index in the chunk.
    pub refused: Vec<Range<u32>>,
    pub has_duplicates: bool,
    /// Whether the outcome holds only once the open batch is complete.
    pub needs_batch: bool,
}

/// The result of looking up deduplication ids on disk.
#[derive(Debug, Default)]
pub struct KnownIds {
    /// The lookup has seen the journal up to here.
    pub since: Position,
    pub until: HashMap<IdHash, Millis>,
}
