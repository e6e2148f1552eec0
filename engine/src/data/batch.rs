//! What the engine asks the store to write.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::data::records::CatalogWrite;
use crate::data::{Chunk, ClockRecord};

/// A message's place in its queue. The top bits are its [`Lane`]; within a lane numbers rise, with
/// gaps where transient messages were.
pub type Seq = u64;

/// Milliseconds. What is stored with a message is in its [shard's time](super::Timeline).
pub type Millis = u64;

/// One of a queue's up to 1,024 sequences of messages, such as that of one priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane(pub u16);

impl Lane {
    const SHIFT: u32 = 54;

    pub fn of(seq: Seq) -> Self {
        Self((seq >> Self::SHIFT) as u16)
    }

    pub fn start(self) -> Seq {
        Seq::from(self.0) << Self::SHIFT
    }
}

/// Names a queue. Ids are never reused, so nothing of a deleted queue can reach a later one of the same name.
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

impl Tier {
    pub const BOTH: [Self; 2] = [Self::Durable, Self::Scratch];

    pub fn of(durable: bool) -> Self {
        if durable { Self::Durable } else { Self::Scratch }
    }
}

/// All that a lane needs in order to open without reading its backlog.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneState {
    /// No chunk starts before this.
    pub head: Seq,
    /// The number that the next message gets.
    pub tail: Seq,
    /// A durable message outside this has not been delivered, unless its marks say so.
    #[serde(rename = "horizon")]
    pub delivery_watermark: Range<Seq>,
    /// The durable messages that are not settled, and the size of their bodies.
    pub count: u64,
    pub body_bytes: u64,
    /// Whether any of those messages may have an expiry of its own.
    pub has_expiring: bool,
}

/// A small fact about a queue, which start-up reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Lane(LaneState),
    /// The queue may have delayed messages, and they have not been counted.
    Schedule {
        next_serial: u64,
    },
    /// What the queue has had from the outbox of `source`: every message for it that is numbered
    /// below `floor`, and from there on those in `since`.
    Source {
        source: QueueKey,
        floor: Seq,
        since: Vec<Range<Seq>>,
    },
    /// The first offset of a stream that a named reader has not acked.
    Cursor {
        name: Bytes,
        offset: Seq,
    },
    /// The queue's message TTL, once a policy has affected it, and the earlier TTLs that waiting
    /// messages may have, each with the time when it ended.
    Ttls {
        current: Option<Millis>,
        earlier: Vec<(Millis, Option<Millis>)>,
    },
    /// A mirrored queue takes nothing more, and is about to leave the catalog.
    Closed,
    /// The catalog and the time that a mirrored shard last wrote under.
    #[serde(rename = "Footing")]
    EpochFloor {
        catalog_index: u64,
        time: Millis,
    },
    Session(u64, Progress),
    /// Replaces `Schedule` once the durable delayed messages and their bodies have been counted.
    CountedSchedule {
        next_serial: u64,
        count: u64,
        body_bytes: u64,
    },
    /// How many messages the queue has dropped, for each of the broker's reasons.
    Drops(Vec<u64>),
    Clock(Box<ClockRecord>),
}

/// What a mirrored shard has done for a connection, which may send it again after a failover.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The last request batch that must not take effect twice.
    pub acted: u64,
    /// The refusals that the connection may not have heard of.
    pub refusals: Vec<Refusal>,
    /// The last request batch that purged or deleted a queue, and how many messages that took.
    pub removed: Option<(u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    #[serde(rename = "handoff")]
    pub request_batch: u64,
    pub channel: u16,
    pub generation: u32,
    pub publishes: Range<u64>,
}

/// What has happened to the messages of a chunk, by their positions in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    pub settled: Vec<Range<u32>>,
    /// How often each message was delivered and came back.
    pub returned: Vec<(Range<u32>, u32)>,
}

/// Orders delayed messages by when they are due, and then as they came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DueKey {
    pub due: Millis,
    pub serial: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delayed {
    pub tier: Tier,
    pub key: DueKey,
    pub enqueued_at: Millis,
    pub returns: u32,
    pub chunk: Chunk,
}

impl Delayed {
    pub fn deletion(&self) -> Write {
        let Self { tier, key, .. } = *self;
        match self.piece_count() {
            1 => Write::DeleteDelayed { tier, key },
            count => Write::DeleteDelayedPieces { tier, key, count },
        }
    }

    pub fn piece_count(&self) -> usize {
        let size = self.chunk.size();
        if size > Chunk::MAX_WHOLE_BYTES { Chunk::piece_count(size) } else { 1 }
    }
}

/// The hash of a deduplication id.
pub type IdHash = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Index {
    Delayed,
    Ids,
}

/// A chunk is named by the number of its first message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Write {
    PutChunk {
        tier: Tier,
        first: Seq,
        enqueued_at: Millis,
        chunk: Chunk,
    },
    DeleteChunk {
        tier: Tier,
        first: Seq,
    },
    PutMarks {
        tier: Tier,
        first: Seq,
        marks: Marks,
    },
    DeleteMarks {
        tier: Tier,
        first: Seq,
    },
    /// Deletes every chunk that starts in the range, with its marks.
    DeleteRange {
        tier: Tier,
        range: Range<Seq>,
    },
    PutDelayed(Delayed),
    DeleteDelayed {
        tier: Tier,
        key: DueKey,
    },
    /// Some time after `until`, the store drops the id by itself.
    PutId {
        tier: Tier,
        id: IdHash,
        until: Millis,
    },
    DeleteId {
        tier: Tier,
        id: IdHash,
    },
    /// Empties one of the queue's indexes, in both tiers.
    Clear(Index),
    PutState(State),
    DeleteState(State),
    /// Stores nothing. The shard has reached this time, so ids that ended before it can go.
    Time(Millis),
    /// Deletes a delayed chunk that is stored in pieces. [`Delayed::deletion`] chooses it.
    DeleteDelayedPieces {
        tier: Tier,
        key: DueKey,
        count: usize,
    },
}

impl Write {
    /// About what the write takes in memory.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::PutChunk { chunk, .. } | Self::PutDelayed(Delayed { chunk, .. }) => {
                    chunk.size()
                }
                _ => 0,
            }
    }

    /// Whether the write concerns anything that outlasts a restart.
    pub fn is_durable(&self) -> bool {
        match *self {
            Self::PutChunk { tier, .. }
            | Self::DeleteChunk { tier, .. }
            | Self::PutMarks { tier, .. }
            | Self::DeleteMarks { tier, .. }
            | Self::DeleteRange { tier, .. }
            | Self::PutDelayed(Delayed { tier, .. })
            | Self::DeleteDelayed { tier, .. }
            | Self::DeleteDelayedPieces { tier, .. }
            | Self::PutId { tier, .. }
            | Self::DeleteId { tier, .. } => tier == Tier::Durable,
            Self::Clear(_) | Self::PutState(_) | Self::DeleteState(_) => true,
            Self::Time(_) => false,
        }
    }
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
    /// If set, the batch is complete only once it, and so every earlier one, has been fsynced.
    pub sync: bool,
    /// Nobody waits for the batch, so a journal may hold it back a moment to go with the next.
    pub is_lazy: bool,
}

impl Batch {
    /// About what a catalog record takes in memory.
    const RECORD_BYTES: usize = 256;

    /// About what the batch takes in memory, if no two writes share a chunk.
    pub fn size(&self) -> usize {
        self.catalog.len() * Self::RECORD_BYTES + self.writes().map(Write::size).sum::<usize>()
    }

    /// Whether any write concerns something that outlasts a restart.
    pub fn is_durable(&self) -> bool {
        !self.catalog.is_empty() || self.writes().any(Write::is_durable)
    }

    fn writes(&self) -> impl Iterator<Item = &Write> {
        self.queues.iter().flat_map(|update| &update.writes)
    }
}
