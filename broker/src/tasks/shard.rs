//! Drives one shard.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use lebre_engine::catalog::Command;
use lebre_engine::data::Millis;
use lebre_engine::ids::LeaseId;
use lebre_engine::seams::{Journal, Reply, ShardInput};
use lebre_engine::shard::{Admission, ClockStart, Effects, Moment, Shard};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use crate::local::Mailbox;
use crate::node::Node;
use crate::node::clock::{Clock, millis};
use crate::node::paging_throttle::PagingThrottle;

const MAX_EVENTS_PER_TURN: usize = 256;
/// An idle shard takes a turn this often, to see whether the wall clock has been set.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub struct ShardTask {
    pub node: Arc<Node>,
    pub shard: Shard,
    pub journal: Box<dyn Journal>,
    pub mailbox: Mailbox,
    pub clock: Clock,
    /// When the shard is next told what the node knows of the time.
    pub clock_reading_due: Millis,
    /// For an unmirrored shard, the lease that it belongs to. When that ends, the task removes the
    /// shard's queues and ends too.
    pub home: Option<LeaseId>,
}

fn lock(paging_throttle: &Mutex<PagingThrottle>) -> MutexGuard<'_, PagingThrottle> {
    paging_throttle.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ShardTask {
    /// `open` makes the shard, and is given the moment at which the shard's time continues.
    pub fn new(
        node: Arc<Node>,
        ClockStart { time, timekeeping, .. }: ClockStart,
        open: impl FnOnce(Moment<'_>) -> Shard,
        journal: Box<dyn Journal>,
        mailbox: Mailbox,
    ) -> Self {
        let clock = Clock::showing(time);
        let mut shard = open(Moment { catalog: &node.catalog(), now: time });
        shard.set_copy_budget(node.context.copy_budget.clone());
        shard.set_timekeeping(timekeeping);
        Self { node, shard, journal, mailbox, clock, clock_reading_due: time, home: None }
    }

    pub async fn run(mut self, stop: CancellationToken) {
        stop.run_until_cancelled(self.serve()).await;
        self.node.shard_memory.fetch_sub(self.shard.memory(), Ordering::Relaxed);
    }

    async fn serve(&mut self) {
        let mut events = Vec::new();
        let mut effects = Effects::default();
        let mut admission = Admission::default();
        let mut clock_checks = tokio::time::interval(CLOCK_CHECK_INTERVAL);
        clock_checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            admission.begin_turn(&mut events);
            let needed = events.iter().map(ShardInput::catalog_index).max();
            self.node.catalog.wait_for(needed.unwrap_or(0)).await;
            let is_last = self.home.is_some_and(|home| {
                events
                    .iter()
                    .any(|event| matches!(event, ShardInput::LeaseEnded(it) if *it == home))
            });
            let has_batch = self.turn(events.drain(..), &mut effects);
            admission.end_turn(has_batch);
            if is_last {
                return;
            }
            if admission.can_release() {
                continue;
            }
            let deadline = self.shard.deadline().and_then(|time| self.clock.instant(time));
            let timer = async {
                tokio::time::sleep_until(deadline?.into()).await;
                Some(())
            };
            tokio::select! {
                biased;
                _ = self.mailbox.receiver.recv_many(&mut events, MAX_EVENTS_PER_TURN) => {}
                Some(()) = timer => {}
                _ = clock_checks.tick() => {}
            }
        }
    }

    /// Returns whether the turn gave the journal a batch.
    fn turn(&mut self, events: impl Iterator<Item = ShardInput>, effects: &mut Effects) -> bool {
        let node = &self.node;
        let catalog = node.catalog.borrow();
        let memory_before = self.shard.memory();
        let moment = Moment { catalog: &catalog, now: self.clock.now() };
        self.shard.observe_wall_time(moment.now, node.wall_time());
        if moment.now >= self.clock_reading_due {
            self.clock_reading_due = moment.now + millis(CLOCK_CHECK_INTERVAL) / 2;
            self.shard.observe_clocks(moment.now, node.wall_clock.reading());
        }
        for event in events {
            self.shard.handle(event, moment);
        }
        let pause = lock(&node.paging_throttle).pause(Instant::now());
        self.shard.throttle_paging_until(moment.now + millis(pause));
        self.shard.set_disk_alarm(node.alarms().disk);
        let others = node.shard_memory.load(Ordering::Relaxed) - memory_before;
        let limits = &node.options().limits;
        let spare = limits.shared_memory_bytes.saturating_sub(others);
        self.shard.finish_turn(spare.max(limits.shard_memory_bytes), moment, effects);
        node.shard_memory
            .fetch_add(self.shard.memory().wrapping_sub(memory_before), Ordering::Relaxed);

        let is_urgent = std::mem::take(&mut effects.is_batch_urgent);
        let has_batch = effects.batch.is_some();
        if let Some(batch) = effects.batch.take() {
            let timed = is_urgent.then(|| (node.paging_throttle.clone(), Instant::now()));
            let committed = move |()| {
                if let Some((paging_throttle, asked)) = timed {
                    lock(&paging_throttle).synced(asked, Instant::now());
                }
                ShardInput::Committed
            };
            self.journal.append(batch, self.reply_with(committed));
        }
        for (id, read) in effects.reads.drain(..) {
            self.journal.read(read, self.reply_with(move |loaded| ShardInput::Loaded(id, loaded)));
        }
        if let Some(drops) = effects.drops.take() {
            node.traffic_stats.add_drops(&drops);
        }
        for key in effects.closed_queues.drain(..) {
            node.committer.commit(Command::DeleteQueue(key), Box::new(drop));
        }
        for forward in effects.forwards.drain(..) {
            node.transport.forward(forward);
        }
        for (session, events) in effects.event_batches.drain(..) {
            node.transport.send_events(session, events);
        }
        has_batch
    }

    fn reply_with<T: 'static>(
        &self,
        event: impl FnOnce(T) -> ShardInput + Send + 'static,
    ) -> Reply<T> {
        let mailbox = self.mailbox.sender.clone();
        Box::new(move |value| drop(mailbox.send(event(value))))
    }
}
