//! What a shard lends a queue or a stream for one turn, and what it gets back.
//!
//! A *turn* is one round of a shard: it handles the waiting inputs, lets each affected queue
//! deliver, and submits one journal batch.
//!
//! - [`Turn`] is the context that a queue borrows, and `sessions` the shard's view of each
//!   connection.
//! - `intake` has the types with which messages are offered to a queue.
//! - `work` has what a queue asks of its shard at the end of a turn: writes, reads and a timer.
//! - `allowance` and `copy_budget` make a queue wait for memory, and `drops` counts what it drops.

mod allowance;
mod copy_budget;
mod drops;
mod intake;
mod sessions;
mod work;

use std::ops::Range;
use std::sync::Arc;

pub use self::allowance::AllowanceWait;
pub use self::copy_budget::CopyBudgetWait;
pub use self::drops::{Discards, QueueDrops};
pub use self::intake::{Arrival, Intake, KnownIds, Origin};
pub use self::sessions::{Pending, Sessions};
pub use self::work::{Purpose, ReadAhead, Work};
use crate::budget::{Budget, Share};
use crate::catalog::Catalog;
use crate::data::{Millis, Seq, Timeline};
use crate::ids::{ChannelId, ConsumerId, SessionId};
use crate::limits::Limits;
use crate::rpc::{Answer, Forward};

/// The number of one of a shard's journal batches, counted from 1.
pub type Position = u64;

/// A channel, which can hold unacked messages.
pub type Holder = (SessionId, ChannelId);
pub type ConsumerKey = (SessionId, ConsumerId);

/// How far a shard's new leader has got in learning of its consumers. A shard that is not mirrored
/// is always `Complete`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Sessions are still resuming. A message that seems ready may be held by one of them, so none
    /// may be delivered or dropped.
    Gathering,
    /// The shard serves, but a node that may have consumers has not been heard from.
    Incomplete,
    Complete,
}

pub struct Turn<'a> {
    pub phase: Phase,
    pub now: Millis,
    /// Converts between the shard's time and the wall time that applications use.
    pub timeline: &'a Timeline,
    pub is_disk_short: bool,
    /// The journal batch that is being filled.
    pub position: Position,
    /// The last journal batch that is complete.
    pub committed: Position,
    /// Every lookup of deduplication ids that is still in use has seen the journal up to here.
    pub looked_up: Position,
    pub limits: &'a Limits,
    pub catalog: &'a Catalog,
    pub sessions: &'a mut Sessions,
    pub forwards: &'a mut Vec<Forward>,
    /// The node's budget for the copies that queues make of messages.
    pub copy_budget: &'a Arc<Budget>,
    /// The shares of the copy budget that are given back when the open batch is complete.
    pub batch_shares: &'a mut Vec<Share>,
}

/// The messages that a request acts on. After a failover they may have to be read first.
#[derive(Debug)]
pub enum Needed {
    All,
    HeldBy(Holder),
    Messages(Range<Seq>),
}

#[derive(Clone, Copy, Debug)]
pub struct Counts {
    pub messages: u64,
    pub consumers: usize,
}

impl From<Counts> for Answer {
    fn from(Counts { messages, consumers }: Counts) -> Self {
        Self::Counts { messages, consumers }
    }
}
