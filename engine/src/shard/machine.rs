//! A queue or a stream, as its shard drives it.

use std::ops::Range;
use std::sync::Arc;

use crate::catalog::QueueEntry;
use crate::data::records::QueueKind;
use crate::data::{Loaded, Millis, Query, QueueKey, Seq, State, StoredChunk, Write};
use crate::ids::SessionId;
use crate::limits::Limits;
use crate::queue::{IdleState, Queue};
use crate::rpc::{Answer, Holding, Page, QueueRequest, Span, Subscription};
use crate::status::QueueStatus;
use crate::stream::Stream;
use crate::turn::{
    Arrival, ConsumerKey, Counts, Holder, Intake, Needed, Purpose, ReadAhead, Sessions, Turn, Work,
};

#[derive(Debug)]
pub enum Machine {
    Queue(Box<Queue>),
    Stream(Box<Stream>),
}

impl Machine {
    pub fn open(entry: Arc<QueueEntry>, states: Vec<State>, now: Millis) -> Self {
        match entry.record.kind {
            QueueKind::Stream => Self::Stream(Stream::open(entry, states).into()),
            _ => Self::Queue(Queue::open(entry, states, now).into()),
        }
    }

    pub fn accept(&mut self, arrival: Arrival<'_>, turn: &mut Turn<'_>) -> Intake {
        debug_assert!(!self.is_closed(), "a closed queue takes no message");
        match self {
            Self::Queue(queue) => queue.accept(arrival, turn),
            Self::Stream(stream) => stream.accept(arrival, turn),
        }
    }

    /// Handles any request but an append, a delete or a browse. An answer that is returned is sent
    /// when the request batch is done.
    pub fn request(
        &mut self,
        session: SessionId,
        request: QueueRequest,
        turn: &mut Turn<'_>,
    ) -> Option<Answer> {
        match self {
            Self::Queue(queue) => queue.request(session, request, turn),
            Self::Stream(stream) => stream.request(session, request, turn),
        }
    }

    /// Forgets a channel, and takes back the messages that it held.
    pub fn release(&mut self, holder: Holder, turn: &mut Turn<'_>) {
        match self {
            Self::Queue(queue) => queue.release(holder, turn),
            Self::Stream(stream) => stream.release(holder, turn),
        }
    }

    /// Takes over a consumer from the shard's previous leader. Returns false if it clashes with
    /// another.
    pub fn resume(
        &mut self,
        session: SessionId,
        subscription: Subscription,
        turn: &mut Turn<'_>,
    ) -> bool {
        match self {
            Self::Queue(queue) => queue.resume(session, &subscription, turn),
            Self::Stream(stream) => stream.resume(session, subscription, turn),
        }
    }

    /// Gives a resumed channel the messages that it held before a failover. If that takes reads, it
    /// is finished in `dispatch`.
    pub fn reclaim(&mut self, session: SessionId, holding: Holding, turn: &mut Turn<'_>) {
        match self {
            Self::Queue(queue) => queue.reclaim(session, holding, turn),
            Self::Stream(stream) => stream.reclaim(session, holding, turn),
        }
    }

    pub fn is_reclaiming(&self) -> bool {
        match self {
            Self::Queue(queue) => queue.is_reclaiming(),
            Self::Stream(_) => false,
        }
    }

    /// Whether some of these messages are held, and have not been read since the failover. If so,
    /// they are read ahead of the others.
    pub fn must_read(&mut self, needed: &Needed) -> bool {
        match self {
            Self::Queue(queue) => queue.must_read(needed),
            Self::Stream(_) => false,
        }
    }

    /// Puts a consumer back into service now that its connection has room again.
    pub fn unstall(&mut self, consumer: ConsumerKey) {
        match self {
            Self::Queue(queue) => queue.unstall(consumer),
            Self::Stream(stream) => stream.unstall(consumer),
        }
    }

    pub fn loaded(&mut self, purpose: Purpose, loaded: Loaded, turn: &mut Turn<'_>) {
        match self {
            Self::Queue(queue) => queue.loaded(purpose, loaded, turn),
            Self::Stream(stream) => stream.loaded(purpose, loaded),
        }
    }

    /// Takes the receipt of `target`, which has committed what was forwarded to it below `next`.
    pub fn forwarded(&mut self, target: QueueKey, next: Seq, catalog_index: u64) {
        if let Self::Queue(queue) = self {
            queue.forwarded(target, next, catalog_index);
        }
    }

    /// Delivers, expires and forwards all that can be now.
    pub fn dispatch(&mut self, turn: &mut Turn<'_>) {
        match self {
            Self::Queue(queue) => queue.dispatch(turn),
            Self::Stream(stream) => stream.dispatch(turn),
        }
    }

    /// Adds the writes, the reads and the timer that this turn has caused to `work`.
    pub fn collect(&mut self, read_ahead: ReadAhead, turn: &Turn<'_>, work: &mut Work) {
        match self {
            Self::Queue(queue) => queue.collect(read_ahead, turn, work),
            Self::Stream(stream) => stream.collect(read_ahead, turn, work),
        }
    }

    pub fn counts(&self) -> Counts {
        match self {
            Self::Queue(queue) => queue.counts(),
            Self::Stream(stream) => stream.counts(),
        }
    }

    /// Whether deleting the queue would drop messages that are neither ready nor unacked.
    pub fn has_waiting_messages(&self) -> bool {
        match self {
            Self::Queue(queue) => queue.has_waiting_messages(),
            Self::Stream(_) => false,
        }
    }

    /// The status, without the figures that the shard counts itself.
    pub fn status(&mut self) -> QueueStatus {
        match self {
            Self::Queue(queue) => queue.status(),
            Self::Stream(stream) => stream.status(),
        }
    }

    /// The first page of `span`, or else the read whose result must be passed to `add_runs`.
    pub fn browse(&self, span: &Span) -> Result<Page, Query> {
        match self {
            Self::Queue(queue) => queue.browse(span),
            Self::Stream(stream) => stream.browse(span),
        }
    }

    pub fn add_runs(&self, stored: StoredChunk, range: &Range<Seq>, page: &mut Page) {
        match self {
            Self::Queue(queue) => queue.add_runs(stored, range, page),
            Self::Stream(_) => Stream::add_runs(&stored, range, page),
        }
    }

    /// Takes new settings. A queue's kind and its priorities never change.
    pub fn reconfigure(&mut self, entry: Arc<QueueEntry>, turn: &Turn<'_>) {
        match self {
            Self::Queue(queue) => queue.reconfigure(entry, turn),
            Self::Stream(stream) => stream.reconfigure(entry, turn),
        }
    }

    /// Whether publishers should not get their credit back yet. If so, the queue is woken when that
    /// may have changed.
    pub fn holds_back_publishers(&self) -> bool {
        match self {
            Self::Queue(queue) => queue.holds_back_publishers(),
            Self::Stream(_) => false,
        }
    }

    /// Whether new messages go to the disk behind many that wait there.
    pub fn is_paging(&self, limits: &Limits) -> bool {
        match self {
            Self::Queue(queue) => queue.is_paging(limits),
            Self::Stream(_) => false,
        }
    }

    /// All that is needed to restore the queue, if it has no message and no client.
    pub fn idle_state(&self) -> Option<IdleState> {
        match self {
            Self::Queue(queue) => queue.idle_state(),
            Self::Stream(_) => None,
        }
    }

    /// Whether messages are still on their way to other queues.
    pub fn is_forwarding(&self) -> bool {
        match self {
            Self::Queue(queue) => queue.is_forwarding(),
            Self::Stream(_) => false,
        }
    }

    /// Starts the deletion. From then on the queue only finishes forwarding.
    pub fn close(&mut self) {
        match self {
            Self::Queue(queue) => queue.close(),
            Self::Stream(stream) => stream.close(),
        }
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Self::Queue(queue) => queue.is_closed(),
            Self::Stream(stream) => stream.is_closed(),
        }
    }

    /// The bytes that bodies take in memory.
    pub fn memory(&self) -> usize {
        match self {
            Self::Queue(queue) => queue.memory(),
            Self::Stream(stream) => stream.memory(),
        }
    }

    /// Frees all that `memory` counts.
    pub fn evict(&mut self) {
        match self {
            Self::Queue(queue) => queue.evict(),
            Self::Stream(stream) => stream.evict(),
        }
    }

    /// Tells the sessions that were using the queue, and adds the writes that remove it from disk.
    pub fn remove(self, sessions: &mut Sessions, writes: &mut Vec<Write>) {
        match self {
            Self::Queue(queue) => queue.remove(sessions, writes),
            Self::Stream(stream) => stream.remove(sessions, writes),
        }
    }
}
