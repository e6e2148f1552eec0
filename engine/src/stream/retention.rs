//! Which offsets a stream has, and dropping its oldest chunks by size and age.

use std::collections::VecDeque;
use std::ops::Range;

use crate::catalog::settings::QueueSettings;
use crate::data::{Chunk, LaneState, Millis, Query, Seq, State, StoredChunk, Tier, Write};
use crate::status::DropReason;
use crate::turn::{Purpose, Work};

/// How many of its oldest chunks a stream describes in memory. A stream with no more never needs a
/// read in order to drop.
const MAX_KNOWN_CHUNKS: usize = 256;

#[derive(Debug)]
struct ChunkSummary {
    offsets: Range<Seq>,
    body_bytes: u64,
    enqueued_at: Millis,
}

#[derive(Debug)]
pub struct Retention {
    pub offsets: Range<Seq>,
    pub body_bytes: u64,
    /// The stream's first chunks.
    oldest: VecDeque<ChunkSummary>,
    is_reading: bool,
    has_changed: bool,
}

impl Retention {
    pub fn restored(state: &LaneState) -> Self {
        let offsets = state.head..state.tail;
        let body_bytes = state.body_bytes;
        Self { offsets, body_bytes, oldest: VecDeque::new(), is_reading: false, has_changed: false }
    }

    pub fn appended(&mut self, chunk: &Chunk, enqueued_at: Millis) {
        let first = self.offsets.end;
        self.offsets.end += Seq::from(chunk.count());
        self.body_bytes += u64::from(chunk.body_bytes());
        self.has_changed = true;
        let known_below = self.oldest.back().map_or(self.offsets.start, |last| last.offsets.end);
        if known_below == first && self.oldest.len() < MAX_KNOWN_CHUNKS {
            let offsets = first..self.offsets.end;
            let body_bytes = chunk.body_bytes().into();
            self.oldest.push_back(ChunkSummary { offsets, body_bytes, enqueued_at });
        }
    }

    pub fn finish_read(&mut self, covered: Range<Seq>, chunks: &[StoredChunk]) {
        self.is_reading = false;
        self.oldest.extend(chunks.iter().map(|stored| ChunkSummary {
            offsets: stored.range(),
            body_bytes: stored.chunk.body_bytes().into(),
            enqueued_at: stored.enqueued_at,
        }));
        if chunks.is_empty() {
            tracing::error!(?covered, "stored data is damaged: messages are missing");
            self.offsets.start = covered.end;
        }
    }

    pub fn state(&self) -> State {
        let Range { start: head, end: tail } = self.offsets;
        let body_bytes = self.body_bytes;
        State::Lane(LaneState {
            head,
            tail,
            count: tail - head,
            body_bytes,
            ..LaneState::default()
        })
    }

    /// Drops the chunks that are too old or too many. The size limit never takes a stream below
    /// that limit, and never takes its last chunk.
    pub fn collect(
        &mut self,
        settings: &QueueSettings,
        committed_tail: Seq,
        max_bytes: usize,
        now: Millis,
        work: &mut Work,
    ) {
        while let Some(oldest) =
            self.oldest.front().filter(|chunk| chunk.offsets.end <= committed_tail)
        {
            let left = self.body_bytes.saturating_sub(oldest.body_bytes);
            let is_surplus = oldest.offsets.end < self.offsets.end
                && settings.max_bytes.is_some_and(|max| left >= max);
            let expiry = settings.max_age.map(|age| oldest.enqueued_at.saturating_add(age) + 1);
            if !is_surplus && expiry.is_none_or(|time| now < time) {
                expiry.inspect(|time| work.wake_by(*time));
                break;
            }
            work.writes
                .push(Write::DeleteChunk { tier: Tier::Durable, first: oldest.offsets.start });
            work.discards.dropped[DropReason::Retention] +=
                oldest.offsets.end - oldest.offsets.start;
            self.offsets.start = oldest.offsets.end;
            self.body_bytes = left;
            self.has_changed = true;
            self.oldest.pop_front();
        }
        let may_drop = settings.max_age.is_some()
            || settings.max_bytes.is_some_and(|max| self.body_bytes > max);
        if may_drop && self.oldest.is_empty() && !self.offsets.is_empty() && !self.is_reading {
            self.is_reading = true;
            let query = Query::Chunks { range: self.offsets.clone(), backwards: false, max_bytes };
            work.reads.push((Purpose::Retention, query));
        }
        if std::mem::take(&mut self.has_changed) {
            work.writes.push(Write::PutState(self.state()));
        }
    }
}
