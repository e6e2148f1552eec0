//! Acting on a hand-off.

use std::time::Instant;

use lebre_store::QueueKey;

use super::Shard;
use super::sessions::Pending;
use crate::catalog::Catalog;
use crate::handoff::{
    Answer, ChannelId, Handoff, Notice, QueueRequest, Request, SessionId, chunk_cost,
};

impl Shard {
    pub(super) fn handoff(&mut self, handoff: Handoff, catalog: &Catalog, now: Instant) {
        let Handoff { session, seq, catalog_index, awaited, requests } = handoff;
        assert!(catalog.index() >= catalog_index, "the driver waits for the catalog");
        if !self.sessions.accept(session, seq) {
            return;
        }
        let mut pending = Pending { awaited, ..Pending::default() };
        for request in requests {
            match request {
                Request::Queue(key, request) => {
                    self.queue_request(session, key, request, &mut pending, catalog, now);
                }
                Request::Release(channel) => {
                    for key in self.sessions.close_channel(session, channel) {
                        pending.removals.extend(self.release(session, channel, key));
                    }
                }
                Request::Window(bytes) => self.sessions.open_window(session, bytes),
                Request::Flush { sync } => {
                    pending.position = self.log.open_position();
                    self.log.require(sync);
                }
            }
        }
        self.sessions.push(session, pending);
    }

    /// Returns the queue's key if it is now closed.
    pub(super) fn release(
        &mut self,
        session: SessionId,
        channel: ChannelId,
        key: QueueKey,
    ) -> Option<QueueKey> {
        let queue = &mut self.queues.touch(key)?.queue;
        queue.release((session, channel), &mut self.sessions);
        queue.closed.then_some(key)
    }

    fn queue_request(
        &mut self,
        session: SessionId,
        key: QueueKey,
        request: QueueRequest,
        pending: &mut Pending,
        catalog: &Catalog,
        now: Instant,
    ) {
        if let QueueRequest::Append { chunk, .. } = &request {
            match pending.credit.last_mut() {
                Some((last, bytes)) if *last == key => *bytes += chunk_cost(chunk),
                _ => pending.credit.push((key, chunk_cost(chunk))),
            }
        }
        let queue = self.queues.open(key, catalog).map(|tenant| &mut tenant.queue);
        let Some(queue) = queue.filter(|queue| !queue.closed) else {
            pending.removals.push(key);
            if request.is_question() {
                pending.answer = Some(Answer::Gone);
            }
            return;
        };
        let (sessions, log) = (&mut self.sessions, &mut self.log);
        if request.is_question() {
            // What was published earlier in this turn goes to waiting consumers first.
            queue.dispatch(log.committed(), sessions);
        }
        let counts = Answer::Counts {
            messages: queue.backlog.ready_count(),
            consumers: queue.consumers.len(),
        };
        match request {
            QueueRequest::Append { chunk, persistent } => {
                let (limit, position) = (self.limits.queue_memory_bytes, log.open_position());
                if queue.append(chunk, persistent, limit, position, now) {
                    pending.position = position;
                }
            }
            QueueRequest::Settle(settlement) => queue.settle(session, &settlement, sessions),
            QueueRequest::Consume(id, options) => {
                // Not held back with the hand-off, because it must precede the first delivery.
                let answer = queue.consume(session, id, options, sessions);
                sessions.notify(session, Notice::Answer(answer));
            }
            QueueRequest::Cancel(id) => {
                queue.cancel(session, id);
                sessions.forget_stalled(session, id);
                pending.answer = Some(Answer::Done);
            }
            QueueRequest::Get { channel, no_ack } => {
                queue.get((session, channel), no_ack, sessions);
            }
            QueueRequest::Inspect => pending.answer = Some(counts),
            QueueRequest::Purge => {
                queue.backlog.purge();
                pending.position = log.open_position();
                log.require(false);
                pending.answer = Some(counts);
            }
            QueueRequest::Delete { if_empty: true, .. } if queue.backlog.ready_count() > 0 => {
                pending.answer = Some(Answer::NotEmpty);
            }
            QueueRequest::Delete { if_unused: true, .. } if !queue.consumers.is_empty() => {
                pending.answer = Some(Answer::InUse);
            }
            QueueRequest::Delete { .. } => {
                queue.closed = true;
                pending.answer = Some(counts);
            }
            QueueRequest::Meter(id, metered) => {
                queue.consumers.meter((session, id), metered, sessions);
            }
            QueueRequest::Grant(id, count) => queue.consumers.grant((session, id), count),
        }
        if queue.closed {
            pending.removals.push(key);
        }
    }
}
