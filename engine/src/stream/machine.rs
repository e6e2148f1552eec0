//! A stream as its shard sees it.

use std::ops::Range;
use std::sync::Arc;

use super::Stream;
use super::reader::Reader;
use crate::catalog::QueueEntry;
use crate::data::{Index, Loaded, Query, Seq, State, StoredChunk, Tally, Tier, Write};
use crate::ids::SessionId;
use crate::queue::Machine;
use crate::rpc::{
    Answer, BrowsedRun, ConsumerEvent, Holding, Outcome, Page, QueueRequest, ShardEvent, Span,
    Subscription,
};
use crate::status::{Counter, QueueStatus};
use crate::turn::{
    Arrival, ConsumerKey, Counts, Holder, Intake, Origin, Purpose, ReadAhead, Sessions, Turn, Work,
};

impl Machine for Stream {
    fn accept(&mut self, arrival: Arrival<'_>, turn: &mut Turn<'_>) -> Intake {
        let ttl = self.entry.settings.dedup.and_then(|dedup| dedup.ttl);
        let count = arrival.chunk.count();
        let new = if ttl.is_none() || arrival.origin == Origin::Move {
            Some(arrival.chunk)
        } else {
            self.without_repeats(&arrival, ttl, turn)
        };
        let has_duplicates = new.as_ref().is_none_or(|new| new.count() < count);
        if let Some(chunk) = new {
            self.append(chunk, turn);
        }
        Intake { needs_batch: true, has_duplicates, ..Intake::default() }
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

    fn release(&mut self, holder: Holder, turn: &mut Turn<'_>) {
        let is_gone = |&(session, id): &ConsumerKey| (session, id.channel) == holder;
        let gone = self.readers.iter().filter(|(key, _)| is_gone(key));
        turn.sessions.settled(holder.0, gone.map(|(_, reader)| reader.unacked_count).sum());
        self.save_cursors(|key, _| is_gone(key));
    }

    fn attach(&mut self, session: SessionId, it: Subscription, turn: &mut Turn<'_>) -> bool {
        let stream = it.options.stream.unwrap_or_default();
        if let Some(name) = &stream.cursor {
            // One that is leaving yields to any other.
            let has_rival = self.readers.values().any(|other| other.cursor() == Some(name));
            if (it.is_leaving && has_rival) || !self.take_cursor(name) {
                return false;
            }
        }
        let mut reader =
            Reader::new(it.options.prefetch, *stream, None, &self.retention.offsets, turn);
        reader.first_returned = it.first_returned;
        reader.is_cancelled = it.is_leaving;
        self.readers.insert((session, it.id), reader);
        turn.sessions.enrol(session, it.id.channel, self.entry.record.key);
        true
    }

    fn reclaim(&mut self, session: SessionId, holding: Holding, turn: &mut Turn<'_>) {
        if let Some(reader) = holding.consumer.and_then(|id| self.readers.get_mut(&(session, id))) {
            turn.sessions
                .hold(session, holding.messages.end.saturating_sub(holding.messages.start));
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
            reader.deliver(
                key,
                self.entry.record.key,
                &readable,
                &self.recent,
                turn.sessions,
                turn.now,
            );
            self.counters[Counter::Deliver] += reader.unacked_count - before;
        }
        let limit = if self.readers.is_empty() { 0 } else { turn.limits.queue_memory_bytes };
        while self.recent_memory > limit
            && let Some(oldest) = self.recent.front().filter(|it| it.end() <= self.committed_tail)
        {
            self.recent_memory -= oldest.chunk.cost();
            self.recent.pop_front();
        }
        self.save_cursors(|_, reader| reader.is_finished());
    }

    fn collect(&mut self, read_ahead: ReadAhead, turn: &mut Turn<'_>, work: &mut Work) {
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

    fn runs_of(&self, stored: StoredChunk, range: &Range<Seq>, page: &mut Page) {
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
        for ((session, id), reader) in self.readers {
            sessions.settled(session, reader.unacked_count);
            sessions.notify(session, ShardEvent::Consumer(id, ConsumerEvent::Cancelled));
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
