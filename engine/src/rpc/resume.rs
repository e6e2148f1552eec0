//! What a session tells a shard's new leader, which knows only what was journalled.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::data::{QueueKey, Seq};
use crate::ids::{ChannelId, ConsumerId, LeaderEpoch, SessionId};
use crate::rpc::{ConsumerOptions, QueueRequest};

/// The session sends the request batches after `done` again, behind this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resume {
    pub session: SessionId,
    pub leader_epoch: LeaderEpoch,
    pub catalog_index: u64,
    pub done: u64,
    pub subscriptions: Vec<Subscription>,
    pub holdings: Vec<Holding>,
    /// A question whose request batch was done, and whose answer never came.
    pub question: Option<(QueueKey, QueueRequest)>,
}

/// A consumer that had started. A stream's options say where it continues.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    pub id: ConsumerId,
    pub queue: QueueKey,
    pub options: ConsumerOptions,
    /// The consumer was the single active consumer.
    pub is_active: bool,
    pub has_unacked: bool,
    /// One of the resent batches cancels the consumer. Another consumer may already have taken its place.
    pub is_leaving: bool,
    /// The first message that the consumer has requeued.
    pub first_returned: Option<Seq>,
}

/// Messages that were delivered, and whose settlement may not have been journalled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub queue: QueueKey,
    pub channel: ChannelId,
    pub consumer: Option<ConsumerId>,
    pub messages: Range<Seq>,
    /// The request batch that settles or releases them, if one has been sent.
    pub until: Option<u64>,
}
