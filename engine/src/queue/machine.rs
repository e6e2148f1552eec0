//! A queue as its shard sees it.

use std::ops::Range;
use std::sync::Arc;

use super::claims::Claim;
use super::departure::Fate;
use super::outbox::Patience;
use super::{Dormant, Queue};
use crate::backlog::Backlog;
use crate::catalog::QueueEntry;
use crate::catalog::settings::{Discipline, Overflow};
use crate::data::{Index, Loaded, Millis, Query, QueueKey, Seq, StoredChunk, Tally, Write};
use crate::ids::{ConsumerId, SessionId};
use crate::limits::Limits;
use crate::queue::Machine;
use crate::rpc::delayed::DelayedRequest;
use crate::rpc::{
    Answer, ConsumerEvent, Holding, Page, QueueRequest, ShardEvent, Span, Subscription,
};
use crate::status::QueueStatus;
use crate::turn::{
    Arrival, ConsumerKey, Counts, Holder, Intake, Needed, Phase, Purpose, ReadAhead, Sessions,
    Turn, Work,
};

impl Machine for Queue {
    fn accept(&mut self, arrival: Arrival<'_>, turn: &mut Turn<'_>) -> Intake {
        self.take_in(arrival, turn)
    }

    fn request(
        &mut self,
        session: SessionId,
        request: QueueRequest,
        turn: &mut Turn<'_>,
    ) -> Option<Answer> {
        match request {
            QueueRequest::Settle(settlement) => self.settle(session, &settlement, turn),
            QueueRequest::Consume(id, options) => {
                let is_added = self.consumers.add((session, id), &options);
                if is_added {
                    self.enrol((session, id.channel), turn);
                }
                // Not held back with the request batch, because it must precede the first delivery.
                let answer = if is_added { Answer::Done } else { Answer::InUse };
                turn.sessions.notify(session, ShardEvent::Answer(answer));
            }
            QueueRequest::Cancel(id) => {
                self.remove_consumers(session, id, id, turn);
                return Some(Answer::Done);
            }
            QueueRequest::Get { channel, no_ack } => {
                self.enrol((session, channel), turn);
                self.getters.push_back(((session, channel), no_ack));
            }
            QueueRequest::Inspect => {
                self.last_used = turn.now;
                let counts = Counts { consumers: self.consumers.declared_len(), ..self.counts() };
                return Some(counts.into());
            }
            QueueRequest::Purge => {
                let counts = self.counts();
                self.purge(turn);
                return Some(counts.into());
            }
            QueueRequest::Meter(id, metered) => {
                self.consumers.meter((session, id), metered, turn.sessions);
            }
            QueueRequest::Grant(id, count) => self.consumers.grant((session, id), count),
            QueueRequest::Extent => {
                let outbox = self.outbox.as_ref().map(|outbox| &outbox.lane);
                let lanes = self.lanes.iter().chain(outbox);
                return Some(Answer::Extent(
                    lanes.map(Backlog::extent).collect(),
                    turn.timeline.clone().into(),
                ));
            }
            QueueRequest::Claim { channel, range, max_count } => {
                self.enrol((session, channel), turn);
                self.claims.push(Claim { holder: (session, channel), range, max_count });
            }
            QueueRequest::PurgeDeadLetters => {
                return Some(Counts { messages: self.purge_outbox(turn), ..self.counts() }.into());
            }
            QueueRequest::Delayed(request) => {
                if let DelayedRequest::Claim(channel, _) = request {
                    self.enrol((session, channel), turn);
                }
                return self.schedule.request(session, request);
            }
            QueueRequest::Append(_) | QueueRequest::Delete { .. } | QueueRequest::Browse(_) => {}
        }
        None
    }

    fn release(&mut self, holder @ (session, channel): Holder, turn: &mut Turn<'_>) {
        let [first, last] = [0, u64::MAX].map(|serial| ConsumerId { channel, serial });
        self.remove_consumers(session, first, last, turn);
        self.getters.retain(|(getter, _)| *getter != holder);
        self.claims.retain(|claim| claim.holder != holder);
        self.reclaims.retain(|reclaim| reclaim.holder != holder);
        self.forget_reserved(|own| own == holder, turn);
        self.schedule.release(holder);
        for (range, _) in self.holders.remove(&holder).into_iter().flatten() {
            turn.sessions.settled(session, range.end - range.start);
            match self.outbox_of(range.start) {
                Some(outbox) => outbox.end_claim(range, false),
                None => self.take_back(range, true, turn),
            }
        }
    }

    fn attach(&mut self, session: SessionId, it: Subscription, turn: &mut Turn<'_>) -> bool {
        self.follow(turn.phase);
        self.enrol((session, it.id.channel), turn);
        self.consumers.attach(session, &it)
    }

    fn reclaim(&mut self, session: SessionId, holding: Holding, turn: &mut Turn<'_>) {
        self.enrol((session, holding.channel), turn);
        self.begin_reclaim(session, holding, turn);
    }

    fn must_read(&mut self, needed: &Needed) -> bool {
        self.read_reserved(needed)
    }

    fn is_reclaiming(&self) -> bool {
        !self.reclaims.is_empty()
    }

    fn resume(&mut self, consumer: ConsumerKey) {
        self.consumers.resume(consumer);
    }

    fn loaded(&mut self, purpose: Purpose, loaded: Loaded, turn: &mut Turn<'_>) {
        match (purpose, loaded) {
            (Purpose::Lane(lane), Loaded::Chunks { covered, chunks }) => {
                let end =
                    chunks.iter().map(|stored| stored.range().end).fold(covered.end, Seq::max);
                let span = covered.start..end;
                if let Some(lane) = self.all_lanes().find(|backlog| backlog.lane() == lane) {
                    lane.finish_read(covered, chunks);
                }
                self.hold_reserved(lane, span, turn);
            }
            (_, Loaded::Due { mut messages, mut next }) => {
                if self.schedule.is_reading_due() {
                    let bytes = messages.iter().map(|delayed| delayed.chunk.size()).sum();
                    match self.waking_reservation.take(bytes, turn) {
                        Some(share) => turn.batch_shares.push(share),
                        // They stay on disk, and are read again when the node has memory for them.
                        None => next = messages.drain(..).map(|delayed| delayed.key).next(),
                    }
                }
                let taken = self.schedule.finish_read(messages, next, turn.sessions);
                for delayed in taken.due {
                    self.wake(delayed, turn);
                }
                for delayed in taken.moved {
                    self.forget_ids_of(&delayed, turn);
                }
            }
            _ => {}
        }
    }

    fn forwarded(&mut self, target: QueueKey, next: Seq, catalog_index: u64) {
        if let Some(outbox) = &mut self.outbox {
            outbox.forwarded(target, next, catalog_index);
        }
    }

    fn dispatch(&mut self, turn: &mut Turn<'_>) {
        self.follow(turn.phase);
        if turn.phase == Phase::Gathering {
            // A letter must be in the batch that takes it from its place.
            if let Some(outbox) = &mut self.outbox {
                outbox.seal(turn);
            }
            return self.serve_reclaims(turn);
        }
        if self.is_closed {
            self.see_off(turn);
        } else {
            self.serve(turn);
        }
        let is_claim_waiting = self.is_outbox_wanted();
        if let Some(outbox) = &mut self.outbox {
            outbox.is_claim_waiting = is_claim_waiting;
            let patience = match self.entry.settings.is_at_least_once() {
                _ if self.is_closed || self.entry.owner.is_some() => Patience::None,
                true => Patience::Insistent,
                false => Patience::Usual,
            };
            outbox.forward(&self.entry, patience, turn);
        }
    }

    fn collect(&mut self, read_ahead: ReadAhead, turn: &mut Turn<'_>, work: &mut Work) {
        if turn.phase == Phase::Complete {
            self.check_use(turn.now, work);
        }
        work.discards = std::mem::take(&mut self.discards);
        self.update_pacing(turn);
        if let Some(time) = self.paced_until.filter(|_| self.is_pacing) {
            work.wake_by(time);
        }
        self.move_horizons(turn);
        let is_fifo = self.entry.settings.discipline == Discipline::Fifo;
        let mut ahead_bytes = if is_fifo && self.has_takers() { read_ahead.ahead_bytes } else { 0 };
        for lane in self.all_lanes() {
            lane.collect_writes(work);
            let query = lane.start_read(ahead_bytes, read_ahead.max_bytes);
            work.reads.extend(query.map(|query| (Purpose::Lane(lane.lane()), query)));
            // Only the lane that is being served reads ahead.
            if lane.ready().count > 0 {
                ahead_bytes = 0;
                lane.oldest_expiry
                    .filter(|time| (turn.now + 1..Millis::MAX).contains(time))
                    .inspect(|time| work.wake_by(*time));
            }
        }
        let max_bytes = (!self.waking_reservation.must_wait(turn)).then_some(read_ahead.max_bytes);
        self.schedule.collect(max_bytes, turn.now, self.entry.is_stored(), work);
        self.waking_reservation.collect(turn.now, work);
        self.leaving_reservation.collect(turn.now, work);
        self.dedup.collect(turn, work);
        let is_empty = || self.lanes.iter().all(Backlog::is_empty) && self.schedule.is_empty();
        self.ttls.collect(is_empty, self.entry.is_stored(), &mut work.writes);
        if let Some(outbox) = &mut self.outbox {
            outbox.collect(turn.now, work);
        }
    }

    fn counts(&self) -> Counts {
        // What is over the limit is about to be delivered or dropped.
        let settings = &self.entry.settings;
        let limit = settings.max_length.filter(|_| settings.overflow == Overflow::DropHead);
        let messages = self.lanes.ready().count.min(limit.unwrap_or(u64::MAX));
        Counts { messages, consumers: self.consumers.len() }
    }

    fn has_waiting_messages(&self) -> bool {
        let is_at_least_once = self.entry.settings.is_at_least_once();
        // Other dead letters go on to their targets before the queue is removed.
        !self.schedule.is_empty()
            || self
                .leaving
                .iter()
                .any(|(_, fate)| is_at_least_once || matches!(fate, Fate::Retry { .. }))
            || self
                .outbox
                .as_ref()
                .is_some_and(|outbox| outbox.has_waiting_letters(is_at_least_once))
    }

    fn status(&mut self) -> QueueStatus {
        let outbox = self.outbox.as_mut().map(|outbox| outbox.lane.ready() + outbox.lane.held());
        let durable = self.all_lanes().map(|lane| lane.durable()).sum::<Tally>();
        QueueStatus {
            ready: Tally { count: self.counts().messages, ..self.lanes.ready() },
            unacked: self.lanes.iter_mut().map(Backlog::held).sum(),
            delayed: self.schedule.waiting(),
            persistent: durable + self.schedule.durable(),
            forwarding: outbox.unwrap_or_default(),
            consumers: self.consumers.len(),
            active_consumer: self.consumers.active(),
            counters: self.counters,
            ..QueueStatus::default()
        }
    }

    fn browse(&self, span: &Span) -> Result<Page, Query> {
        self.find_backlog(span.range.start).map_or(Ok(Page::default()), |lane| lane.browse(span))
    }

    fn runs_of(&self, stored: StoredChunk, range: &Range<Seq>, page: &mut Page) {
        if let Some(lane) = self.find_backlog(stored.first) {
            lane.runs_of(stored, range, page);
        }
    }

    fn reconfigure(&mut self, entry: Arc<QueueEntry>, turn: &Turn<'_>) {
        let old = std::mem::replace(&mut self.entry, entry);
        let old = &old.settings;
        let new = &self.entry.settings;
        self.ttls.set(new.message_ttl, turn.now);
        if new.expires != old.expires {
            self.last_used = turn.now;
        }
        if self.dedup.reconfigure(old.dedup, new.dedup, turn.position) {
            self.held_ids.clear();
        }
    }

    fn holds_back_publishers(&self) -> bool {
        !self.is_closed && (self.is_pacing || self.must_drop())
    }

    fn is_spilling(&self, limits: &Limits) -> bool {
        self.lanes.iter().any(|lane| lane.is_paged_beyond(limits.queue_memory_bytes))
    }

    fn dormant(&self) -> Option<Dormant> {
        self.to_dormant()
    }

    fn is_forwarding(&self) -> bool {
        !self.leaving.is_empty() || self.outbox.as_ref().is_some_and(|outbox| !outbox.is_empty())
    }

    fn close(&mut self) {
        self.is_closed = true;
    }

    fn is_closed(&self) -> bool {
        self.is_closed
    }

    fn memory(&self) -> usize {
        let outbox = self.outbox.as_ref().map(|outbox| &outbox.lane);
        self.lanes.iter().chain(outbox).map(Backlog::memory).sum()
    }

    fn evict(&mut self) {
        self.all_lanes().for_each(Backlog::evict);
    }

    fn remove(self: Box<Self>, sessions: &mut Sessions, writes: &mut Vec<Write>) {
        for (session, id) in self.consumers.keys() {
            sessions.notify(session, ShardEvent::Consumer(id, ConsumerEvent::Cancelled));
        }
        let getters = self.getters.into_iter().map(|(holder, _)| holder);
        for (session, _) in getters.chain(self.claims.into_iter().map(|claim| claim.holder)) {
            sessions.notify(session, ShardEvent::Answer(Answer::Gone));
        }
        for ((session, channel), held) in self.holders {
            sessions.settled(session, held.iter().map(|(range, _)| range.end - range.start).sum());
            sessions.withdraw(session, channel, self.entry.record.key);
        }
        for lane in self.lanes.into_vec().into_iter().chain(self.outbox.map(|outbox| outbox.lane)) {
            lane.discard(writes);
        }
        self.schedule.discard(sessions, writes);
        self.ttls.discard(writes);
        writes.extend(self.entry.settings.dedup.map(|_| Write::Clear(Index::Ids)));
    }
}
