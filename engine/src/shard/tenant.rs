//! A queue or stream, with what its shard keeps for it.

use std::sync::Arc;

use super::sources::Sources;
use crate::catalog::QueueEntry;
use crate::data::records::QueueKind;
use crate::data::{Millis, Query, State};
use crate::ids::SessionId;
use crate::queue::{Dormant, Machine, Queue};
use crate::status::{Counter, QueueStatus};
use crate::stream::Stream;
use crate::turn::{Arrival, Intake, Position, Purpose, QueueDrops, Turn};

#[derive(Debug)]
pub struct Tenant {
    pub entry: Arc<QueueEntry>,
    pub machine: Box<dyn Machine>,
    pub sources: Sources,
    pub dropped: QueueDrops,
    /// Publishers' credit that is being held back.
    pub withheld: Vec<(SessionId, usize)>,
    /// Until when that is for the sake of other queues' syncs.
    pub yields_until: Option<Millis>,
    /// The last batch in which it had writes.
    pub written_at: Position,
    pub wake_at: Option<Millis>,
    pub removal_requested: bool,
    pub is_closure_stored: bool,
    /// For operators, who browse.
    pub reads: Vec<(Purpose, Query)>,
    usage: Usage,
    pub accounted_memory: usize,
    /// The last turn in which it was touched.
    pub turn: u64,
}

/// A tenant that is empty and unused, in a fifth of the memory.
#[derive(Debug)]
pub struct IdleQueue {
    entry: Arc<QueueEntry>,
    queue: Dormant,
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

impl Tenant {
    fn new(entry: Arc<QueueEntry>, machine: Box<dyn Machine>, sources: Sources) -> Self {
        Self {
            entry,
            machine,
            sources,
            dropped: QueueDrops::default(),
            withheld: Vec::new(),
            yields_until: None,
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
        let mut machine: Box<dyn Machine> = match entry.record.kind {
            QueueKind::Stream => Box::new(Stream::open(entry.clone(), states)),
            _ => Box::new(Queue::open(entry.clone(), states, now)),
        };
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

    pub fn holds_back_publishers(&self) -> bool {
        self.yields_until.is_some() || self.machine.holds_back_publishers()
    }

    pub fn note_use(&mut self, now: Millis) {
        self.usage.last_active = Some(now);
    }

    pub fn status(&mut self) -> QueueStatus {
        let memory_bytes = self.machine.memory();
        let dropped = self.dropped.counts();
        self.usage.added_to(QueueStatus { memory_bytes, dropped, ..self.machine.status() })
    }

    /// What it needs in order to sleep, if it can. Its work must have been collected.
    pub fn dormant(&self) -> Option<Dormant> {
        (self.withheld.is_empty() && self.wake_at.is_none()).then(|| self.machine.dormant())?
    }

    pub fn sleep(self, queue: Dormant) -> Box<IdleQueue> {
        let Self { entry, sources, dropped, written_at, usage, .. } = self;
        Box::new(IdleQueue { entry, queue, sources, dropped, written_at, usage })
    }
}

impl IdleQueue {
    pub fn wake(self) -> Box<Tenant> {
        let Self { entry, queue, sources, dropped, written_at, usage } = self;
        let machine = Box::new(Queue::revive(entry.clone(), queue));
        Box::new(Tenant { dropped, written_at, usage, ..Tenant::new(entry, machine, sources) })
    }

    pub fn status(&self) -> QueueStatus {
        self.usage.added_to(QueueStatus {
            counters: self.queue.counters,
            dropped: self.dropped.counts(),
            ..QueueStatus::default()
        })
    }
}
