//! A queue or stream, with the bookkeeping that its shard keeps for it.

use std::mem::{replace, take};
use std::ops::Range;
use std::sync::Arc;

use super::journal::Requester;
use super::machine::Machine;
use super::services::{Moment, Services};
use super::sources::Sources;
use crate::catalog::{Catalog, QueueEntry};
use crate::data::records::QueueKind;
use crate::data::{Loaded, Millis, Query, Read, Seq, State, Write};
use crate::ids::SessionId;
use crate::queue::{IdleState, Queue};
use crate::rpc::{Answer, Page, ShardEvent, Span, Transfer};
use crate::status::{Counter, QueueStatus};
use crate::turn::{
    Arrival, Discards, Intake, KnownIds, Origin, Phase, Position, Purpose, QueueDrops, ReadAhead,
    Turn, Work,
};

#[derive(Debug)]
pub struct HostedQueue {
    pub entry: Arc<QueueEntry>,
    pub machine: Machine,
    sources: Sources,
    dropped: QueueDrops,
    /// The publishers' credit that is being held back.
    withheld: Vec<(SessionId, usize)>,
    /// Until this time, credit is held back for the sake of other queues' syncs.
    pub throttled_until: Option<Millis>,
    /// The last batch in which the queue had writes, which its reads must wait for.
    written_at: Position,
    pub wake_at: Option<Millis>,
    removal_requested: bool,
    is_closure_stored: bool,
    /// The reads for operators who browse.
    reads: Vec<(Purpose, Query)>,
    usage: Usage,
    pub accounted_memory: usize,
    /// The last turn in which the queue was touched.
    pub turn: u64,
}

/// A queue that is empty and unused, in a fifth of the memory of a [`HostedQueue`].
#[derive(Debug)]
pub struct IdleQueue {
    entry: Arc<QueueEntry>,
    queue: IdleState,
    sources: Sources,
    dropped: QueueDrops,
    written_at: Position,
    usage: Usage,
}

#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    published: u64,
    last_active: Option<Millis>,
}

impl Usage {
    fn added_to(self, mut status: QueueStatus) -> QueueStatus {
        status.counters[Counter::Publish] = self.published;
        QueueStatus { last_active: self.last_active, ..status }
    }
}

impl HostedQueue {
    fn new(entry: Arc<QueueEntry>, machine: Machine, sources: Sources) -> Self {
        Self {
            entry,
            machine,
            sources,
            dropped: QueueDrops::default(),
            withheld: Vec::new(),
            throttled_until: None,
            written_at: 0,
            wake_at: None,
            removal_requested: false,
            is_closure_stored: false,
            reads: Vec::new(),
            usage: Usage::default(),
            accounted_memory: 0,
            turn: 0,
        }
    }

    pub fn open(entry: &Arc<QueueEntry>, states: Vec<State>, now: Millis) -> Box<Self> {
        let is_closed = states.contains(&State::Closed);
        let sources = Sources::restored(&states);
        let dropped = QueueDrops::restored(&states);
        let mut machine = Machine::open(entry.clone(), states, now);
        if is_closed {
            machine.close();
        }
        Box::new(Self {
            is_closure_stored: is_closed,
            dropped,
            ..Self::new(entry.clone(), machine, sources)
        })
    }

    pub fn accept(&mut self, arrival: Arrival<'_>, turn: &mut Turn<'_>) -> Intake {
        let offered = arrival.chunk.count();
        let intake = self.machine.accept(arrival, turn);
        let refused: u32 = intake.refused.iter().map(|range| range.end - range.start).sum();
        self.usage.published += u64::from(offered - refused);
        self.note_use(turn.now);
        intake
    }

    /// Takes the messages of a transfer that the queue has not received before. Returns the
    /// source's number of the first one that was refused and will be offered again.
    pub fn accept_transfer(
        &mut self,
        transfer: Transfer,
        known_ids: Option<&KnownIds>,
        is_mirrored: bool,
        turn: &mut Turn<'_>,
    ) -> Option<Seq> {
        let Transfer { source, batch_start, durable, is_at_least_once, chunks, seqs, .. } =
            transfer;
        let origin = if is_at_least_once { Origin::AtLeastOnceOutbox } else { Origin::Outbox };
        let mut rest = &seqs[..];
        let mut taken = Vec::new();
        let mut first_refused = None;
        for chunk in chunks {
            let own = rest.split_off(..chunk.count() as usize).unwrap_or_default();
            let Some((chunk, mut own)) = self.sources.only_new(source, chunk, own) else {
                continue;
            };
            let arrival = Arrival { chunk, flags: None, is_durable: durable, origin, known_ids };
            let intake = self.accept(arrival, turn);
            let refused = intake.refused.first().filter(|_| is_at_least_once);
            let left = own.split_off(refused.map_or(own.len(), |range| range.start as usize));
            taken.append(&mut own);
            first_refused = left.first().copied();
            if first_refused.is_some() {
                break;
            }
        }
        // In a cluster a source that is not stored never starts again, and so reuses no number.
        let store = (durable || is_mirrored) && self.entry.is_stored();
        self.sources.record(source, batch_start, &taken, store, turn.catalog);
        first_refused
    }

    /// Answers a browse, or returns `None` if the answer needs a read.
    pub fn browse(&mut self, session: SessionId, span: &Span) -> Option<Answer> {
        let Range { start, end } = span.range;
        let page = self.machine.browse(span);
        page.map_err(|query| self.reads.push((Purpose::Browse { session, start, end }, query)))
            .ok()
            .map(Answer::Page)
    }

    /// Answers a browse with the chunks that were read for it.
    pub fn finish_browse(&self, range: Range<Seq>, loaded: Loaded) -> Answer {
        let Loaded::Chunks { covered, chunks } = loaded else { return Answer::Gone };
        let ends = chunks.iter().map(|stored| stored.range().end);
        let rest = ends.fold(covered.end.max(range.start + 1), Seq::max).min(range.end)..range.end;
        let mut page = Page::default();
        for stored in chunks {
            self.machine.add_runs(stored, &range, &mut page);
        }
        Answer::Page(page.until(rest))
    }

    /// Takes the queue's writes, reads, timer and counts of drops for this turn.
    pub fn collect(&mut self, read_ahead: ReadAhead, turn: &Turn<'_>) -> Work {
        let writes = self.sources.take_writes();
        let reads = take(&mut self.reads);
        let mut work = Work { writes, reads, ..Work::default() };
        self.machine.collect(read_ahead, turn, &mut work);
        work
    }

    /// Hands the collected work to the shard's journal, and returns the credit that need not be
    /// withheld any longer.
    pub fn submit(
        &mut self,
        mut work: Work,
        is_mirrored: bool,
        now: Millis,
        services: &mut Services,
    ) {
        let QueueEntry { record, settings, .. } = &*self.entry;
        if work.discards != Discards::default() {
            let Discards { dropped, dead_lettered } = work.discards;
            self.dropped.add(dropped, &self.entry, &mut work.writes);
            let drops = services.drops.get_or_insert_default();
            drops.add(record.kind, settings.is_at_least_once(), dropped, dead_lettered);
        }
        if is_mirrored && self.machine.is_closed() && !replace(&mut self.is_closure_stored, true) {
            work.writes.push(Write::PutState(State::Closed));
        }
        if !work.writes.is_empty() {
            self.written_at = services.journal.open_position();
        }
        services.journal.add(record.key, work.writes, work.sync);
        for (purpose, query) in work.reads {
            let read = Read { queue: record.key, query };
            services.journal.request_read(
                self.written_at,
                Requester::Queue(record.key, purpose),
                read,
            );
        }
        self.throttled_until.take_if(|until| *until <= now);
        let wake_at = work.wake_at.filter(|_| services.phase != Phase::Gathering);
        self.wake_at = wake_at.into_iter().chain(self.throttled_until).min();
        if !self.holds_back_publishers() {
            for (session, bytes) in self.withheld.drain(..) {
                services.sessions.return_credit(session, bytes);
            }
        }
    }

    /// True once: when the queue is closed and has finished forwarding, and so may leave the
    /// catalog.
    pub fn request_removal(&mut self) -> bool {
        self.machine.is_closed()
            && !self.machine.is_forwarding()
            && !replace(&mut self.removal_requested, true)
    }

    /// Ends a queue that has left the catalog, whether it was deleted, expired or auto-deleted.
    pub fn remove(mut self, moment: Moment<'_>, services: &mut Services) {
        let status = self.status();
        services.count_deleted(status.total().count);
        log_deletion(&self.entry, &status, moment.catalog);
        for (purpose, _) in self.reads {
            if let Purpose::Browse { session, .. } = purpose {
                services.sessions.notify(session, ShardEvent::Answer(Answer::Gone));
            }
        }
        for (session, bytes) in self.withheld {
            services.sessions.return_credit(session, bytes);
        }
        let mut writes = self.sources.discard();
        writes.extend(self.is_closure_stored.then_some(Write::DeleteState(State::Closed)));
        self.dropped.discard(&self.entry, &mut writes);
        self.machine.remove(&mut services.sessions, &mut writes);
        services.journal.add(self.entry.record.key, writes, false);
    }

    pub fn withhold_credit(&mut self, session: SessionId, bytes: usize) {
        self.withheld.push((session, bytes));
    }

    pub fn holds_back_publishers(&self) -> bool {
        self.throttled_until.is_some() || self.machine.holds_back_publishers()
    }

    pub fn note_use(&mut self, now: Millis) {
        self.usage.last_active = Some(now);
    }

    pub fn status(&mut self) -> QueueStatus {
        let memory_bytes = self.machine.memory();
        let dropped = self.dropped.counts();
        self.usage.added_to(QueueStatus { memory_bytes, dropped, ..self.machine.status() })
    }

    /// The queue's idle state, if it can become idle. Its work must have been collected.
    pub fn idle_state(&self) -> Option<IdleState> {
        (self.withheld.is_empty() && self.wake_at.is_none()).then(|| self.machine.idle_state())?
    }

    pub fn into_idle(self, queue: IdleState) -> Box<IdleQueue> {
        debug_assert!(
            self.withheld.is_empty() && self.reads.is_empty(),
            "nothing waits for a queue that becomes idle"
        );
        let Self { entry, sources, dropped, written_at, usage, .. } = self;
        Box::new(IdleQueue { entry, queue, sources, dropped, written_at, usage })
    }
}

impl IdleQueue {
    pub fn into_hosted(self) -> Box<HostedQueue> {
        let Self { entry, queue, sources, dropped, written_at, usage } = self;
        let machine = Machine::Queue(Queue::from_idle(entry.clone(), queue).into());
        Box::new(HostedQueue {
            dropped,
            written_at,
            usage,
            ..HostedQueue::new(entry, machine, sources)
        })
    }

    pub fn status(&self) -> QueueStatus {
        self.usage.added_to(QueueStatus {
            counters: self.queue.counters,
            dropped: self.dropped.counts(),
            ..QueueStatus::default()
        })
    }
}

fn log_deletion(entry: &QueueEntry, status: &QueueStatus, catalog: &Catalog) {
    // Temporary queues often end with a few messages that nobody wants.
    if status.persistent.count + status.delayed.count + status.forwarding.count == 0 {
        return;
    }
    let record = &entry.record;
    let is_exchange = record.kind == QueueKind::Delay;
    tracing::info!(
        vhost = catalog.vhost(record.vhost).map(|vhost| &*vhost.record.name),
        queue = (!is_exchange).then_some(&*record.name),
        exchange = is_exchange.then_some(&*record.name),
        ready = status.ready.count,
        unacked = status.unacked.count,
        delayed = status.delayed.count,
        dead_lettered = status.forwarding.count,
        "a deletion dropped messages"
    );
}
