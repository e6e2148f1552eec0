//! What a shard lends a queue or a stream for one turn, and what it takes back.

mod allowance;
mod drops;
mod reservation;
mod sessions;

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

pub use self::allowance::AllowanceWait;
pub use self::drops::{Discards, QueueDrops};
pub use self::reservation::Reservation;
pub use self::sessions::{Pending, Sessions};
use crate::budget::{Budget, Share};
use crate::catalog::Catalog;
use crate::data::{Chunk, IdHash, Lane, Millis, Query, Seq, Timeline, Write};
use crate::ids::{ChannelId, ConsumerId, SessionId};
use crate::limits::Limits;
use crate::rpc::{Answer, ChunkFlags, Forward};

/// Counts a shard's journal batches from 1.
pub type Position = u64;

pub type Holder = (SessionId, ChannelId);
pub type ConsumerKey = (SessionId, ConsumerId);

/// How much a shard's new leader knows of its consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Messages that seem ready may be held, so none may move.
    Gathering,
    /// A node that may have consumers has not been heard from.
    Incomplete,
    Complete,
}

pub struct Turn<'a> {
    pub phase: Phase,
    pub now: Millis,
    /// For the times that clients give and are told.
    pub timeline: &'a Timeline,
    pub is_disk_short: bool,
    /// The batch that is being filled.
    pub position: Position,
    pub committed: Position,
    /// Every lookup of ids that is still in use has seen the journal up to here.
    pub looked_up: Position,
    pub limits: &'a Limits,
    pub catalog: &'a Catalog,
    pub sessions: &'a mut Sessions,
    pub forwards: &'a mut Vec<Forward>,
    /// The node's budget for the copies that queues make of messages.
    pub copy_budget: &'a Arc<Budget>,
    /// The shares of it that are given back when the open batch is complete.
    pub batch_shares: &'a mut Vec<Share>,
}

/// Messages that are offered to a queue.
pub struct Arrival<'a> {
    pub chunk: Chunk,
    /// Absent if the messages differ in them.
    pub flags: Option<ChunkFlags>,
    /// They outlive a restart where they come from, and so must here, whatever their delivery mode.
    /// Otherwise a restart would lose them, or bring them again with no flag.
    pub is_durable: bool,
    pub origin: Origin,
    pub known_ids: Option<&'a KnownIds>,
}

/// Where messages come from decides what a refusal means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Publisher,
    /// Another queue, so nobody would hear of a refusal.
    Outbox,
    /// Another queue that will offer what is refused again, in order, so nothing after that may be
    /// taken.
    AtLeastOnceOutbox,
    /// What is refused stays in its old queue. Nothing may be dropped instead.
    Move,
}

#[derive(Debug, Default)]
pub struct Intake {
    /// By position in the chunk.
    pub refused: Vec<Range<u32>>,
    pub has_duplicates: bool,
    /// Whether the outcome holds only once the open batch is complete.
    pub needs_batch: bool,
}

/// The messages that a request acts on. After a failover they may have to be read first.
#[derive(Debug)]
pub enum Needed {
    All,
    HeldBy(Holder),
    Messages(Range<Seq>),
}

/// Whose read it is.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Lane(Lane),
    Schedule,
    Reader(ConsumerKey),
    Retention,
    Browse { session: SessionId, start: Seq, end: Seq },
}

/// What a queue needs done at the end of a turn.
#[derive(Debug, Default)]
pub struct Work {
    pub writes: Vec<Write>,
    pub sync: bool,
    /// Each is read after all of the queue's writes so far.
    pub reads: Vec<(Purpose, Query)>,
    pub wake_at: Option<Millis>,
    pub(crate) discards: Discards,
}

impl Work {
    pub fn wake_by(&mut self, time: Millis) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }
}

/// How much to read at once.
#[derive(Clone, Copy, Debug)]
pub struct ReadAhead {
    pub max_bytes: usize,
    /// How much to have in memory before anyone needs it.
    pub ahead_bytes: usize,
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

/// The result of a lookup.
#[derive(Debug, Default)]
pub struct KnownIds {
    /// It has seen the journal up to here.
    pub since: Position,
    pub until: HashMap<IdHash, Millis>,
}
