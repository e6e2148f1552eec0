//! Acting on request batches from connections and on transfers from other queues.

use std::collections::BTreeMap;
use std::ops::Range;

use super::idempotence::{BatchHeader, RequestEffect};
use super::journal::Requester;
use super::lookups::{Known, PendingInput};
use super::{Moment, Shard};
use crate::data::{Chunk, IdHash, Query, QueueKey, Read, Seq};
use crate::ids::{ChannelId, SessionId};
use crate::rpc::delayed::DelayedRequest;
use crate::rpc::{
    Answer, Append, Forward, PublishSpan, QueueRequest, Request, RequestBatch, ShardEvent, Transfer,
};
use crate::status::DropReason;
use crate::turn::{Arrival, Origin, Pending, Phase};
use crate::{dedup, message};

impl Shard {
    /// Acts on an input at once, unless it or an earlier input of its sender has deduplication ids
    /// to look up.
    pub(super) fn receive(&mut self, input: PendingInput, moment: Moment<'_>) {
        let mut ids = BTreeMap::<QueueKey, Vec<IdHash>>::new();
        let mut scan = |key: QueueKey, chunk: &Chunk| {
            let hosted = self.queues.open(key, moment.catalog, moment.now);
            if hosted.is_some_and(|hosted| hosted.entry.settings.dedup.is_some()) {
                let found = chunk
                    .messages()
                    .filter_map(|message| dedup::id_of(&message::properties(&message)));
                ids.entry(key).or_default().extend(found);
            }
        };
        match &input {
            PendingInput::Transfers(transfers) => {
                for transfer in transfers {
                    transfer.chunks.iter().for_each(|chunk| scan(transfer.target, chunk));
                }
            }
            PendingInput::RequestBatch(request_batch) => {
                for request in &request_batch.requests {
                    if let Request::Queue(key, QueueRequest::Append(append)) = request {
                        scan(*key, &append.chunk);
                    }
                }
            }
        }
        ids.retain(|_, ids| !ids.is_empty());
        if ids.is_empty() && !self.lookups.has_waiting(input.sender()) {
            return self.act(input, &Known::new(), moment);
        }
        let journal = &mut self.services.journal;
        let ticket = self.lookups.park(input, ids.len(), journal.committed());
        for (queue, ids) in ids {
            journal.request_read(
                0,
                Requester::Lookup(queue, ticket),
                Read { queue, query: Query::Ids(ids) },
            );
        }
    }

    pub(super) fn act(&mut self, input: PendingInput, known: &Known, moment: Moment<'_>) {
        match input {
            PendingInput::RequestBatch(request_batch) => {
                self.request_batch(request_batch, known, moment);
            }
            PendingInput::Transfers(transfers) => {
                for transfer in transfers {
                    self.transfer(transfer, known, moment);
                }
            }
        }
    }

    fn request_batch(&mut self, request_batch: RequestBatch, known: &Known, moment: Moment<'_>) {
        let RequestBatch { session, seq, known_done, awaited, mut requests, .. } = request_batch;
        let mut pending = Pending { awaited, ..Pending::default() };
        if let Some(idempotence) = &self.idempotence {
            idempotence.skip_journalled(session, seq, &mut requests, &mut pending, &self.queues);
        }
        let effect =
            self.idempotence.as_ref().and_then(|_| requests.iter().map(RequestEffect::of).max());
        for request in requests {
            match request {
                Request::Queue(key, QueueRequest::Append(append)) => {
                    self.append(key, append, known, &mut pending, moment);
                }
                Request::Queue(key, request) => {
                    self.ask(session, key, request, &mut pending, moment);
                }
                Request::Release(channel) => {
                    for key in self.services.sessions.close_channel(session, channel) {
                        pending.removals.extend(self.release(session, channel, key, moment));
                    }
                }
                Request::ShuttingDown => self.services.sessions.note_shutdown(session),
                Request::Window(update) => self.services.sessions.update_window(session, update),
                Request::Flush { sync } => pending.position = self.services.journal.require(sync),
                Request::QueueStats(keys) => {
                    let timeline = &self.services.timekeeping.timeline;
                    pending.answer = Some(self.queues.stats(keys, timeline));
                }
            }
        }
        if let Some((idempotence, effect)) = self.idempotence.as_mut().zip(effect) {
            let journal = &mut self.services.journal;
            idempotence.record(
                BatchHeader { session, seq, known_done },
                effect,
                &mut pending,
                journal,
            );
        }
        // A session's request batches are done in order, so this one may wait behind lazy ones.
        if pending.awaited || pending.answer.is_some() {
            self.services.journal.hurry();
        }
        self.services.sessions.push(session, pending);
    }

    /// Takes in what another queue's outbox has sent, and answers with a receipt once that is
    /// committed.
    fn transfer(&mut self, transfer: Transfer, known: &Known, moment: Moment<'_>) {
        let Transfer { source, target, catalog_index, .. } = transfer;
        // This is a late copy from a deleted queue. The target may no longer know how much it has
        // received from that source.
        if moment.catalog.queue(source).is_none() {
            return;
        }
        let mut next = transfer.seqs.last().map_or(0, |last| last + 1);
        if let Some(hosted) = self.queues.touch(target).filter(|hosted| !hosted.machine.is_closed())
        {
            let is_mirrored = self.idempotence.is_some();
            let turn = &mut self.services.turn(moment);
            next = hosted
                .accept_transfer(transfer, known.get(&target), is_mirrored, turn)
                .unwrap_or(next);
        } else if transfer.is_at_least_once {
            // The source routes the messages anew once it sees that the target is gone.
            return;
        } else {
            self.services.count_deleted(transfer.seqs.len() as u64);
        }
        let receipt = Forward::Receipt { source, target, next, catalog_index };
        self.receipts.push_back((self.services.journal.require(false), receipt));
    }

    /// Releases what a channel has in a queue. Returns the queue's key if the queue is now closed.
    pub(super) fn release(
        &mut self,
        session: SessionId,
        channel: ChannelId,
        key: QueueKey,
        moment: Moment<'_>,
    ) -> Option<QueueKey> {
        let machine = &mut self.queues.touch(key)?.machine;
        machine.release((session, channel), &mut self.services.turn(moment));
        machine.is_closed().then_some(key)
    }

    fn append(
        &mut self,
        key: QueueKey,
        append: Append,
        known: &Known,
        pending: &mut Pending,
        moment: Moment<'_>,
    ) {
        let Append { chunk, flags, publishes, is_moved } = append;
        match pending.credit.last_mut() {
            Some((last, bytes)) if *last == key => *bytes += chunk.cost(),
            _ => pending.credit.push((key, chunk.cost())),
        }
        let Some(hosted) = self.queues.touch(key).filter(|hosted| !hosted.machine.is_closed())
        else {
            self.services.count_deleted(if is_moved { 0 } else { chunk.count().into() });
            return pending.removals.push(key);
        };
        let known_ids = known.get(&key);
        let arrival = Arrival {
            chunk,
            flags: Some(flags),
            is_durable: flags.persistent,
            origin: if is_moved { Origin::Move } else { Origin::Publisher },
            known_ids,
        };
        let intake = hosted.accept(arrival, &mut self.services.turn(moment));
        // No publisher waits for the writes of an eviction, so when the disk falls behind, every
        // publisher is made to wait.
        let journal = &mut self.services.journal;
        if intake.needs_batch
            || journal.outstanding_bytes() > 4 * self.services.limits.publish_credit_bytes
        {
            pending.position = journal.require(false);
        }
        pending.refusals.extend(refused_publishes(&publishes, &intake.refused));
        let duplicate = intake.has_duplicates.then_some(DropReason::Duplicate);
        let reason = duplicate.or((!intake.refused.is_empty()).then_some(DropReason::Refused));
        pending.declined.extend(reason.filter(|_| !publishes.is_empty()).map(|why| (key, why)));
    }

    /// Handles any request to a queue but an append.
    fn ask(
        &mut self,
        session: SessionId,
        key: QueueKey,
        request: QueueRequest,
        pending: &mut Pending,
        moment: Moment<'_>,
    ) {
        let Some(hosted) = self.queues.open(key, moment.catalog, moment.now) else {
            pending.answer =
                request.is_question().then_some(Answer::Gone).or(pending.answer.take());
            return;
        };
        match &request {
            QueueRequest::Browse(span) => {
                pending.answer = hosted.browse(session, span);
                return;
            }
            QueueRequest::Extent
            | QueueRequest::Inspect
            | QueueRequest::Delayed(DelayedRequest::Browse(_)) => {}
            _ => hosted.note_use(moment.now),
        }
        let machine = &mut hosted.machine;
        if !request.is_question() {
            machine.request(session, request, &mut self.services.turn(moment));
            return;
        }
        match request {
            QueueRequest::Cancel(id) => self.services.sessions.forget_stalled(session, id),
            QueueRequest::Purge | QueueRequest::PurgeDeadLetters => {
                pending.position = self.services.journal.require(false);
            }
            _ => {}
        }
        let turn = &mut self.services.turn(moment);
        // Messages that were published earlier in this turn go to waiting consumers first.
        machine.dispatch(turn);
        let counts = machine.counts();
        pending.answer = match request {
            _ if machine.is_closed() => Some(Answer::Gone),
            QueueRequest::Delete { if_empty: true, .. }
                if counts.messages > 0 || machine.has_waiting_messages() =>
            {
                Some(Answer::NotEmpty)
            }
            // A node that has not been heard from may have consumers.
            QueueRequest::Delete { if_unused: true, .. }
                if counts.consumers > 0 || turn.phase != Phase::Complete =>
            {
                Some(Answer::InUse)
            }
            QueueRequest::Delete { .. } => {
                machine.close();
                Some(counts.into())
            }
            request => machine.request(session, request, turn),
        };
        if machine.is_closed() {
            pending.removals.push(key);
        }
    }

    /// Repeats a request whose answer was lost with the previous leader.
    pub(super) fn ask_again(
        &mut self,
        session: SessionId,
        key: QueueKey,
        question: QueueRequest,
        moment: Moment<'_>,
    ) {
        if !self.services.sessions.contains(session) {
            return;
        }
        let mut pending = Pending::default();
        self.ask(session, key, question.clone(), &mut pending, moment);
        match pending.answer {
            // No client is told that a queue is gone until the catalog has removed it.
            Some(Answer::Gone) if self.queues.is_closed(key) => {
                self.takeover.keep_question((session, key, question));
            }
            Some(answer) => self.services.sessions.notify(session, ShardEvent::Answer(answer)),
            None => {}
        }
    }
}

/// The publish numbers of the refused messages of a chunk. Both lists are in order.
fn refused_publishes(
    spans: &[PublishSpan],
    refused: &[Range<u32>],
) -> Vec<(ChannelId, Range<Seq>)> {
    let mut publishes: Vec<(ChannelId, Range<u64>)> = Vec::new();
    for index in refused.iter().cloned().flatten() {
        let found = spans.partition_point(|span| span.messages.end <= index);
        let Some(span) = spans.get(found).filter(|span| span.messages.contains(&index)) else {
            continue;
        };
        let number = span.first_publish + u64::from(index - span.messages.start);
        match publishes.last_mut() {
            Some((channel, last)) if (*channel, last.end) == (span.channel, number) => {
                last.end += 1;
            }
            _ => publishes.push((span.channel, number..number + 1)),
        }
    }
    publishes
}
