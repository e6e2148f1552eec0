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
pub enum Requester {
    Queue(QueueKey, Purpose),
    Lookup(QueueKey, Ticket),
}

#[derive(Debug, Default)]
pub struct JournalBuffer {
    committed: Position,
    /// For each batch that has been submitted and is not complete, its size and its shares of the
    /// copy budget.
    outstanding: VecDeque<(usize, Vec<Share>)>,
    /// The shares of the node's copy budget that the open batch holds.
    pub open_shares: Vec<Share>,
    outstanding_bytes: usize,
    open: Batch,
    open_bytes: usize,
    /// A request waits for the open batch, which must therefore be completed even if it has no
    /// writes.
    is_required: bool,
    /// Queues that can do more once the journal reaches a position.
    sync_waiters: VecDeque<(Position, QueueKey)>,
    waiting_reads: VecDeque<(Position, Requester, Read)>,
    running_reads: BTreeMap<ReadId, Requester>,
    reads_started: u64,
}

impl JournalBuffer {
    pub fn open_position(&self) -> Position {
        self.committed + self.outstanding.len() as Position + 1
    }

    pub fn committed(&self) -> Position {
        self.committed
    }

    /// The bytes of the submitted batches, which stay in memory until they are complete.
    pub fn outstanding_bytes(&self) -> usize {
        self.outstanding_bytes
    }

    /// Returns the position of the open batch, and makes sure that the batch will be completed.
    pub fn require(&mut self, sync: bool) -> Position {
        self.is_required = true;
        self.open.sync |= sync;
        self.open_position()
    }

    pub fn add(&mut self, queue: QueueKey, writes: Vec<Write>, sync: bool) {
        if sync {
            self.open.sync = true;
            self.sync_waiters.push_back((self.open_position(), queue));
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
        debug_assert!(
            !self.outstanding.is_empty(),
            "the journal completes only batches that were submitted"
        );
        self.committed += 1;
        self.outstanding_bytes -= self.outstanding.pop_front().map_or(0, |(bytes, _)| bytes);
        let due = self.sync_waiters.partition_point(|(position, _)| *position <= self.committed);
        self.sync_waiters.drain(..due).map(|(_, queue)| queue)
    }

    pub fn request_read(&mut self, after: Position, requester: Requester, read: Read) {
        debug_assert!(after <= self.open_position(), "a read waits only for a batch that exists");
        self.waiting_reads.push_back((after, requester, read));
    }

    pub fn next_read(&mut self) -> Option<(ReadId, Read)> {
        let (after, ..) = self.waiting_reads.front()?;
        if *after > self.committed || self.running_reads.len() == MAX_READS {
            return None;
        }
        let (_, requester, read) = self.waiting_reads.pop_front()?;
        self.reads_started += 1;
        self.running_reads.insert(ReadId(self.reads_started), requester);
        Some((ReadId(self.reads_started), read))
    }

    pub fn finish_read(&mut self, id: ReadId) -> Option<Requester> {
        self.running_reads.remove(&id)
    }
}
