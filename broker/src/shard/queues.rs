//! A shard's queues: which need attention this turn, and the memory that they take.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use lebre_store::QueueKey;

use crate::catalog::Catalog;
use crate::handoff::SessionId;
use crate::queue::{Backlog, Position, Queue};

#[derive(Debug)]
pub struct Tenant {
    pub queue: Queue,
    /// Publishers' credit that is being held back.
    pub withheld: Vec<(SessionId, usize)>,
    pub removal_requested: bool,
    accounted_memory: usize,
    /// The last turn in which it was touched.
    turn: u64,
}

#[derive(Debug)]
pub struct Queues {
    all: HashMap<QueueKey, Box<Tenant>>,
    /// In the order in which they were first touched in this turn.
    touched: Vec<QueueKey>,
    turn: u64,
    memory: usize,
}

impl Tenant {
    fn new(queue: Queue) -> Box<Self> {
        let withheld = Vec::new();
        Box::new(Self { queue, withheld, removal_requested: false, accounted_memory: 0, turn: 0 })
    }
}

impl Queues {
    pub fn new() -> Self {
        Self { all: HashMap::default(), touched: Vec::new(), turn: 1, memory: 0 }
    }

    pub fn insert(&mut self, key: QueueKey, queue: Queue) {
        self.all.insert(key, Tenant::new(queue));
    }

    pub fn contains(&self, key: QueueKey) -> bool {
        self.all.contains_key(&key)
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

    /// As `touch`, but a queue that is in the catalog comes to life when it is first used.
    pub fn open(&mut self, key: QueueKey, catalog: &Catalog) -> Option<&mut Tenant> {
        if let Entry::Vacant(vacant) = self.all.entry(key) {
            vacant.insert(Tenant::new(Queue::new(catalog.queue(key)?, Backlog::default())));
        }
        self.touch(key)
    }

    pub fn remove(&mut self, key: QueueKey) -> Option<Box<Tenant>> {
        let tenant = self.all.remove(&key)?;
        self.memory -= tenant.accounted_memory;
        Some(tenant)
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    /// Visits the touched queues, and accounts for the memory that they then take.
    pub fn for_each_touched(&mut self, mut visit: impl FnMut(QueueKey, &mut Tenant)) {
        for key in &self.touched {
            if let Some(tenant) = self.all.get_mut(key) {
                visit(*key, tenant);
                let memory = tenant.queue.backlog.memory();
                self.memory += memory;
                self.memory -= std::mem::replace(&mut tenant.accounted_memory, memory);
            }
        }
    }

    /// If memory is over `budget`, evicts the queues that have been quiet longest. It frees a
    /// quarter more than it must, so that the search is rare.
    pub fn evict_to_fit(&mut self, budget: usize, position: Position) {
        if self.memory <= budget {
            return;
        }
        let in_memory = self.all.iter().filter(|(_, tenant)| tenant.accounted_memory > 0);
        let mut candidates: Vec<_> = in_memory
            .map(|(key, tenant)| (tenant.turn, std::cmp::Reverse(tenant.accounted_memory), *key))
            .collect();
        candidates.sort_unstable();
        for (_, _, key) in candidates {
            if self.memory <= budget / 4 * 3 {
                break;
            }
            if let Some(tenant) = self.touch(key) {
                tenant.queue.backlog.evict(position);
                self.memory -= std::mem::take(&mut tenant.accounted_memory);
            }
        }
    }

    pub fn end_turn(&mut self) {
        self.touched.clear();
        self.turn += 1;
    }
}
