//! A shard's side of its journal: the batch being filled, and the reads that are waiting.

use std::collections::VecDeque;

use lebre_store::{Batch, QueueKey, QueueUpdate, Read};

use crate::queue::{Position, Writes};

/// Each read brings chunks into memory, so a shard with many backlogs must not start all at once.
const MAX_READS: usize = 4;

#[derive(Debug, Default)]
pub struct Log {
    submitted: Position,
    committed: Position,
    open: Batch,
    /// Something waits for the open position, even if nothing is written in it.
    is_required: bool,
    /// Queues that can deliver more once the journal reaches a position.
    sleepers: VecDeque<(Position, QueueKey)>,
    waiting_reads: VecDeque<(Position, Read)>,
    running_reads: usize,
}

impl Log {
    pub fn open_position(&self) -> Position {
        self.submitted + 1
    }

    pub fn committed(&self) -> Position {
        self.committed
    }

    pub fn require(&mut self, sync: bool) {
        self.is_required = true;
        self.open.sync |= sync;
    }

    pub fn add(&mut self, queue: QueueKey, Writes { writes, sync }: Writes) {
        if sync {
            self.open.sync = true;
            self.sleepers.push_back((self.open_position(), queue));
        }
        if !writes.is_empty() {
            self.open.queues.push(QueueUpdate { queue, writes });
        }
    }

    /// Closes the open batch, and returns it if the journal has anything to do.
    pub fn submit(&mut self) -> Option<Batch> {
        let has_work = self.open.sync || !self.open.queues.is_empty();
        if !std::mem::take(&mut self.is_required) && !has_work {
            return None;
        }
        let is_idle = self.committed == self.submitted;
        self.submitted += 1;
        if is_idle && !has_work {
            self.committed = self.submitted;
            return None;
        }
        Some(std::mem::take(&mut self.open))
    }

    /// Notes that the oldest batch is complete, and returns the queues that waited for it.
    pub fn commit(&mut self) -> impl Iterator<Item = QueueKey> {
        self.committed += 1;
        let due = self.sleepers.partition_point(|(position, _)| *position <= self.committed);
        self.sleepers.drain(..due).map(|(_, queue)| queue)
    }

    pub fn request_read(&mut self, after: Position, read: Read) {
        self.waiting_reads.push_back((after, read));
    }

    pub fn next_read(&mut self) -> Option<Read> {
        let (after, _) = self.waiting_reads.front()?;
        if *after > self.committed || self.running_reads == MAX_READS {
            return None;
        }
        self.running_reads += 1;
        self.waiting_reads.pop_front().map(|(_, read)| read)
    }

    pub fn finish_read(&mut self) {
        self.running_reads -= 1;
    }
}
