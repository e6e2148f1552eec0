//! A shard's queues: which of them need attention in this turn, their timers, and the memory that
//! they take.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;

use super::hosted::{HostedQueue, IdleQueue};
use crate::catalog::{Catalog, QueueEntry};
use crate::data::{Millis, QueueKey, State, Timeline};
use crate::queue::IdleState;
use crate::rpc::Answer;
use crate::status::QueueStatus;

#[derive(Debug)]
pub struct Queues {
    active: HashMap<QueueKey, Box<HostedQueue>>,
    idle: HashMap<QueueKey, Box<IdleQueue>>,
    /// The queues that need attention, in the order in which they were first touched in this turn.
    touched: Vec<QueueKey>,
    timers: BTreeSet<(Millis, QueueKey)>,
    turn: u64,
    memory: usize,
}

impl Queues {
    pub fn new() -> Self {
        Self {
            active: HashMap::default(),
            idle: HashMap::default(),
            touched: Vec::new(),
            timers: BTreeSet::new(),
            turn: 1,
            memory: 0,
        }
    }

    pub fn restore(&mut self, entry: &Arc<QueueEntry>, states: Vec<State>, now: Millis) {
        assert!(!self.contains(entry.record.key), "a queue is restored once");
        self.active.insert(entry.record.key, HostedQueue::open(entry, states, now));
        self.touch(entry.record.key);
    }

    pub fn contains(&self, key: QueueKey) -> bool {
        self.active.contains_key(&key) || self.idle.contains_key(&key)
    }

    /// Whether the queue is closed, and the catalog has yet to remove it.
    pub fn is_closed(&self, key: QueueKey) -> bool {
        self.active.get(&key).is_some_and(|hosted| hosted.machine.is_closed())
    }

    fn keys(&self) -> impl Iterator<Item = QueueKey> {
        self.active.keys().chain(self.idle.keys()).copied()
    }

    /// The status of each of these queues, or of all.
    pub fn stats(&mut self, keys: Option<Vec<QueueKey>>, timeline: &Timeline) -> Answer {
        let keys = keys.unwrap_or_else(|| self.keys().collect());
        let status = |key| {
            let mut status = self.status(key)?;
            status.last_active = status.last_active.map(|time| timeline.wall_time(time));
            Some((key, status))
        };
        Answer::QueueStats(keys.into_iter().filter_map(status).collect())
    }

    fn status(&mut self, key: QueueKey) -> Option<QueueStatus> {
        self.get(key).map(HostedQueue::status).or_else(|| Some(self.idle.get(&key)?.status()))
    }

    /// The queue, unless it is idle.
    pub fn get(&mut self, key: QueueKey) -> Option<&mut HostedQueue> {
        self.active.get_mut(&key).map(Box::as_mut)
    }

    /// The queue, marked for attention at the end of the turn. An idle queue becomes active.
    pub fn touch(&mut self, key: QueueKey) -> Option<&mut HostedQueue> {
        let hosted = match self.active.entry(key) {
            Entry::Occupied(active) => active.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.idle.remove(&key)?.into_hosted()),
        };
        if std::mem::replace(&mut hosted.turn, self.turn) != self.turn {
            self.touched.push(key);
        }
        Some(hosted)
    }

    pub fn touch_all(&mut self) {
        let mut keys: Vec<_> = self.keys().collect();
        keys.sort_unstable();
        for key in keys {
            self.touch(key);
        }
    }

    /// Like `touch`, but also creates the state of a queue that so far is only in the catalog.
    pub fn open(
        &mut self,
        key: QueueKey,
        catalog: &Catalog,
        now: Millis,
    ) -> Option<&mut HostedQueue> {
        if !self.contains(key) {
            self.active.insert(key, HostedQueue::open(catalog.queue(key)?, Vec::new(), now));
        }
        self.touch(key)
    }

    pub fn remove(&mut self, key: QueueKey) -> Option<Box<HostedQueue>> {
        let hosted =
            self.active.remove(&key).or_else(|| Some(self.idle.remove(&key)?.into_hosted()))?;
        self.memory -= hosted.accounted_memory;
        if let Some(time) = hosted.wake_at {
            self.timers.remove(&(time, key));
        }
        Some(hosted)
    }

    pub fn make_idle(&mut self, key: QueueKey, state: IdleState) {
        if let Some(hosted) = self.remove(key) {
            self.idle.insert(key, hosted.into_idle(state));
        }
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.timers.first().map(|(time, _)| *time)
    }

    /// Holds the queue's publishers back until `time`, unless the queue is throttled already.
    pub fn throttle_until(&mut self, key: QueueKey, time: Millis) {
        let Some(hosted) =
            self.active.get_mut(&key).filter(|hosted| hosted.throttled_until.is_none())
        else {
            return;
        };
        hosted.throttled_until = Some(time);
        if hosted.wake_at.is_none_or(|earlier| time < earlier) {
            hosted.wake_at.replace(time).inspect(|later| _ = self.timers.remove(&(*later, key)));
            self.timers.insert((time, key));
        }
    }

    pub fn touch_due(&mut self, now: Millis) {
        while let Some(&(_, key)) = self.timers.first().filter(|(time, _)| *time <= now) {
            self.timers.pop_first();
            if let Some(hosted) = self.touch(key) {
                hosted.wake_at = None;
            }
        }
    }

    /// Visits the touched queues, and accounts for the memory and the timer that they then have.
    pub fn for_each_touched(&mut self, mut visit: impl FnMut(QueueKey, &mut HostedQueue)) {
        for &key in &self.touched {
            let Some(hosted) = self.active.get_mut(&key) else { continue };
            let old_timer = hosted.wake_at;
            visit(key, hosted);
            if hosted.wake_at != old_timer {
                old_timer.inspect(|time| _ = self.timers.remove(&(*time, key)));
                self.timers.extend(hosted.wake_at.map(|time| (time, key)));
            }
            let memory = hosted.machine.memory();
            self.memory += memory;
            self.memory -= std::mem::replace(&mut hosted.accounted_memory, memory);
        }
    }

    /// If memory is over `budget`, evicts the queues that have been quiet longest, down to three
    /// quarters of the budget so that the search is rare.
    pub fn evict_to_fit(&mut self, budget: usize) {
        if self.memory <= budget {
            return;
        }
        let in_memory = self.active.iter().filter(|(_, hosted)| hosted.accounted_memory > 0);
        let mut candidates: Vec<_> = in_memory
            .map(|(key, hosted)| (hosted.turn, Reverse(hosted.accounted_memory), *key))
            .collect();
        candidates.sort_unstable();
        for (_, _, key) in candidates {
            if self.memory <= budget / 4 * 3 {
                break;
            }
            if let Some(hosted) = self.touch(key) {
                hosted.machine.evict();
                self.memory -= std::mem::take(&mut hosted.accounted_memory);
            }
        }
    }

    pub fn end_turn(&mut self) {
        self.touched.clear();
        self.turn += 1;
    }
}
