//! What a shard needs of a queue or a stream, and what it lends them for a turn.

use std::ops::Range;
use std::sync::Arc;

use lebre_store::{
    Chunk, Lane, Loaded, Millis, Query, QueueKey, Seq, StoredChunk, Timeline, Write,
};

use crate::attachment::{Holding, Subscription};
use crate::budget::{Budget, Share};
use crate::catalog::{Catalog, QueueEntry};
use crate::dedup::KnownIds;
use crate::drops::Discards;
use crate::excerpt::{Page, Span};
use crate::handoff::{Answer, ChannelId, ConsumerId, Parcel, QueueRequest, SessionId, Traits};
use crate::limits::Limits;
use crate::queue::Dormant;
use crate::shard::Sessions;
use crate::status::QueueStatus;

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
    pub parcels: &'a mut Vec<Parcel>,
    /// The node's budget for the copies that queues make of messages.
    pub copy_budget: &'a Arc<Budget>,
    /// The shares of it that are given back when the open batch is complete.
    pub batch_shares: &'a mut Vec<Share>,
}

/// Messages that are offered to a queue.
pub struct Arrival<'a> {
    pub chunk: Chunk,
    /// Absent if the messages differ in them.
    pub traits: Option<Traits>,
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
    InsistentOutbox,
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
pub struct Appetite {
    pub max_bytes: usize,
    /// How much to have in memory before anyone needs it.
    pub ahead_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Counts {
    pub messages: u64,
    pub consumers: usize,
}

pub trait Machine: Send + std::fmt::Debug {
    fn accept(&mut self, arrival: Arrival<'_>, turn: &mut Turn<'_>) -> Intake;

    /// Handles any request but an append or a delete. The answer waits for the hand-off to be done.
    fn request(
        &mut self,
        session: SessionId,
        request: QueueRequest,
        turn: &mut Turn<'_>,
    ) -> Option<Answer>;

    /// Forgets a channel, and takes back what it held.
    fn release(&mut self, holder: Holder, turn: &mut Turn<'_>);

    /// Takes back a consumer from the shard's previous leader. Returns false if it cannot.
    fn attach(
        &mut self,
        session: SessionId,
        subscription: Subscription,
        turn: &mut Turn<'_>,
    ) -> bool;

    /// Has messages held again, in `dispatch` if that takes reads. Their consumer has attached.
    fn reclaim(&mut self, session: SessionId, holding: Holding, turn: &mut Turn<'_>);

    fn is_reclaiming(&self) -> bool {
        false
    }

    /// Whether some of these are held, and have not been read since the failover. They are then
    /// read ahead of the others.
    fn must_read(&mut self, _needed: &Needed) -> bool {
        false
    }

    /// The consumer's connection has room again.
    fn resume(&mut self, consumer: ConsumerKey);

    fn loaded(&mut self, purpose: Purpose, loaded: Loaded, turn: &mut Turn<'_>);

    /// `target` has had what was forwarded to it from below `next`.
    fn forwarded(&mut self, _target: QueueKey, _next: Seq, _catalog_index: u64) {}

    /// Does all that can be done now.
    fn dispatch(&mut self, turn: &mut Turn<'_>);

    fn collect(&mut self, appetite: Appetite, turn: &mut Turn<'_>, work: &mut Work);

    fn counts(&self) -> Counts;

    /// Whether deleting it would drop messages that are neither ready nor unacked.
    fn has_waiting_messages(&self) -> bool {
        false
    }

    /// The shard adds what it counts itself.
    fn status(&mut self) -> QueueStatus;

    /// The start of `span`, or else what to read for it and to pass to `excerpts_of`.
    fn browse(&self, span: &Span) -> Result<Page, Query>;

    fn excerpts_of(&self, stored: StoredChunk, range: &Range<Seq>, page: &mut Page);

    /// Takes new settings. Its kind and its priorities never change.
    fn reconfigure(&mut self, entry: Arc<QueueEntry>, turn: &Turn<'_>);

    /// Whether publishers should not get their credit back yet. If so, the queue will be woken.
    fn holds_back_publishers(&self) -> bool {
        false
    }

    /// Whether new messages go to the disk behind many that wait there.
    fn is_spilling(&self, _limits: &Limits) -> bool {
        false
    }

    /// All that is needed to revive it, if it has no message and no client.
    fn dormant(&self) -> Option<Dormant> {
        None
    }

    /// Whether it has messages that are on their way to other queues.
    fn is_forwarding(&self) -> bool {
        false
    }

    /// Starts its deletion. From then on it only finishes forwarding.
    fn close(&mut self);

    fn is_closed(&self) -> bool;

    /// The bytes that bodies take in memory.
    fn memory(&self) -> usize;

    /// Frees all of `memory`.
    fn evict(&mut self);

    /// Tells those who were using it, and adds the writes that remove it from disk.
    fn remove(self: Box<Self>, sessions: &mut Sessions, writes: &mut Vec<Write>);
}
