//! A stream: a queue from which reading removes nothing. A message's offset is its number.
//!
//! - `reader` is one consumer, with its own position and its own reads.
//! - `cache` has the latest chunks, which the readers that keep up share.
//! - `retention` knows which offsets exist, and drops the oldest chunks.

mod cache;
mod reader;
mod retention;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use self::cache::Cache;
use self::reader::Reader;
use self::retention::Retention;
use crate::catalog::QueueEntry;
use crate::data::{
    Chunk, ChunkBuilder, Index, LaneState, Loaded, Millis, Query, Seq, State, StoredChunk, Tally,
    Tier, Write,
};
use crate::dedup::{self, Dedup};
use crate::ids::SessionId;
use crate::message;
use crate::message::death::was_moved;
use crate::rpc::{
    Answer, BrowsedRun, ConsumerEvent, ConsumerOptions, Holding, Outcome, Page, QueueRequest,
    ShardEvent, Span, StreamStart, Subscription,
};
use crate::status::{Counter, Counters, DropReason, QueueStatus};
use crate::turn::{
    Arrival, ConsumerKey, Counts, Discards, Holder, Intake, Origin, Position, Purpose, ReadAhead,
    Sessions, Turn, Work,
};

/// Cursors are kept in memory, and applications choose their names.
const MAX_CURSORS: usize = 10_000;

/// The methods that a shard calls are described on its `Machine`.
#[derive(Debug)]
pub(crate) struct Stream {
    entry: Arc<QueueEntry>,
    is_closed: bool,
    retention: Retention,
    /// Readers see only the messages below this offset.
    committed_tail: Seq,
    /// For each append that is not committed yet, its journal batch and the tail after it.
    uncommitted: VecDeque<(Position, Seq)>,
    cache: Cache,
    readers: BTreeMap<ConsumerKey, Reader>,
    cursors: BTreeMap<Bytes, Seq>,
    dedup: Dedup,
    writes: Vec<Write>,
    has_appended: bool,
    counters: Counters,
    discards: Discards,
}

impl Stream {
    pub fn open(entry: Arc<QueueEntry>, states: Vec<State>) -> Self {
        let mut lane = LaneState::default();
        let mut cursors = BTreeMap::new();
        for state in states {
            match state {
                State::Lane(state) => lane = state,
                State::Cursor { name, offset } => drop(cursors.insert(name, offset)),
                _ => {}
            }
        }
        Self {
            entry,
            is_closed: false,
            committed_tail: lane.tail,
            retention: Retention::restored(&lane),
            uncommitted: VecDeque::new(),
            cache: Cache::default(),
            readers: BTreeMap::new(),
            cursors,
            dedup: Dedup::default(),
            writes: Vec::new(),
            has_appended: false,
            counters: Counters::default(),
            discards: Discards::default(),
        }
    }

    pub fn accept(&mut self, arrival: Arrival<'_>, turn: &Turn<'_>) -> Intake {
        let ttl = self.entry.settings.dedup.and_then(|dedup| dedup.ttl);
        let count = arrival.chunk.count();
        let new = if ttl.is_none() || arrival.origin == Origin::Move {
            Some(arrival.chunk)
        } else {
            self.without_duplicates(&arrival, ttl, turn)
        };
        let has_duplicates = new.as_ref().is_none_or(|new| new.count() < count);
        if let Some(chunk) = new {
            self.append(chunk, turn);
        }
        Intake { needs_batch: true, has_duplicates, ..Intake::default() }
    }

    pub fn request(
        &mut self,
        session: SessionId,
        request: QueueRequest,
        turn: &mut Turn<'_>,
    ) -> Option<Answer> {
        match request {
            QueueRequest::Consume(id, options) => {
                let answer = self.consume((session, id), options, turn);
                turn.sessions.notify(session, ShardEvent::Answer(answer));
                None
            }
            QueueRequest::Settle(settlement) => {
                let count =
                    self.readers.get_mut(&(session, settlement.consumer?))?.settle(&settlement);
                turn.sessions.settled(session, count);
                self.counters[Counter::Ack] +=
                    if settlement.outcome == Outcome::Ack { count } else { 0 };
                None
            }
            QueueRequest::Cancel(id) => {
                if let Some(reader) = self.readers.get_mut(&(session, id)) {
                    reader.is_cancelled = true;
                }
                Some(Answer::Done)
            }
            QueueRequest::Inspect => Some(self.counts().into()),
            QueueRequest::Extent => {
                Some(Answer::Extent(vec![self.readable()], turn.timeline.clone().into()))
            }
            other => other.is_question().then_some(Answer::Gone),
        }
    }

    pub fn release(&mut self, holder: Holder, turn: &mut Turn<'_>) {
        let is_gone = |&(session, id): &ConsumerKey| (session, id.channel) == holder;
        let gone = self.readers.iter().filter(|(key, _)| is_gone(key));
        turn.sessions.settled(holder.0, gone.map(|(_, reader)| reader.unacked_count).sum());
        self.save_cursors(|key, _| is_gone(key));
    }

    pub fn resume(
        &mut self,
        session: SessionId,
        subscription: Subscription,
        turn: &mut Turn<'_>,
    ) -> bool {
        let stream = subscription.options.stream.unwrap_or_default();
        if let Some(name) = &stream.cursor {
            // A consumer that is being cancelled leaves the cursor to any other.
            let has_rival = self.readers.values().any(|other| other.cursor() == Some(name));
            if (subscription.is_leaving && has_rival) || !self.take_cursor(name) {
                return false;
            }
        }
        let mut reader = Reader::new(
            subscription.options.prefetch,
            *stream,
            None,
            &self.retention.offsets,
            turn,
        );
        reader.first_returned = subscription.first_returned;
        reader.is_cancelled = subscription.is_leaving;
        self.readers.insert((session, subscription.id), reader);
        turn.sessions.register(session, subscription.id.channel, self.entry.record.key);
        true
    }

    pub fn reclaim(&mut self, session: SessionId, holding: Holding, turn: &mut Turn<'_>) {
        if let Some(reader) = holding.consumer.and_then(|id| self.readers.get_mut(&(session, id))) {
            turn.sessions
                .hold(session, holding.messages.end.saturating_sub(holding.messages.start));
            reader.hold(holding.messages);
        }
    }

    pub fn unstall(&mut self, consumer: ConsumerKey) {
        if let Some(reader) = self.readers.get_mut(&consumer) {
            reader.is_stalled = false;
        }
    }

    pub fn loaded(&mut self, purpose: Purpose, loaded: Loaded) {
        match (purpose, loaded) {
            (Purpose::Retention, Loaded::Chunks { covered, chunks }) => {
                self.retention.finish_read(covered, &chunks);
            }
            (Purpose::Reader(key), loaded) => {
                if let Some(reader) = self.readers.get_mut(&key) {
                    reader.finish_read(loaded, self.retention.offsets.start);
                }
            }
            _ => {}
        }
    }

    pub fn dispatch(&mut self, turn: &mut Turn<'_>) {
        while let Some(&(_, tail)) =
            self.uncommitted.front().filter(|oldest| oldest.0 <= turn.committed)
        {
            debug_assert!(self.committed_tail <= tail, "a committed offset stays committed");
            self.committed_tail = tail;
            self.uncommitted.pop_front();
        }
        if self.is_closed {
            return;
        }
        let readable = self.readable();
        for (&key, reader) in self.readers.iter_mut().filter(|_| !self.entry.record.is_paused) {
            let before = reader.unacked_count;
            reader.deliver(
                key,
                self.entry.record.key,
                &readable,
                &self.cache,
                turn.sessions,
                turn.now,
            );
            self.counters[Counter::Deliver] += reader.unacked_count - before;
        }
        let limit = if self.readers.is_empty() { 0 } else { turn.limits.queue_memory_bytes };
        self.cache.trim(limit, self.committed_tail);
        self.save_cursors(|_, reader| reader.is_finished());
    }

    pub fn collect(&mut self, read_ahead: ReadAhead, turn: &Turn<'_>, work: &mut Work) {
        work.writes.extend(std::mem::take(&mut self.writes));
        work.sync |= std::mem::take(&mut self.has_appended);
        work.discards = std::mem::take(&mut self.discards);
        self.dedup.collect(turn, work);
        self.retention.collect(
            &self.entry.settings,
            self.committed_tail,
            read_ahead.max_bytes,
            turn.now,
            work,
        );
        let readable = self.readable();
        for (&key, reader) in &mut self.readers {
            let query = reader.start_read(&readable, read_ahead.max_bytes);
            work.reads.extend(query.map(|query| (Purpose::Reader(key), query)));
        }
    }

    pub fn counts(&self) -> Counts {
        let Range { start, end } = self.retention.offsets;
        let consumers = self.readers.values().filter(|reader| !reader.is_cancelled).count();
        Counts { messages: end - start, consumers }
    }

    pub fn status(&mut self) -> QueueStatus {
        let Counts { messages, consumers } = self.counts();
        let ready = Tally { count: messages, body_bytes: self.retention.body_bytes };
        QueueStatus {
            ready,
            persistent: ready,
            consumers,
            counters: self.counters,
            ..QueueStatus::default()
        }
    }

    pub fn browse(&self, span: &Span) -> Result<Page, Query> {
        let readable = self.readable();
        if readable.start >= span.range.end.min(readable.end) {
            return Ok(Page::default());
        }
        Err(span.query_within(&readable))
    }

    pub fn add_runs(stored: &StoredChunk, range: &Range<Seq>, page: &mut Page) {
        let within = |seq: Seq| u32::try_from(seq.saturating_sub(stored.first)).unwrap_or(u32::MAX);
        let part = within(range.start)..within(range.end).min(stored.chunk.count());
        if !part.is_empty() {
            page.push(BrowsedRun {
                first: stored.first + Seq::from(part.start),
                messages: stored.chunk.part(&stored.chunk.index(), part),
                enqueued_at: stored.enqueued_at,
                redelivered: false,
                is_durable: true,
                is_held: false,
            });
        }
    }

    pub fn reconfigure(&mut self, entry: Arc<QueueEntry>, turn: &Turn<'_>) {
        self.dedup.reconfigure(self.entry.settings.dedup, entry.settings.dedup, turn.position);
        self.entry = entry;
    }

    pub fn close(&mut self) {
        self.is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn memory(&self) -> usize {
        self.cache.memory() + self.readers.values().map(Reader::memory).sum::<usize>()
    }

    pub fn evict(&mut self) {
        self.cache = Cache::default();
        self.readers.values_mut().for_each(Reader::evict);
    }

    pub fn remove(self, sessions: &mut Sessions, writes: &mut Vec<Write>) {
        for ((session, id), reader) in self.readers {
            sessions.settled(session, reader.unacked_count);
            sessions.notify(session, ShardEvent::Consumer(id, ConsumerEvent::Cancelled));
            sessions.unregister(session, id.channel, self.entry.record.key);
        }
        writes.push(Write::DeleteRange {
            tier: Tier::Durable,
            range: 0..self.retention.offsets.end + 1,
        });
        writes.push(Write::DeleteState(self.retention.state()));
        let cursors = self.cursors.into_iter().map(|(name, offset)| State::Cursor { name, offset });
        writes.extend(cursors.map(Write::DeleteState));
        writes.extend(self.entry.settings.dedup.map(|_| Write::Clear(Index::Ids)));
    }

    fn append(&mut self, chunk: Chunk, turn: &Turn<'_>) {
        let first = self.retention.offsets.end;
        let enqueued_at = turn.now;
        self.retention.appended(&chunk, enqueued_at);
        self.uncommitted.push_back((turn.position, self.retention.offsets.end));
        self.has_appended = true;
        if !self.readers.is_empty() {
            self.cache.push(first, chunk.clone());
        }
        self.writes.push(Write::PutChunk { tier: Tier::Durable, first, enqueued_at, chunk });
    }

    /// The messages that are not duplicates, as one chunk.
    fn without_duplicates(
        &mut self,
        arrival: &Arrival<'_>,
        ttl: Option<Millis>,
        turn: &Turn<'_>,
    ) -> Option<Chunk> {
        let mut builder = ChunkBuilder::with_capacity(arrival.chunk.size());
        for message in arrival.chunk.messages() {
            if let Some(id) = dedup::id_of(&message::properties(&message))
                && !was_moved(&message)
            {
                if self.dedup.is_known(&id, arrival.known_ids, turn.now) {
                    self.discards.dropped[DropReason::Duplicate] += 1;
                    continue;
                }
                self.dedup.remember(id, true, ttl, turn);
            }
            builder.push(&message);
        }
        // Other queues may share the chunk, and it is then stored once for all.
        if builder.count() == arrival.chunk.count() {
            return Some(arrival.chunk.clone());
        }
        (builder.count() > 0).then(|| builder.finish())
    }

    fn consume(
        &mut self,
        key @ (session, id): ConsumerKey,
        options: ConsumerOptions,
        turn: &mut Turn<'_>,
    ) -> Answer {
        let stream = options.stream.unwrap_or_default();
        let mut resume_at = None;
        if let Some(name) = &stream.cursor {
            if !self.take_cursor(name) {
                return Answer::InUse;
            }
            resume_at = self.cursors.get(name).copied();
            if resume_at.is_none() && self.cursors.len() >= MAX_CURSORS {
                return Answer::TooManyCursors(MAX_CURSORS);
            }
        }
        // Where the consumer starts again after a failover. Messages that are not committed yet may
        // then have other offsets, so it must not depend on them.
        let restart_at = match resume_at.map_or(stream.start, StreamStart::Offset) {
            StreamStart::Next => StreamStart::Offset(self.committed_tail),
            StreamStart::Last => StreamStart::Offset(self.committed_tail.saturating_sub(1)),
            StreamStart::Age(age) => {
                StreamStart::Time(turn.timeline.wall_time(turn.now.saturating_sub(age)))
            }
            fixed => fixed,
        };
        let reader =
            Reader::new(options.prefetch, *stream, resume_at, &self.retention.offsets, turn);
        self.readers.insert(key, reader);
        turn.sessions.register(session, id.channel, self.entry.record.key);
        Answer::Reading(restart_at)
    }

    /// Frees the named cursor for a new reader. Returns false if a live reader has it.
    fn take_cursor(&mut self, name: &Bytes) -> bool {
        // A cancelled reader's late acks must not move the cursor under the new one.
        let cancelled = self
            .readers
            .values_mut()
            .filter(|reader| reader.is_cancelled && reader.cursor() == Some(name));
        cancelled.for_each(Reader::drop_cursor);
        self.readers.values().all(|reader| reader.cursor() != Some(name))
    }

    /// Stores the readers' cursors that have moved, and forgets the readers that `is_gone` selects.
    fn save_cursors(&mut self, is_gone: impl Fn(&ConsumerKey, &Reader) -> bool) {
        self.readers.retain(|key, reader| {
            if let Some((name, offset)) = reader.cursor().zip(reader.acked_below())
                && self.cursors.insert(name.clone(), offset) != Some(offset)
            {
                self.writes.push(Write::PutState(State::Cursor { name: name.clone(), offset }));
            }
            !is_gone(key, reader)
        });
    }

    fn readable(&self) -> Range<Seq> {
        self.retention.offsets.start..self.committed_tail
    }
}
