//! What a shard needs of a queue or a stream.

use std::ops::Range;
use std::sync::Arc;

use crate::catalog::QueueEntry;
use crate::data::{Loaded, Query, QueueKey, Seq, StoredChunk, Write};
use crate::ids::SessionId;
use crate::limits::Limits;
use crate::queue::Dormant;
use crate::rpc::{Answer, Holding, Page, QueueRequest, Span, Subscription};
use crate::status::QueueStatus;
use crate::turn::{
    Arrival, ConsumerKey, Counts, Holder, Intake, Needed, Purpose, ReadAhead, Sessions, Turn, Work,
};

pub trait Machine: Send + std::fmt::Debug {
    fn accept(&mut self, arrival: Arrival<'_>, turn: &mut Turn<'_>) -> Intake;

    /// Handles any request but an append or a delete. The answer waits for the request batch to be done.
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

    fn collect(&mut self, read_ahead: ReadAhead, turn: &mut Turn<'_>, work: &mut Work);

    fn counts(&self) -> Counts;

    /// Whether deleting it would drop messages that are neither ready nor unacked.
    fn has_waiting_messages(&self) -> bool {
        false
    }

    /// The shard adds what it counts itself.
    fn status(&mut self) -> QueueStatus;

    /// The start of `span`, or else what to read for it and to pass to `runs_of`.
    fn browse(&self, span: &Span) -> Result<Page, Query>;

    fn runs_of(&self, stored: StoredChunk, range: &Range<Seq>, page: &mut Page);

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
