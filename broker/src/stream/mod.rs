//! A stream: a queue from which reading removes nothing. A message's offset is its number.

mod reader;
mod retention;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use lebre_store::{
    Chunk, ChunkBuilder, ChunkIndex, Index, LaneState, Loaded, Millis, Query, Seq, State,
    StoredChunk, Tier, Write,
};

use self::reader::Reader;
use self::retention::Retention;
use crate::attachment::{Holding, Subscription};
use crate::catalog::QueueEntry;
use crate::dedup::{self, Dedup};
use crate::excerpt::{Excerpt, Page, Span};
use crate::handoff::{
    Answer, ConsumerOptions, News, Notice, QueueRequest, SessionId, StreamStart, Verdict,
    chunk_cost,
};
use crate::machine::{
    Appetite, Arrival, ConsumerKey, Counts, Holder, Intake, Machine, Origin, Position, Purpose,
    Turn, Work,
};
use crate::message;
use crate::shard::Sessions;
use crate::status::{Counter, Counters, QueueStatus, Tally};

/// Cursors are kept in memory, and clients choose their names.
const MAX_CURSORS: usize = 10_000;

#[derive(Debug)]
struct Cached {
    first: Seq,
    chunk: Chunk,
    index: ChunkIndex,
}

impl Cached {
    fn new(first: Seq, chunk: Chunk) -> Self {
        Self { first, index: chunk.index(), chunk }
    }

    fn end(&self) -> Seq {
        self.first + Seq::from(self.chunk.count())
    }
}

#[derive(Debug)]
pub(crate) struct Stream {
    entry: Arc<QueueEntry>,
    is_closed: bool,
    retention: Retention,
    /// Readers see messages only below this.
    committed_tail: Seq,
    uncommitted: VecDeque<(Position, Seq)>,
    /// The latest chunks, which readers that keep up share.
    recent: VecDeque<Cached>,
    recent_memory: usize,
    readers: BTreeMap<ConsumerKey, Reader>,
    cursors: BTreeMap<Bytes, Seq>,
    dedup: Dedup,
    writes: Vec<Write>,
    has_appended: bool,
    counters: Counters,
}

impl Stream {
    pub fn open(entry: Arc<QueueEntry>, states: Vec<State>) -> Self {
        let (mut lane, mut cursors) = (LaneState::default(), BTreeMap::new());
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
            recent: VecDeque::new(),
            recent_memory: 0,
            readers: BTreeMap::new(),
            cursors,
            dedup: Dedup::default(),
            writes: Vec::new(),
            has_appended: false,
            counters: Counters::default(),
        }
    }

    fn append(&mut self, chunk: Chunk, turn: &Turn<'_>) {
        let (first, enqueued_at) = (self.retention.offsets.end, turn.now);
        self.retention.appended(&chunk, enqueued_at);
        self.uncommitted.push_back((turn.position, self.retention.offsets.end));
        self.has_appended = true;
        if !self.readers.is_empty() {
            self.recent_memory += chunk_cost(&chunk);
            self.recent.push_back(Cached::new(first, chunk.clone()));
        }
        self.writes.push(Write::PutChunk { tier: Tier::Durable, first, enqueued_at, chunk });
    }

    /// The messages that are new, as one chunk.
    fn without_repeats(
        &mut self,
        arrival: &Arrival<'_>,
        ttl: Option<Millis>,
        turn: &Turn<'_>,
    ) -> Option<Chunk> {
        let mut builder = ChunkBuilder::with_capacity(arrival.chunk.size());
        for message in arrival.chunk.messages() {
            if let Some(id) = dedup::id_of(&message::properties(&message)) {
                if self.dedup.is_known(&id, arrival.known_ids, turn.now) {
                    continue;
                }
                self.dedup.remember(id, true, ttl, turn);
            }
            builder.push(&message);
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
            if self.readers.values().any(|it| it.cursor() == Some(name) && !it.is_cancelled) {
                return Answer::InUse;
            }
            resume_at = self.cursors.get(name).copied();
            if resume_at.is_none() && self.cursors.len() >= MAX_CURSORS {
                return Answer::TooManyCursors(MAX_CURSORS);
            }
            // A cancelled reader's late acks must not move the cursor under the new one.
            self.readers.retain(|_, reader| reader.cursor() != Some(name));
        }
        // After a failover, what is not committed yet may have other offsets.
        let again = match resume_at.map_or(stream.start, StreamStart::Offset) {
            StreamStart::Next => StreamStart::Offset(self.committed_tail),
            StreamStart::Last => StreamStart::Offset(self.committed_tail.saturating_sub(1)),
            StreamStart::Age(age) => StreamStart::Time(turn.now.saturating_sub(age)),
            fixed => fixed,
        };
        let reader =
            Reader::new(options.prefetch, *stream, resume_at, &self.retention.offsets, turn.now);
        self.readers.insert(key, reader);
        turn.sessions.enrol(session, id.channel, self.entry.record.key);
        Answer::Reading(again)
    }

    /// Records where readers' cursors stand, and forgets the readers that `is_gone` accepts.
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

impl Machine for Stream {
    fn accept(&mut self, arrival: Arrival<'_>, turn: &mut Turn<'_>) -> Intake {
        let ttl = self.entry.settings.dedup.and_then(|dedup| dedup.ttl);
        if ttl.is_none() || arrival.origin == Origin::Move {
            self.append(arrival.chunk, turn);
        } else if let Some(chunk) = self.without_repeats(&arrival, ttl, turn) {
            self.append(chunk, turn);
        }
        Intake { needs_batch: true, ..Intake::default() }
    }

    fn request(
        &mut self,
        session: SessionId,
        request: QueueRequest,
        turn: &mut Turn<'_>,
    ) -> Option<Answer> {
        match request {
            QueueRequest::Consume(id, options) => {
                let answer = self.consume((session, id), options, turn);
                turn.sessions.notify(session, Notice::Answer(answer));
                None
            }
            QueueRequest::Settle(settlement) => {
                let count =
                    self.readers.get_mut(&(session, settlement.consumer?))?.settle(&settlement);
                self.counters[Counter::Ack] +=
                    if settlement.verdict == Verdict::Ack { count } else { 0 };
                None
            }
            QueueRequest::Cancel(id) => {
                if let Some(reader) = self.readers.get_mut(&(session, id)) {
                    reader.is_cancelled = true;
                }
                Some(Answer::Done)
            }
            QueueRequest::Inspect => Some(self.counts().into()),
            QueueRequest::Extent => Some(Answer::Extent(vec![self.readable()])),
            other => other.is_question().then_some(Answer::Gone),
        }
    }

    fn release(&mut self, holder: Holder, _: &mut Turn<'_>) {
        self.save_cursors(|&(session, id), _| (session, id.channel) == holder);
    }

    fn attach(&mut self, session: SessionId, it: Subscription, turn: &mut Turn<'_>) -> bool {
        let stream = it.options.stream.unwrap_or_default();
        let is_rival =
            |reader: &Reader| reader.cursor().is_some_and(|it| Some(it) == stream.cursor.as_ref());
        if self.readers.values().any(is_rival) {
            return false;
        }
        let mut reader =
            Reader::new(it.options.prefetch, *stream, None, &self.retention.offsets, turn.now);
        reader.first_returned = it.first_returned;
        self.readers.insert((session, it.id), reader);
        turn.sessions.enrol(session, it.id.channel, self.entry.record.key);
        true
    }

    fn reclaim(&mut self, session: SessionId, holding: Holding, _: &mut Turn<'_>) {
        if let Some(reader) = holding.consumer.and_then(|id| self.readers.get_mut(&(session, id))) {
            reader.hold(holding.messages);
        }
    }

    fn resume(&mut self, consumer: ConsumerKey) {
        if let Some(reader) = self.readers.get_mut(&consumer) {
            reader.is_stalled = false;
        }
    }

    fn loaded(&mut self, purpose: Purpose, loaded: Loaded, _: &mut Turn<'_>) {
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

    fn dispatch(&mut self, turn: &mut Turn<'_>) {
        while let Some(&(_, tail)) = self.uncommitted.front().filter(|it| it.0 <= turn.committed) {
            self.committed_tail = tail;
            self.uncommitted.pop_front();
        }
        if self.is_closed {
            return;
        }
        let readable = self.readable();
        for (&key, reader) in self.readers.iter_mut().filter(|_| !self.entry.record.is_paused) {
            let before = reader.unacked_count;
            reader.deliver(key, self.entry.record.key, &readable, &self.recent, turn.sessions);
            self.counters[Counter::Deliver] += reader.unacked_count - before;
        }
        let limit = if self.readers.is_empty() { 0 } else { turn.limits.queue_memory_bytes };
        while self.recent_memory > limit
            && let Some(oldest) = self.recent.front().filter(|it| it.end() <= self.committed_tail)
        {
            self.recent_memory -= chunk_cost(&oldest.chunk);
            self.recent.pop_front();
        }
        self.save_cursors(|_, reader| reader.is_finished());
    }

    fn collect(&mut self, appetite: Appetite, turn: &mut Turn<'_>, work: &mut Work) {
        work.writes.extend(std::mem::take(&mut self.writes));
        work.sync |= std::mem::take(&mut self.has_appended);
        self.dedup.collect(turn, work);
        self.retention.collect(
            &self.entry.settings,
            self.committed_tail,
            appetite.max_bytes,
            turn.now,
            work,
        );
        let readable = self.readable();
        for (&key, reader) in &mut self.readers {
            let query = reader.start_read(&readable, appetite.max_bytes);
            work.reads.extend(query.map(|query| (Purpose::Reader(key), query)));
        }
    }

    fn counts(&self) -> Counts {
        let Range { start, end } = self.retention.offsets;
        let consumers = self.readers.values().filter(|reader| !reader.is_cancelled).count();
        Counts { messages: end - start, consumers }
    }

    fn status(&mut self) -> QueueStatus {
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

    fn browse(&self, span: &Span) -> Result<Page, Query> {
        let readable = self.readable();
        if readable.start >= span.range.end.min(readable.end) {
            return Ok(Page::default());
        }
        Err(span.query_within(&readable))
    }

    fn excerpts_of(&self, stored: StoredChunk, range: &Range<Seq>, page: &mut Page) {
        let within = |seq: Seq| u32::try_from(seq.saturating_sub(stored.first)).unwrap_or(u32::MAX);
        let part = within(range.start)..within(range.end).min(stored.chunk.count());
        if !part.is_empty() {
            page.push(Excerpt {
                first: stored.first + Seq::from(part.start),
                messages: stored.chunk.part(&stored.chunk.index(), part),
                enqueued_at: stored.enqueued_at,
                redelivered: false,
                is_durable: true,
                is_held: false,
            });
        }
    }

    fn reconfigure(&mut self, entry: Arc<QueueEntry>, turn: &Turn<'_>) {
        self.dedup.reconfigure(self.entry.settings.dedup, entry.settings.dedup, turn.position);
        self.entry = entry;
    }

    fn close(&mut self) {
        self.is_closed = true;
    }

    fn is_closed(&self) -> bool {
        self.is_closed
    }

    fn memory(&self) -> usize {
        self.recent_memory + self.readers.values().map(Reader::memory).sum::<usize>()
    }

    fn evict(&mut self) {
        (self.recent, self.recent_memory) = Default::default();
        self.readers.values_mut().for_each(Reader::evict);
    }

    fn remove(self: Box<Self>, sessions: &mut Sessions, writes: &mut Vec<Write>) {
        for ((session, id), _) in self.readers {
            sessions.notify(session, Notice::Consumer(id, News::Cancelled));
            sessions.withdraw(session, id.channel, self.entry.record.key);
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
}
