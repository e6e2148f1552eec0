//! What connections and shards say to each other. They share nothing else.
//!
//! A connection sends each shard one [`Handoff`] for all that a socket read brought, and a shard
//! sends each connection one [`Report`] a turn. Both serialise, so a shard can be on another node.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;
use lebre_store::{Chunk, Millis, QueueKey, Seq, Timeline};
use serde::{Deserialize, Serialize};

use crate::delayed::{DelayedPage, DelayedRequest};
use crate::drops::DropReason;
use crate::excerpt::{Page, Span};
use crate::fault::{Fault, Resource};
use crate::machine::Counts;
use crate::status::QueueStatus;

/// Part of the stored format: a queue's key names its shard.
pub const SHARDS: u16 = 16;

/// One opening of a mirrored shard by one leader. A later one has a higher number. Other shards
/// have only the default one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tenure(pub u64);

/// One client connection. Never reused while a single node runs, or in a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SessionId(pub u64);

/// One opening of a channel number. What is still on its way to a closed channel must not reach
/// the next channel with that number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ChannelId {
    pub number: u16,
    pub generation: u32,
}

/// Unique within its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConsumerId {
    pub channel: ChannelId,
    pub serial: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handoff {
    pub session: SessionId,
    /// Counts from 1 for each session and shard, so that a resend is recognised and a gap refused.
    pub seq: u64,
    /// The shard must have this catalog, or a later one, before it acts.
    pub catalog_index: u64,
    /// Whether the connection waits to hear that this is done. If not, it hears in due course.
    pub awaited: bool,
    pub requests: Vec<Request>,
    /// A [`Tether`](crate::tether::Tether) sets these: whom it is for, and the last hand-off that
    /// the session knows to be done.
    pub tenure: Tenure,
    pub known_done: u64,
}

impl Handoff {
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
            tenure: Tenure::default(),
            known_done: 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Queue(QueueKey, QueueRequest),
    /// Cancels a channel's consumers and requeues all that it holds, as one step.
    Release(ChannelId),
    /// The connection's node is shutting down. Its consumers have not chosen to leave, so their
    /// going deletes no durable auto-delete queue.
    ShuttingDown,
    Window(WindowUpdate),
    /// Keeps the hand-off from being done until all earlier writes are, and synced if `sync`.
    Flush {
        sync: bool,
    },
    /// Asks how those queues stand, or all.
    Survey(Option<Vec<QueueKey>>),
}

/// How much a shard may deliver. It also answers [`Notice::NeedsAllowance`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowUpdate {
    /// Deliveries of this cost have gone to the socket since the last update.
    pub sent: usize,
    /// How much may be on its way to the socket.
    pub allowance: usize,
    /// The connection takes nothing until a later update says otherwise.
    pub is_full: bool,
}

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
    /// Sets whether a consumer needs grants, and takes back any that it has.
    Meter(ConsumerId, bool),
    /// Lets a metered consumer have this many deliveries.
    Grant(ConsumerId, u32),
    /// Asks for the numbers that its lanes have used.
    Extent,
    Browse(Span),
    /// Takes the first ready messages of a range within one lane, to be settled like a get's.
    Claim {
        channel: ChannelId,
        range: Range<Seq>,
        max_count: u64,
    },
    /// Drops the dead letters in its outbox.
    PurgeDeadLetters,
    Delayed(DelayedRequest),
}

impl Request {
    pub fn is_question(&self) -> bool {
        match self {
            Self::Queue(_, request) => request.is_question(),
            other => matches!(other, Self::Survey(_)),
        }
    }
}

impl QueueRequest {
    /// Whether the connection waits for an [`Answer`].
    pub fn is_question(&self) -> bool {
        !matches!(self, Self::Append(_) | Self::Settle(_) | Self::Meter(..) | Self::Grant(..))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settlement {
    pub channel: ChannelId,
    /// Whose prefetch this frees. A get has none.
    pub consumer: Option<ConsumerId>,
    pub messages: Range<Seq>,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Ack,
    /// A reject or nack without requeue.
    Discard,
    /// `failed` for a reject, as against a nack or a recover.
    Return {
        failed: bool,
    },
    /// What was claimed goes back as it was.
    Restore,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Append {
    pub chunk: Chunk,
    pub traits: Traits,
    /// For the messages whose publisher must hear of a refusal.
    pub receipts: Vec<Receipt>,
    /// An operator brings them from another queue, where those that are refused will stay.
    pub is_moved: bool,
}

/// What a queue needs to know of messages in order not to look at them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traits {
    /// The same for all.
    pub persistent: bool,
    /// Whether any has an `expiration`.
    pub has_expiring: bool,
}

/// Consecutive messages of a chunk that are consecutive publishes of a channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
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
    /// Its channel has a global prefetch, so each delivery needs a grant.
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub shard: u16,
    pub tenure: Tenure,
    /// Hand-offs up to this one are done: every write that they depend on is complete.
    pub done: u64,
    /// Publishing credit that comes back.
    pub credit: usize,
    pub notices: Vec<Notice>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    Consumer(ConsumerId, News),
    /// A connection asks one question at a time, so an answer needs no id.
    Answer(Answer),
    /// A queue had no room for these publishes. It comes before their hand-off is done.
    Refused(ChannelId, Range<u64>),
    /// A message of this size waits, because it does not fit the connection's allowance.
    NeedsAllowance(usize),
    /// A queue did not keep some publishes that are to be confirmed. It comes before their hand-off
    /// is done, and unlike `Refused` it may be lost in a failover.
    Declined(QueueKey, DropReason),
}

impl Notice {
    /// What it takes from the delivery window.
    #[inline]
    pub fn delivery_cost(&self) -> usize {
        match self {
            Self::Consumer(_, News::Deliver(run)) | Self::Answer(Answer::Got { run, .. }) => {
                run.cost()
            }
            _ => 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum News {
    Deliver(Run),
    /// Its queue was deleted.
    Cancelled,
    /// It is metered, and has messages waiting and no grant.
    Wants,
    /// Part of a grant comes back, so that a quiet queue never sits on its channel's credit.
    Unused(u32),
    /// Whether it is now the single active consumer, for the shard's next leader to know.
    Active(bool),
}

/// Consecutive messages of one queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub first: Seq,
    pub messages: Chunk,
    pub redelivered: bool,
    pub stamp: Option<Stamp>,
}

/// A header that each message of a run is delivered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stamp {
    DeliveryCount(u32),
    StreamOffset,
}

impl Run {
    /// About what frames add to each message.
    pub const MESSAGE_OVERHEAD_BYTES: usize = 64;

    pub fn range(&self) -> Range<Seq> {
        self.first..self.first + Seq::from(self.messages.count())
    }

    /// What it takes from the delivery window.
    pub fn cost(&self) -> usize {
        self.messages.size() + self.messages.count() as usize * Self::MESSAGE_OVERHEAD_BYTES
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// A stream's consumer has started, and would miss nothing if it started again here.
    Reading(StreamStart),
    Counts {
        messages: u64,
        consumers: usize,
    },
    Got {
        run: Run,
        remaining: u64,
    },
    Empty,
    /// The queue no longer exists.
    Gone,
    InUse,
    NotEmpty,
    TooManyUnacked,
    TooManyCursors(usize),
    Survey(Vec<(QueueKey, QueueStatus)>),
    /// In order of service, and then the outbox.
    /// The numbers of each lane, and what turns the times in the queue's pages into wall times.
    Extent(Vec<Range<Seq>>, Box<Timeline>),
    Page(Page),
    Delayed(DelayedPage),
}

impl Answer {
    /// How many messages a purge or a delete took, if the queue was there.
    pub(crate) fn count_removed(&self, queue: Resource<'_>) -> Result<Option<u64>, Fault> {
        match *self {
            Self::Counts { messages, .. } => Ok(Some(messages)),
            Self::InUse => Err(Fault::precondition(format_args!("{queue} in use"))),
            Self::NotEmpty => Err(Fault::precondition(format_args!("{queue} not empty"))),
            _ => Ok(None),
        }
    }
}

impl From<Counts> for Answer {
    fn from(Counts { messages, consumers }: Counts) -> Self {
        Self::Counts { messages, consumers }
    }
}

/// From one queue to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Parcel {
    /// From one outbox to queues of one shard, which then store a shared chunk once.
    Transfers(Vec<Transfer>),
    /// `target` has committed all that it was sent from below `next` in the outbox of `source`.
    Receipt {
        source: QueueKey,
        target: QueueKey,
        next: Seq,
        /// The transfer's. After a failover the same numbers may have been routed another way.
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
    /// Whether they outlive a restart in the outbox.
    pub durable: bool,
    /// What the target refuses will be sent again.
    pub insists: bool,
    pub chunks: Vec<Chunk>,
    /// Each message's number in the outbox.
    pub seqs: Vec<Seq>,
}

impl Transfer {
    /// As if its target had taken all of it.
    pub fn receipt(&self) -> Parcel {
        let Self { source, target, catalog_index, .. } = *self;
        Parcel::Receipt {
            source,
            target,
            next: self.seqs.last().map_or(0, |last| last + 1),
            catalog_index,
        }
    }
}

impl Parcel {
    /// The shard that it is for.
    pub fn shard(&self) -> u16 {
        match self {
            Self::Transfers(all) => all.first().map_or(0, |transfer| transfer.target.shard),
            Self::Receipt { source, .. } => source.shard,
        }
    }
}

/// About what tracking a chunk takes, beyond its bytes.
pub const CHUNK_OVERHEAD_BYTES: usize = 256;

/// What a chunk takes of a publisher's credit, and of a shard's memory.
pub fn chunk_cost(chunk: &Chunk) -> usize {
    chunk.size() + CHUNK_OVERHEAD_BYTES
}
