//! A stream: a queue from which reading removes nothing. A message's offset is its number.

mod machine;
mod reader;
mod retention;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use self::reader::Reader;
use self::retention::Retention;
use crate::catalog::QueueEntry;
use crate::data::{Chunk, ChunkBuilder, ChunkIndex, LaneState, Millis, Seq, State, Tier, Write};
use crate::dedup::{self, Dedup};
use crate::message;
use crate::message::death::was_moved;
use crate::rpc::{Answer, ConsumerOptions, StreamStart};
use crate::status::{Counters, DropReason};
use crate::turn::{Arrival, ConsumerKey, Discards, Position, Turn};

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
            recent: VecDeque::new(),
            recent_memory: 0,
            readers: BTreeMap::new(),
            cursors,
            dedup: Dedup::default(),
            writes: Vec::new(),
            has_appended: false,
            counters: Counters::default(),
            discards: Discards::default(),
        }
    }

    fn append(&mut self, chunk: Chunk, turn: &Turn<'_>) {
        let first = self.retention.offsets.end;
        let enqueued_at = turn.now;
        self.retention.appended(&chunk, enqueued_at);
        self.uncommitted.push_back((turn.position, self.retention.offsets.end));
        self.has_appended = true;
        if !self.readers.is_empty() {
            self.recent_memory += chunk.cost();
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
        // After a failover, what is not committed yet may have other offsets.
        let again = match resume_at.map_or(stream.start, StreamStart::Offset) {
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
        turn.sessions.enrol(session, id.channel, self.entry.record.key);
        Answer::Reading(again)
    }

    /// Returns false if the cursor is in use.
    fn take_cursor(&mut self, name: &Bytes) -> bool {
        // A cancelled reader's late acks must not move the cursor under the new one.
        let cancelled =
            self.readers.values_mut().filter(|it| it.is_cancelled && it.cursor() == Some(name));
        cancelled.for_each(Reader::drop_cursor);
        self.readers.values().all(|reader| reader.cursor() != Some(name))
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
