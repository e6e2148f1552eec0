//! Acting on request batches from connections and transfers from other queues.

use std::collections::BTreeMap;
use std::ops::Range;

use super::log::Asker;
use super::lookups::{Errand, Known};
use super::repeats::Weight;
use super::{Moment, Shard};
use crate::data::{Chunk, IdHash, Query, QueueKey, Read, Seq};
use crate::ids::{ChannelId, SessionId};
use crate::rpc::delayed::DelayedRequest;
use crate::rpc::{Answer, Append, QueueRequest, Receipt, Request, RequestBatch};
use crate::status::DropReason;
use crate::turn::{Arrival, Origin, Pending, Phase};
use crate::{dedup, message};

impl Shard {
    /// Acts on an errand, at once unless it has ids to look up or one before it has.
    pub(super) fn receive(&mut self, errand: Errand, moment: Moment<'_>) {
        let mut ids = BTreeMap::<QueueKey, Vec<IdHash>>::new();
        let mut scan = |key: QueueKey, chunk: &Chunk| {
            let tenant = self.queues.open(key, moment.catalog, moment.now);
            if tenant.is_some_and(|tenant| tenant.entry.settings.dedup.is_some()) {
                let found =
                    chunk.messages().filter_map(|it| dedup::id_of(&message::properties(&it)));
                ids.entry(key).or_default().extend(found);
            }
        };
        match &errand {
            Errand::Transfers(transfers) => {
                for transfer in transfers {
                    transfer.chunks.iter().for_each(|chunk| scan(transfer.target, chunk));
                }
            }
            Errand::RequestBatch(request_batch) => {
                for request in &request_batch.requests {
                    if let Request::Queue(key, QueueRequest::Append(append)) = request {
                        scan(*key, &append.chunk);
                    }
                }
            }
        }
        ids.retain(|_, ids| !ids.is_empty());
        if ids.is_empty() && !self.lookups.has_line(errand.sender()) {
            return self.act(errand, &Known::new(), moment);
        }
        let log = &mut self.services.log;
        let ticket = self.lookups.park(errand, ids.len(), log.committed());
        for (queue, ids) in ids {
            log.request_read(
                0,
                Asker::Lookup(queue, ticket),
                Read { queue, query: Query::Ids(ids) },
            );
        }
    }

    pub(super) fn act(&mut self, errand: Errand, known: &Known, moment: Moment<'_>) {
        match errand {
            Errand::RequestBatch(request_batch) => self.request_batch(request_batch, known, moment),
            Errand::Transfers(transfers) => {
                for transfer in transfers {
                    self.transfer(transfer, known, moment);
                }
            }
        }
    }

    fn request_batch(&mut self, request_batch: RequestBatch, known: &Known, moment: Moment<'_>) {
        let RequestBatch { session, seq, known_done, awaited, mut requests, .. } = request_batch;
        let mut pending = Pending { awaited, ..Pending::default() };
        self.skip_journalled(session, seq, &mut requests, &mut pending);
        let weight = self.mirror.as_ref().and_then(|_| requests.iter().map(Weight::of).max());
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
                Request::Flush { sync } => pending.position = self.services.log.require(sync),
                Request::QueueStats(keys) => pending.answer = Some(self.survey(keys)),
            }
        }
        if let Some(weight) = weight {
            self.journal_progress((session, seq, known_done), weight, &mut pending);
        }
        self.services.sessions.push(session, pending);
    }

    /// Returns the queue's key if it is now closed.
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
        let Append { chunk, flags, receipts, is_moved } = append;
        match pending.credit.last_mut() {
            Some((last, bytes)) if *last == key => *bytes += chunk.cost(),
            _ => pending.credit.push((key, chunk.cost())),
        }
        let Some(tenant) = self.queues.touch(key).filter(|it| !it.machine.is_closed()) else {
            self.count_deleted(if is_moved { 0 } else { chunk.count().into() });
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
        let intake = tenant.accept(arrival, &mut self.services.turn(moment));
        // Evictions are nobody's writes, so when the disk falls behind, every publisher waits.
        let log = &mut self.services.log;
        if intake.needs_batch
            || log.outstanding_bytes() > 4 * self.services.limits.publish_credit_bytes
        {
            pending.position = log.require(false);
        }
        pending.refusals.extend(refused_publishes(&receipts, &intake.refused));
        let duplicate = intake.has_duplicates.then_some(DropReason::Duplicate);
        let reason = duplicate.or((!intake.refused.is_empty()).then_some(DropReason::Refused));
        pending.declined.extend(reason.filter(|_| !receipts.is_empty()).map(|why| (key, why)));
    }

    pub(super) fn ask(
        &mut self,
        session: SessionId,
        key: QueueKey,
        request: QueueRequest,
        pending: &mut Pending,
        moment: Moment<'_>,
    ) {
        let Some(tenant) = self.queues.open(key, moment.catalog, moment.now) else {
            pending.answer =
                request.is_question().then_some(Answer::Gone).or(pending.answer.take());
            return;
        };
        match &request {
            QueueRequest::Browse(span) => {
                pending.answer = tenant.browse(session, span);
                return;
            }
            QueueRequest::Extent
            | QueueRequest::Inspect
            | QueueRequest::Delayed(DelayedRequest::Browse(_)) => {}
            _ => tenant.note_use(moment.now),
        }
        let machine = &mut tenant.machine;
        if !request.is_question() {
            machine.request(session, request, &mut self.services.turn(moment));
            return;
        }
        match request {
            QueueRequest::Cancel(id) => self.services.sessions.forget_stalled(session, id),
            QueueRequest::Purge | QueueRequest::PurgeDeadLetters => {
                pending.position = self.services.log.require(false);
            }
            _ => {}
        }
        let turn = &mut self.services.turn(moment);
        // What was published earlier in this turn goes to waiting consumers first.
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
}

/// The publish numbers of the refused messages of a chunk. Both lists are in order.
fn refused_publishes(receipts: &[Receipt], refused: &[Range<u32>]) -> Vec<(ChannelId, Range<Seq>)> {
    let mut publishes: Vec<(ChannelId, Range<u64>)> = Vec::new();
    for index in refused.iter().cloned().flatten() {
        let found = receipts.partition_point(|receipt| receipt.messages.end <= index);
        let Some(receipt) = receipts.get(found).filter(|it| it.messages.contains(&index)) else {
            continue;
        };
        let number = receipt.first_publish + u64::from(index - receipt.messages.start);
        match publishes.last_mut() {
            Some((channel, last)) if (*channel, last.end) == (receipt.channel, number) => {
                last.end += 1;
            }
            _ => publishes.push((receipt.channel, number..number + 1)),
        }
    }
    publishes
}
