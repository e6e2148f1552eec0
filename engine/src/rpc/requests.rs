//! What a client asks of a shard.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;
use lebre_codec::Properties;
use serde::{Deserialize, Serialize};

use crate::data::{Chunk, Millis, QueueKey, Seq};
use crate::ids::{ChannelId, ConsumerId, LeaderEpoch, SessionId};
use crate::rpc::Span;
use crate::rpc::delayed::DelayedRequest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestBatch {
    pub session: SessionId,
    /// The batches are numbered from 1 for each session and shard, so that a resend is recognised and a gap refused.
    pub seq: u64,
    /// The shard must have this catalog, or a later one, before it acts.
    pub catalog_index: u64,
    /// Whether the client waits to hear that this batch is done. If not, it hears in due course.
    pub awaited: bool,
    pub requests: Vec<Request>,
    /// The leader that the batch is for, if the shard is mirrored.
    pub leader_epoch: LeaderEpoch,
    /// The last batch that the client knows to be done, if the shard is mirrored.
    pub known_done: u64,
}

impl RequestBatch {
    pub fn new(
        session: SessionId,
        seq: u64,
        catalog_index: u64,
        awaited: bool,
        requests: Vec<Request>,
    ) -> Self {
        Self {
            session,
            seq,
            catalog_index,
            awaited,
            requests,
            leader_epoch: LeaderEpoch::default(),
            known_done: 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Queue(QueueKey, QueueRequest),
    /// Cancels a channel's consumers and requeues all that it holds, as one step.
    Release(ChannelId),
    /// The client's node is shutting down. Its consumers have not chosen to leave, so their
    /// end deletes no durable auto-delete queue.
    ShuttingDown,
    Window(WindowUpdate),
    /// Keeps the request batch from being done until all earlier writes are, and synced if `sync`.
    Flush {
        sync: bool,
    },
    /// Asks for the status of those queues, or of all.
    QueueStats(Option<Vec<QueueKey>>),
}

/// How much a shard may deliver. This also answers [`NeedsAllowance`](super::ShardEvent::NeedsAllowance).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowUpdate {
    /// Deliveries of this cost have gone to the socket since the last update.
    pub sent: usize,
    /// How much may be on its way to the socket.
    pub allowance: usize,
    /// The client takes nothing until a later update says otherwise.
    pub is_full: bool,
}

/// A request that [is a question](Self::is_question) gets exactly one answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueRequest {
    Append(Append),
    Settle(Settlement),
    Consume(ConsumerId, ConsumerOptions),
    Cancel(ConsumerId),
    Get {
        channel: ChannelId,
        no_ack: bool,
    },
    Inspect,
    Purge,
    Delete {
        if_unused: bool,
        if_empty: bool,
    },
    /// Sets whether a consumer needs grants, and takes back any grant that it has.
    Meter(ConsumerId, bool),
    /// Lets a metered consumer have this many deliveries.
    Grant(ConsumerId, u32),
    /// Asks for the message numbers that the queue's lanes have used.
    Extent,
    Browse(Span),
    /// Takes the first ready messages of a range within one lane, to be settled like a get's.
    Claim {
        channel: ChannelId,
        range: Range<Seq>,
        max_count: u64,
    },
    /// Drops the dead letters in the queue's outbox.
    PurgeDeadLetters,
    Delayed(DelayedRequest),
}

impl Request {
    pub(crate) fn is_question(&self) -> bool {
        match self {
            Self::Queue(_, request) => request.is_question(),
            other => matches!(other, Self::QueueStats(_)),
        }
    }
}

impl QueueRequest {
    /// Whether the client waits for an [`Answer`](super::Answer).
    pub(crate) fn is_question(&self) -> bool {
        !matches!(self, Self::Append(_) | Self::Settle(_) | Self::Meter(..) | Self::Grant(..))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settlement {
    pub channel: ChannelId,
    /// The consumer whose prefetch this frees, unless the messages were taken by a get.
    pub consumer: Option<ConsumerId>,
    pub messages: Range<Seq>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Ack,
    /// A reject or nack without requeue.
    Discard,
    /// The messages are requeued. `failed` is true for a reject, and false for a nack or a recover.
    Return {
        failed: bool,
    },
    /// Claimed messages go back as they were, and do not count as delivered.
    Restore,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Append {
    pub chunk: Chunk,
    pub flags: ChunkFlags,
    /// These cover the messages whose publisher must hear of a refusal.
    pub publishes: Vec<PublishSpan>,
    /// An operator brings the messages from another queue, where those that are refused will stay.
    pub is_moved: bool,
}

/// What a queue needs to know of a chunk's messages, so that it need not parse them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChunkFlags {
    /// All the messages of a chunk agree in this.
    pub persistent: bool,
    /// Whether any message has an `expiration`.
    pub has_expiring: bool,
}

impl ChunkFlags {
    #[inline]
    pub(crate) fn of(properties: &Properties<'_>) -> Self {
        Self {
            persistent: properties.is_persistent(),
            has_expiring: properties.expiration.is_some(),
        }
    }
}

/// Consecutive messages of a chunk that are consecutive publishes of a channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublishSpan {
    pub messages: Range<u32>,
    pub channel: ChannelId,
    pub first_publish: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumerOptions {
    pub no_ack: bool,
    pub exclusive: bool,
    /// Zero for no limit.
    pub prefetch: u16,
    /// The consumer's channel has a global prefetch, so each delivery needs a grant.
    pub metered: bool,
    pub priority: i64,
    pub stream: Option<Box<StreamOptions>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamOptions {
    pub start: StreamStart,
    /// Empty for no filter.
    pub filter: BTreeSet<Bytes>,
    pub match_unfiltered: bool,
    pub cursor: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamStart {
    #[default]
    Next,
    /// The last chunk.
    Last,
    Offset(Seq),
    Time(Millis),
    Age(Millis),
}
