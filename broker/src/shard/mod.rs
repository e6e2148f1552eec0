//! A shard owns many queues and one journal. It is a state machine: events and the time go in,
//! and at the end of each turn, effects come out.

mod log;
mod queues;
mod requests;
mod sessions;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Instant;

use lebre_store::{Batch, QueueKey, QueueState, Read};

use self::log::Log;
use self::queues::Queues;
pub(crate) use self::sessions::Sessions;
use crate::catalog::Catalog;
use crate::handoff::{Report, SessionId};
use crate::limits::Limits;
use crate::queue::{Backlog, Queue, Writes};
use crate::seams::ShardEvent;

#[derive(Debug)]
pub struct Shard {
    number: u16,
    limits: Limits,
    queues: Queues,
    sessions: Sessions,
    log: Log,
    /// When queues must stop withholding credit.
    pacing_ends: BinaryHeap<Reverse<(Instant, QueueKey)>>,
}

#[derive(Debug, Default)]
pub struct Effects {
    /// For the journal, which answers with [`ShardEvent::Committed`].
    pub batch: Option<Batch>,
    /// For the journal, which answers each with [`ShardEvent::Loaded`].
    pub reads: Vec<Read>,
    /// To be deleted from the catalog, which answers with [`ShardEvent::QueueRemoved`].
    pub closed_queues: Vec<QueueKey>,
    pub reports: Vec<(SessionId, Report)>,
}

impl Shard {
    /// Opens a shard from its queues' stored states. No message is read.
    pub fn open(
        number: u16,
        limits: Limits,
        catalog: &Catalog,
        states: impl IntoIterator<Item = (QueueKey, QueueState)>,
    ) -> Self {
        let (mut queues, mut log) = (Queues::new(), Log::default());
        for (key, state) in states {
            let backlog = Backlog::restored(state);
            match catalog.queue(key) {
                Some(entry) => queues.insert(key, Queue::new(entry, backlog)),
                // A crash came between the queue's deletion and that of its messages.
                None => log.add(key, Writes { writes: backlog.discard(), sync: false }),
            }
        }
        let sessions = Sessions::new(limits);
        Self { number, limits, queues, sessions, log, pacing_ends: BinaryHeap::new() }
    }

    /// `catalog` must be at least as new as any that the event's sender saw.
    pub fn handle(&mut self, event: ShardEvent, catalog: &Catalog, now: Instant) {
        match event {
            ShardEvent::Handoff(handoff) => self.handoff(handoff, catalog, now),
            ShardEvent::Detached(session) => {
                for (channel, keys) in self.sessions.remove(session) {
                    for key in keys {
                        self.release(session, channel, key);
                    }
                }
            }
            ShardEvent::Committed => {
                for key in self.log.commit() {
                    self.queues.touch(key);
                }
            }
            ShardEvent::Loaded(loaded) => {
                self.log.finish_read();
                if let Some(tenant) = self.queues.touch(loaded.queue) {
                    tenant.queue.backlog.finish_read(loaded);
                }
            }
            ShardEvent::QueueRemoved(key) => {
                let Some(tenant) = self.queues.remove(key) else { return };
                for (session, bytes) in tenant.withheld {
                    self.sessions.return_credit(session, bytes);
                }
                let writes = tenant.queue.remove(&mut self.sessions);
                self.log.add(key, Writes { writes, sync: false });
            }
        }
    }

    /// When the next turn is due if no event comes first.
    pub fn deadline(&self) -> Option<Instant> {
        self.pacing_ends.peek().map(|Reverse((when, _))| *when)
    }

    /// The bytes that bodies take in memory.
    pub fn memory(&self) -> usize {
        self.queues.memory()
    }

    /// Acts on all the events since the last turn at once.
    pub fn finish_turn(&mut self, memory_budget: usize, now: Instant, effects: &mut Effects) {
        while let Some(&Reverse((when, key))) = self.pacing_ends.peek()
            && when <= now
        {
            self.pacing_ends.pop();
            self.queues.touch(key);
        }
        self.resume_stalled();
        let committed = self.log.committed();
        self.queues
            .for_each_touched(|_, tenant| tenant.queue.dispatch(committed, &mut self.sessions));
        self.queues.evict_to_fit(memory_budget, self.log.open_position());
        self.collect_work(memory_budget, now, effects);
        self.queues.end_turn();
        effects.batch = self.log.submit();
        effects.reads.extend(std::iter::from_fn(|| self.log.next_read()));
        self.report(now, effects);
    }

    fn resume_stalled(&mut self) {
        for (session, stalled) in self.sessions.take_resumable() {
            for &(key, consumer) in &stalled {
                if let Some(tenant) = self.queues.touch(key) {
                    tenant.queue.consumers.resume((session, consumer));
                }
            }
            // The queue that filled the window stalled first. It goes after the others, so that
            // it cannot keep the window to itself.
            for &(key, _) in stalled.iter().filter(|(key, _)| *key != stalled[0].0) {
                if let Some(tenant) = self.queues.get(key) {
                    tenant.queue.dispatch(self.log.committed(), &mut self.sessions);
                }
            }
        }
    }

    fn collect_work(&mut self, memory_budget: usize, now: Instant, effects: &mut Effects) {
        let limit = self.limits.queue_memory_bytes;
        // When memory is short, what is read ahead would only be evicted again.
        let is_roomy = self.queues.memory() < memory_budget / 2;
        let max_bytes = if is_roomy { limit / 2 } else { 1 };
        self.queues.for_each_touched(|key, tenant| {
            let queue = &mut tenant.queue;
            let ahead_bytes = if is_roomy && !queue.consumers.is_empty() { limit / 2 } else { 0 };
            if let Some((range, after)) = queue.backlog.start_read(queue.has_taker(), ahead_bytes) {
                self.log.request_read(after, Read { queue: key, range, max_bytes });
            }
            self.log.add(key, queue.take_writes(self.log.open_position()));
            if queue.pace(limit, now).is_none() {
                for (session, bytes) in tenant.withheld.drain(..) {
                    self.sessions.return_credit(session, bytes);
                }
            }
            if queue.closed && !std::mem::replace(&mut tenant.removal_requested, true) {
                effects.closed_queues.push(key);
            }
        });
    }

    fn report(&mut self, now: Instant, effects: &mut Effects) {
        let (committed, limit) = (self.log.committed(), self.limits.queue_memory_bytes);
        let finished = self.sessions.finish_handoffs(|pending| {
            pending.position <= committed
                && !pending.removals.iter().any(|&key| self.queues.contains(key))
        });
        for (session, key, bytes) in finished {
            if let Some(tenant) = self.queues.get(key)
                && let Some(until) = tenant.queue.pace(limit, now)
            {
                if tenant.withheld.is_empty() {
                    self.pacing_ends.push(Reverse((until, key)));
                }
                tenant.withheld.push((session, bytes));
            } else {
                self.sessions.return_credit(session, bytes);
            }
        }
        self.sessions.report(self.number, &mut effects.reports);
    }
}
