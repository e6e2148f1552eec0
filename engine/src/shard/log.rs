//! A shard's side of its journal: the batch being filled, and the reads that are under way.

use std::collections::{BTreeMap, VecDeque};

use super::lookups::Ticket;
use crate::budget::Share;
use crate::data::{Batch, QueueKey, QueueUpdate, Read, Write};
use crate::seams::ReadId;
use crate::turn::{Position, Purpose};

/// Each read brings chunks into memory, so a shard with many backlogs must not start all at once.
const MAX_READS: usize = 4;

/// Who gets the result of a read.
#[derive(Clone, Copy, Debug)]
pub enum Asker {
    Queue(QueueKey, Purpose),
    Lookup(QueueKey, Ticket),
}

#[derive(Debug, Default)]
pub struct Log {
    committed: Position,
    /// The size of each batch that has been submitted and is not complete, and its shares.
    outstanding: VecDeque<(usize, Vec<Share>)>,
    /// What the copies in the open batch have of the node's budget.
    pub open_shares: Vec<Share>,
    outstanding_bytes: usize,
    open: Batch,
    open_bytes: usize,
    /// Something waits for the open position, even if nothing is written in it.
    is_required: bool,
    /// Queues that can do more once the journal reaches a position.
    sleepers: VecDeque<(Position, QueueKey)>,
    waiting_reads: VecDeque<(Position, Asker, Read)>,
    running_reads: BTreeMap<ReadId, Asker>,
    reads_started: u64,
}

impl Log {
    pub fn open_position(&self) -> Position {
        self.committed + self.outstanding.len() as Position + 1
    }

    pub fn committed(&self) -> Position {
        self.committed
    }

    /// The bodies that wait in memory for the disk.
    pub fn outstanding_bytes(&self) -> usize {
        self.outstanding_bytes
    }

    /// Returns the open position, which is now sure to be committed.
    pub fn require(&mut self, sync: bool) -> Position {
        self.is_required = true;
        self.open.sync |= sync;
        self.open_position()
    }

    pub fn add(&mut self, queue: QueueKey, writes: Vec<Write>, sync: bool) {
        if sync {
            self.open.sync = true;
            self.sleepers.push_back((self.open_position(), queue));
        }
        for write in &writes {
            self.open_bytes += match write {
                Write::PutChunk { chunk, .. } => chunk.size(),
                Write::PutDelayed(delayed) => delayed.chunk.size(),
                _ => size_of::<Write>(),
            };
        }
        if !writes.is_empty() {
            self.open.queues.push(QueueUpdate { queue, writes });
        }
    }

    pub fn has_writes(&self) -> bool {
        !self.open.queues.is_empty()
    }

    /// Closes the open batch, and returns it if the journal has anything to do.
    pub fn submit(&mut self) -> Option<Batch> {
        let has_work = self.open.sync || !self.open.queues.is_empty();
        let shares = std::mem::take(&mut self.open_shares);
        if !std::mem::take(&mut self.is_required) && !has_work {
            return None;
        }
        if self.outstanding.is_empty() && !has_work {
            self.committed += 1;
            return None;
        }
        self.outstanding_bytes += self.open_bytes;
        self.outstanding.push_back((std::mem::take(&mut self.open_bytes), shares));
        Some(std::mem::take(&mut self.open))
    }

    /// Notes that the oldest batch is complete, and returns the queues that waited for it.
    pub fn commit(&mut self) -> impl Iterator<Item = QueueKey> {
        self.committed += 1;
        self.outstanding_bytes -= self.outstanding.pop_front().map_or(0, |(bytes, _)| bytes);
        let due = self.sleepers.partition_point(|(position, _)| *position <= self.committed);
        self.sleepers.drain(..due).map(|(_, queue)| queue)
    }

    pub fn request_read(&mut self, after: Position, asker: Asker, read: Read) {
        self.waiting_reads.push_back((after, asker, read));
    }

    pub fn next_read(&mut self) -> Option<(ReadId, Read)> {
        let (after, ..) = self.waiting_reads.front()?;
        if *after > self.committed || self.running_reads.len() == MAX_READS {
            return None;
        }
        let (_, asker, read) = self.waiting_reads.pop_front()?;
        self.reads_started += 1;
        self.running_reads.insert(ReadId(self.reads_started), asker);
        Some((ReadId(self.reads_started), read))
    }

    pub fn finish_read(&mut self, id: ReadId) -> Option<Asker> {
        self.running_reads.remove(&id)
    }
}
