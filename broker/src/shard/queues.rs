//! A shard's queues: which need attention this turn, when, and the memory that they take.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use lebre_store::catalog::QueueKind;
use lebre_store::{Millis, Query, QueueKey, State};

use super::sources::Sources;
use crate::catalog::{Catalog, QueueEntry};
use crate::handoff::SessionId;
use crate::machine::{Arrival, Intake, Machine, Position, Purpose, Turn};
use crate::queue::Queue;
use crate::stream::Stream;

#[derive(Debug)]
pub struct Tenant {
    pub entry: Arc<QueueEntry>,
    pub machine: Box<dyn Machine>,
    pub sources: Sources,
    /// Publishers' credit that is being held back.
    pub withheld: Vec<(SessionId, usize)>,
    /// The last batch in which it had writes.
    pub written_at: Position,
    pub wake_at: Option<Millis>,
    pub removal_requested: bool,
    pub is_closure_stored: bool,
    /// For operators, who browse.
    pub reads: Vec<(Purpose, Query)>,
    pub published: u64,
    pub last_active: Option<Millis>,
    accounted_memory: usize,
    /// The last turn in which it was touched.
    turn: u64,
}

#[derive(Debug)]
pub struct Queues {
    all: HashMap<QueueKey, Box<Tenant>>,
    /// In the order in which they were first touched in this turn.
    touched: Vec<QueueKey>,
    timers: BTreeSet<(Millis, QueueKey)>,
    turn: u64,
    memory: usize,
}

impl Tenant {
    pub fn accept(&mut self, arrival: Arrival<'_>, turn: &mut Turn<'_>) -> Intake {
        let offered = arrival.chunk.count();
        let intake = self.machine.accept(arrival, turn);
        let refused: u32 = intake.refused.iter().map(|range| range.end - range.start).sum();
        self.published += u64::from(offered - refused);
        self.last_active = Some(turn.now);
        intake
    }

    fn open(entry: &Arc<QueueEntry>, states: Vec<State>, now: Millis) -> Box<Self> {
        let is_closed = states.contains(&State::Closed);
        let mut tenant = Box::new(Self {
            entry: entry.clone(),
            sources: Sources::restored(&states),
            machine: match entry.record.kind {
                QueueKind::Stream => Box::new(Stream::open(entry.clone(), states)),
                _ => Box::new(Queue::open(entry.clone(), states, now)),
            },
            withheld: Vec::new(),
            written_at: 0,
            wake_at: None,
            removal_requested: false,
            is_closure_stored: is_closed,
            reads: Vec::new(),
            published: 0,
            last_active: None,
            accounted_memory: 0,
            turn: 0,
        });
        if is_closed {
            tenant.machine.close();
        }
        tenant
    }
}

impl Queues {
    pub fn new() -> Self {
        let timers = BTreeSet::new();
        Self { all: HashMap::default(), touched: Vec::new(), timers, turn: 1, memory: 0 }
    }

    pub fn restore(&mut self, entry: &Arc<QueueEntry>, states: Vec<State>, now: Millis) {
        self.all.insert(entry.record.key, Tenant::open(entry, states, now));
        self.touch(entry.record.key);
    }

    pub fn contains(&self, key: QueueKey) -> bool {
        self.all.contains_key(&key)
    }

    /// Whether it is closed, and the catalog has yet to let go of it.
    pub fn is_closed(&self, key: QueueKey) -> bool {
        self.all.get(&key).is_some_and(|tenant| tenant.machine.is_closed())
    }

    pub fn keys(&self) -> impl Iterator<Item = QueueKey> {
        self.all.keys().copied()
    }

    pub fn get(&mut self, key: QueueKey) -> Option<&mut Tenant> {
        self.all.get_mut(&key).map(Box::as_mut)
    }

    /// The queue, marked for attention at the end of the turn.
    pub fn touch(&mut self, key: QueueKey) -> Option<&mut Tenant> {
        let tenant = self.all.get_mut(&key)?;
        if std::mem::replace(&mut tenant.turn, self.turn) != self.turn {
            self.touched.push(key);
        }
        Some(tenant)
    }

    pub fn touch_all(&mut self) {
        let mut keys: Vec<_> = self.keys().collect();
        keys.sort_unstable();
        for key in keys {
            self.touch(key);
        }
    }

    /// As `touch`, but a queue that is in the catalog comes to life when it is first used.
    pub fn open(&mut self, key: QueueKey, catalog: &Catalog, now: Millis) -> Option<&mut Tenant> {
        if let Entry::Vacant(vacant) = self.all.entry(key) {
            vacant.insert(Tenant::open(catalog.queue(key)?, Vec::new(), now));
        }
        self.touch(key)
    }

    pub fn remove(&mut self, key: QueueKey) -> Option<Box<Tenant>> {
        let tenant = self.all.remove(&key)?;
        self.memory -= tenant.accounted_memory;
        if let Some(time) = tenant.wake_at {
            self.timers.remove(&(time, key));
        }
        Some(tenant)
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.timers.first().map(|(time, _)| *time)
    }

    pub fn touch_due(&mut self, now: Millis) {
        while let Some(&(_, key)) = self.timers.first().filter(|(time, _)| *time <= now) {
            self.timers.pop_first();
            if let Some(tenant) = self.touch(key) {
                tenant.wake_at = None;
            }
        }
    }

    /// Visits the touched queues, and accounts for the memory and the timer that they then have.
    pub fn for_each_touched(&mut self, mut visit: impl FnMut(QueueKey, &mut Tenant)) {
        for &key in &self.touched {
            let Some(tenant) = self.all.get_mut(&key) else { continue };
            let old_timer = tenant.wake_at;
            visit(key, tenant);
            if tenant.wake_at != old_timer {
                old_timer.inspect(|time| _ = self.timers.remove(&(*time, key)));
                self.timers.extend(tenant.wake_at.map(|time| (time, key)));
            }
            let memory = tenant.machine.memory();
            self.memory += memory;
            self.memory -= std::mem::replace(&mut tenant.accounted_memory, memory);
        }
    }

    /// If memory is over `budget`, evicts the queues that have been quiet longest. It frees a
    /// quarter more than it must, so that the search is rare.
    pub fn evict_to_fit(&mut self, budget: usize) {
        if self.memory <= budget {
            return;
        }
        let in_memory = self.all.iter().filter(|(_, tenant)| tenant.accounted_memory > 0);
        let mut candidates: Vec<_> =
            in_memory.map(|(key, it)| (it.turn, Reverse(it.accounted_memory), *key)).collect();
        candidates.sort_unstable();
        for (_, _, key) in candidates {
            if self.memory <= budget / 4 * 3 {
                break;
            }
            if let Some(tenant) = self.touch(key) {
                tenant.machine.evict();
                self.memory -= std::mem::take(&mut tenant.accounted_memory);
            }
        }
    }

    pub fn end_turn(&mut self) {
        self.touched.clear();
        self.turn += 1;
    }
}
