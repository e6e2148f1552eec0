//! One consumer of a stream.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use lebre_codec::Value;
use rangemap::RangeSet;

use super::cache::{Cache, Cached};
use crate::data::{Loaded, Message, Millis, Query, QueueKey, Seq};
use crate::message;
use crate::rpc::{
    ConsumerEvent, DeliveryHeader, Outcome, Run, Settlement, ShardEvent, StreamOptions, StreamStart,
};
use crate::turn::{AllowanceWait, ConsumerKey, Sessions, Turn};

const FILTER_HEADER: &str = "x-stream-filter-value";

#[derive(Debug)]
enum ReadPosition {
    At(Seq),
    /// The offset has yet to be found by this query.
    Unknown(Query),
}

#[derive(Debug, Default, PartialEq, Eq)]
enum Reading {
    #[default]
    No,
    Wanted,
    /// A read of the chunk that has the next offset, and may start before it.
    Around,
    Onwards,
}

#[derive(Debug)]
pub struct Reader {
    options: StreamOptions,
    prefetch: u64,
    position: ReadPosition,
    /// An offset at which a chunk is known to start.
    boundary: Option<Seq>,
    /// The chunks that the reader has read for itself, while it is behind the shared ones.
    buffer: VecDeque<Cached>,
    reading: Reading,
    unacked: RangeSet<Seq>,
    pub unacked_count: u64,
    /// The first offset that the consumer has returned. Its cursor stays there.
    pub first_returned: Option<Seq>,
    pub is_stalled: bool,
    allowance_wait: AllowanceWait,
    pub is_cancelled: bool,
}

impl Reader {
    pub fn new(
        prefetch: u16,
        options: StreamOptions,
        resume_at: Option<Seq>,
        offsets: &Range<Seq>,
        turn: &Turn<'_>,
    ) -> Self {
        let seek = |time| ReadPosition::Unknown(Query::Seek { range: offsets.clone(), time });
        let position = match resume_at.map_or(options.start, StreamStart::Offset) {
            StreamStart::Offset(offset) => ReadPosition::At(offset),
            _ if offsets.is_empty() => ReadPosition::At(offsets.end),
            StreamStart::Next => ReadPosition::At(offsets.end),
            StreamStart::Last => ReadPosition::Unknown(Query::Chunks {
                range: offsets.clone(),
                backwards: true,
                max_bytes: 1,
            }),
            StreamStart::Time(time) => seek(turn.timeline.shard_time(time)),
            StreamStart::Age(age) => seek(turn.now.saturating_sub(age)),
        };
        Self {
            options,
            prefetch: prefetch.into(),
            position,
            boundary: None,
            buffer: VecDeque::new(),
            reading: Reading::No,
            unacked: RangeSet::new(),
            unacked_count: 0,
            first_returned: None,
            is_stalled: false,
            allowance_wait: AllowanceWait::default(),
            is_cancelled: false,
        }
    }

    pub fn cursor(&self) -> Option<&Bytes> {
        self.options.cursor.as_ref()
    }

    /// The offset to store as the reader's cursor.
    pub fn acked_below(&self) -> Option<Seq> {
        let ReadPosition::At(next) = self.position else { return None };
        let unacked = self.unacked.first().map(|range| range.start);
        [next].into_iter().chain(unacked).chain(self.first_returned).min()
    }

    pub fn is_finished(&self) -> bool {
        self.is_cancelled && self.unacked.is_empty()
    }

    pub fn drop_cursor(&mut self) {
        self.options.cursor = None;
    }

    pub fn hold(&mut self, messages: Range<Seq>) {
        if !messages.is_empty() {
            self.unacked_count += messages.end - messages.start;
            self.unacked.insert(messages);
        }
    }

    /// Returns how many of the settled messages the reader held.
    pub fn settle(&mut self, Settlement { messages, outcome, .. }: &Settlement) -> u64 {
        if messages.is_empty() {
            return 0;
        }
        let overlap =
            |range: &Range<Seq>| range.end.min(messages.end) - range.start.max(messages.start);
        let count = self.unacked.overlapping(messages).map(overlap).sum();
        self.unacked_count -= count;
        self.unacked.remove(messages.clone());
        if let Outcome::Return { .. } = outcome {
            self.first_returned = self.first_returned.into_iter().chain([messages.start]).min();
        }
        count
    }

    pub fn deliver(
        &mut self,
        (session, id): ConsumerKey,
        queue: QueueKey,
        readable: &Range<Seq>,
        cache: &Cache,
        sessions: &mut Sessions,
        now: Millis,
    ) {
        while !self.is_stalled && !self.is_cancelled && self.unacked_count < self.prefetch {
            if self.allowance_wait.must_wait(sessions, (session, queue), now) {
                return;
            }
            let ReadPosition::At(next) = &mut self.position else { return };
            *next = readable.start.max(*next);
            while self.buffer.front().is_some_and(|cached| cached.end() <= *next) {
                self.buffer.pop_front();
            }
            if *next >= readable.end {
                return;
            }
            let shared = cache.at_or_after(*next);
            let Some(cached) =
                self.buffer.front().into_iter().chain(shared).find(|cached| cached.first <= *next)
            else {
                if self.reading == Reading::No {
                    self.reading = Reading::Wanted;
                }
                return;
            };
            let Some((window, max_bytes)) = sessions.room(session, false) else {
                self.is_stalled = true;
                return sessions.stall(session, queue, id);
            };
            let max_count =
                window.min(u32::try_from(self.prefetch - self.unacked_count).unwrap_or(u32::MAX));
            let from = u32::try_from(*next - cached.first).unwrap_or(u32::MAX);
            let mut wanted =
                cached.index.fit(next_wanted(&self.options, cached, from, max_count), max_bytes);
            if !wanted.is_empty() {
                let offered = cached.chunk.part(&cached.index, wanted.clone());
                match self.allowance_wait.admit(sessions, (session, queue), &offered, now) {
                    0 => return,
                    count => wanted.end = wanted.start + count,
                }
            }
            let first = cached.first + Seq::from(wanted.start);
            let end = wanted.end;
            let messages = (!wanted.is_empty()).then(|| cached.chunk.part(&cached.index, wanted));
            *next = cached.first + Seq::from(end);
            self.boundary = Some(cached.end());
            if let Some(messages) = messages {
                let run = Run {
                    first,
                    messages,
                    redelivered: false,
                    header: Some(DeliveryHeader::StreamOffset),
                };
                self.hold(run.range());
                sessions.charge(session, &run, false);
                sessions.notify(session, ShardEvent::Consumer(id, ConsumerEvent::Deliver(run)));
            }
        }
    }

    pub fn start_read(&mut self, readable: &Range<Seq>, max_bytes: usize) -> Option<Query> {
        let (reading, query) = match (&self.position, &self.reading) {
            (ReadPosition::Unknown(query), Reading::No) => (Reading::Around, query.clone()),
            (&ReadPosition::At(next), Reading::Wanted)
                if next <= readable.start || self.boundary == Some(next) =>
            {
                let range = next.max(readable.start)..readable.end;
                (Reading::Onwards, Query::Chunks { range, backwards: false, max_bytes })
            }
            (&ReadPosition::At(next), Reading::Wanted) => {
                let range = readable.start..next + 1;
                (Reading::Around, Query::Chunks { range, backwards: true, max_bytes: 1 })
            }
            _ => return None,
        };
        self.reading = reading;
        Some(query)
    }

    /// `head` is the stream's first offset. Messages below it were dropped on purpose, and are not
    /// damage.
    pub fn finish_read(&mut self, loaded: Loaded, head: Seq) {
        let reading = std::mem::take(&mut self.reading);
        match loaded {
            Loaded::Seek(offset) => self.position = ReadPosition::At(offset),
            Loaded::Chunks { covered, chunks } => {
                let found = chunks.first().map_or(covered.end, |stored| stored.first);
                match &mut self.position {
                    ReadPosition::Unknown(_) => self.position = ReadPosition::At(found),
                    ReadPosition::At(next) if reading == Reading::Around => {
                        self.boundary = Some(*next);
                    }
                    ReadPosition::At(next) if found > head.max(*next) => {
                        tracing::error!(
                            next,
                            found,
                            "a stream's reader passes messages that were lost to damage"
                        );
                        *next = found;
                    }
                    ReadPosition::At(_) => {}
                }
                self.buffer = chunks
                    .into_iter()
                    .map(|stored| Cached::new(stored.first, stored.chunk))
                    .collect();
            }
            Loaded::Due { .. } | Loaded::Ids(_) => {}
        }
    }

    pub fn memory(&self) -> usize {
        self.buffer.iter().map(|cached| cached.chunk.cost()).sum()
    }

    pub fn evict(&mut self) {
        // The next offset may be within the chunk that is dropped.
        if let (ReadPosition::At(next), Some(cached)) = (&self.position, self.buffer.front())
            && (cached.first + 1..cached.end()).contains(next)
        {
            self.boundary = None;
        }
        self.buffer = VecDeque::new();
    }
}

/// The next run of messages in the chunk that pass the filter. If none does, the range is empty
/// and at the chunk's end.
fn next_wanted(options: &StreamOptions, cached: &Cached, from: u32, max_count: u32) -> Range<u32> {
    let end = cached.chunk.count();
    if options.filter.is_empty() {
        return from..end.min(from.saturating_add(max_count));
    }
    let rest = cached.chunk.part(&cached.index, from..end);
    let mut passes = (from..)
        .zip(rest.messages())
        .map(|(index, message)| (index, passes_filter(options, &message)));
    let Some((start, _)) = passes.find(|(_, passes)| *passes) else { return end..end };
    let more = passes.take(max_count as usize - 1).take_while(|(_, passes)| *passes).last();
    start..more.map_or(start, |(index, _)| index) + 1
}

fn passes_filter(options: &StreamOptions, message: &Message<'_>) -> bool {
    let value = message::properties(message).headers.and_then(|all| all.get(FILTER_HEADER));
    value
        .and_then(Value::as_string)
        .map_or(options.match_unfiltered, |value| options.filter.contains(value))
}
