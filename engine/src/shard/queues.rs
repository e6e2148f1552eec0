//! A shard's queues: which need attention this turn, when, and the memory that they take.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;

use super::tenant::{IdleQueue, Tenant};
use crate::catalog::{Catalog, QueueEntry};
use crate::data::{Millis, QueueKey, State};
use crate::queue::Dormant;
use crate::status::QueueStatus;

#[derive(Debug)]
pub struct Queues {
    awake: HashMap<QueueKey, Box<Tenant>>,
    asleep: HashMap<QueueKey, Box<IdleQueue>>,
    /// In the order in which they were first touched in this turn.
    touched: Vec<QueueKey>,
    timers: BTreeSet<(Millis, QueueKey)>,
    turn: u64,
    memory: usize,
}

impl Queues {
    pub fn new() -> Self {
        let (awake, asleep) = Default::default();
        Self { awake, asleep, touched: Vec::new(), timers: BTreeSet::new(), turn: 1, memory: 0 }
    }

    pub fn restore(&mut self, entry: &Arc<QueueEntry>, states: Vec<State>, now: Millis) {
        self.awake.insert(entry.record.key, Tenant::open(entry, states, now));
        self.touch(entry.record.key);
    }

    pub fn contains(&self, key: QueueKey) -> bool {
        self.awake.contains_key(&key) || self.asleep.contains_key(&key)
    }

    /// Whether it is closed, and the catalog has yet to let go of it.
    pub fn is_closed(&self, key: QueueKey) -> bool {
        self.awake.get(&key).is_some_and(|tenant| tenant.machine.is_closed())
    }

    pub fn keys(&self) -> impl Iterator<Item = QueueKey> {
        self.awake.keys().chain(self.asleep.keys()).copied()
    }

    pub fn status(&mut self, key: QueueKey) -> Option<QueueStatus> {
        self.get(key).map(Tenant::status).or_else(|| Some(self.asleep.get(&key)?.status()))
    }

    /// The queue, unless it is asleep.
    pub fn get(&mut self, key: QueueKey) -> Option<&mut Tenant> {
        self.awake.get_mut(&key).map(Box::as_mut)
    }

    /// The queue, marked for attention at the end of the turn.
    pub fn touch(&mut self, key: QueueKey) -> Option<&mut Tenant> {
        let tenant = match self.awake.entry(key) {
            Entry::Occupied(awake) => awake.into_mut(),
            Entry::Vacant(vacant) => vacant.insert(self.asleep.remove(&key)?.wake()),
        };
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
        if !self.contains(key) {
            self.awake.insert(key, Tenant::open(catalog.queue(key)?, Vec::new(), now));
        }
        self.touch(key)
    }

    pub fn remove(&mut self, key: QueueKey) -> Option<Box<Tenant>> {
        let tenant = self.awake.remove(&key).or_else(|| Some(self.asleep.remove(&key)?.wake()))?;
        self.memory -= tenant.accounted_memory;
        if let Some(time) = tenant.wake_at {
            self.timers.remove(&(time, key));
        }
        Some(tenant)
    }

    pub fn put_to_sleep(&mut self, key: QueueKey, dormant: Dormant) {
        if let Some(tenant) = self.remove(key) {
            self.asleep.insert(key, tenant.sleep(dormant));
        }
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.timers.first().map(|(time, _)| *time)
    }

    /// Holds its publishers back until `time`, unless it is doing so already.
    pub fn yield_until(&mut self, key: QueueKey, time: Millis) {
        let Some(tenant) = self.awake.get_mut(&key).filter(|it| it.yields_until.is_none()) else {
            return;
        };
        tenant.yields_until = Some(time);
        if tenant.wake_at.is_none_or(|earlier| time < earlier) {
            tenant.wake_at.replace(time).inspect(|later| _ = self.timers.remove(&(*later, key)));
            self.timers.insert((time, key));
        }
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
            let Some(tenant) = self.awake.get_mut(&key) else { continue };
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
        let in_memory = self.awake.iter().filter(|(_, tenant)| tenant.accounted_memory > 0);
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
