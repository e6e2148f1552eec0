//! What a shard tells a client.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::StreamStart;
use crate::data::{Chunk, QueueKey, Seq, Timeline};
use crate::error::{Error, Resource};
use crate::ids::{ChannelId, ConsumerId, LeaderEpoch};
use crate::rpc::Page;
use crate::rpc::delayed::DelayedPage;
use crate::status::{DropReason, QueueStatus};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventBatch {
    pub shard: u16,
    pub leader_epoch: LeaderEpoch,
    /// Request batches up to this one are done: every write that they depend on is complete.
    pub done: u64,
    /// Publishing credit that comes back.
    pub credit: usize,
    pub events: Vec<ShardEvent>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ShardEvent {
    Consumer(ConsumerId, ConsumerEvent),
    /// A client asks one question at a time, so an answer needs no id.
    Answer(Answer),
    /// A queue had no room for these publishes. This event comes before their request batch is done.
    Refused(ChannelId, Range<u64>),
    /// A message of this size waits, because it does not fit the client's allowance.
    NeedsAllowance(usize),
    /// A queue did not keep some publishes that are to be confirmed. This event comes before their
    /// request batch is done, and unlike `Refused` it may be lost in a failover.
    Declined(QueueKey, DropReason),
}

impl ShardEvent {
    /// What the event takes from the delivery window.
    #[inline]
    pub(crate) fn delivery_cost(&self) -> usize {
        match self {
            Self::Consumer(_, ConsumerEvent::Deliver(run))
            | Self::Answer(Answer::Got { run, .. }) => run.cost(),
            _ => 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConsumerEvent {
    Deliver(Run),
    /// The consumer's queue was deleted.
    Cancelled,
    /// The consumer needs a grant, because it is metered and has messages waiting.
    Wants,
    /// Part of a grant comes back, so that a quiet queue never keeps its channel's prefetch.
    Unused(u32),
    /// Whether this is now the single active consumer. The client keeps that for the shard's next leader.
    Active(bool),
}

/// Consecutive messages of one queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub first: Seq,
    pub messages: Chunk,
    pub redelivered: bool,
    pub header: Option<DeliveryHeader>,
}

/// A header that each message of a run is delivered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeliveryHeader {
    DeliveryCount(u32),
    StreamOffset,
}

impl Run {
    /// About what frames add to each message.
    pub(crate) const MESSAGE_OVERHEAD_BYTES: usize = 64;

    pub(crate) fn range(&self) -> Range<Seq> {
        self.first..self.first + Seq::from(self.messages.count())
    }

    /// What the run takes from the delivery window.
    pub(crate) fn cost(&self) -> usize {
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
    QueueStats(Vec<(QueueKey, QueueStatus)>),
    /// The message numbers of each lane, in order of service and then those of the outbox. The timeline
    /// turns the times in the queue's pages into wall times.
    Extent(Vec<Range<Seq>>, Box<Timeline>),
    Page(Page),
    Delayed(DelayedPage),
}

impl Answer {
    /// How many messages a purge or a delete took, if the queue was there.
    pub fn count_removed(&self, queue: Resource<'_>) -> Result<Option<u64>, Error> {
        match *self {
            Self::Counts { messages, .. } => Ok(Some(messages)),
            Self::InUse => Err(Error::precondition(format_args!("{queue} in use"))),
            Self::NotEmpty => Err(Error::precondition(format_args!("{queue} not empty"))),
            _ => Ok(None),
        }
    }
}
