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
    /// Somebody waits for the open batch, or for an earlier one.
    is_awaited: bool,
    is_last_lazy: bool,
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
        self.hurry();
        self.open.sync |= sync;
        self.require_lazily()
    }

    /// Like [`require`](Self::require), for a caller that is in no hurry.
    pub fn require_lazily(&mut self) -> Position {
        self.is_required = true;
        self.open_position()
    }

    /// Notes that somebody waits for the batches so far, so that the journal holds none back.
    pub fn hurry(&mut self) {
        self.is_awaited = true;
    }

    pub fn add(&mut self, queue: QueueKey, writes: Vec<Write>, sync: bool) {
        if sync {
            self.open.sync = true;
            self.sync_waiters.push_back((self.open_position(), queue));
        }
        self.open_bytes += writes.iter().map(Write::size).sum::<usize>();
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
        let is_awaited = std::mem::take(&mut self.is_awaited)
            || self.open.sync
            || !shares.is_empty()
            || self.waiting_reads.iter().any(|(after, ..)| *after > self.committed);
        // Only a batch that is not lazy tells the journal to stop holding a lazy one back.
        let ends_delay = is_awaited && self.is_last_lazy && !self.outstanding.is_empty();
        if !std::mem::take(&mut self.is_required) && !has_work && !ends_delay {
            return None;
        }
        if self.outstanding.is_empty() && !has_work {
            self.committed += 1;
            return None;
        }
        self.open.is_lazy = !is_awaited;
        self.is_last_lazy = !is_awaited;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Lane, Query};

    const QUEUE: QueueKey = QueueKey { shard: 0, id: 1 };

    #[test]
    fn whoever_waits_behind_a_lazy_batch_ends_its_delay() {
        let waits: [fn(&mut JournalBuffer); 3] = [
            JournalBuffer::hurry,
            |journal| _ = journal.require(false),
            |journal| {
                let read = Read { queue: QUEUE, query: Query::Ids(Vec::new()) };
                journal.request_read(1, Requester::Queue(QUEUE, Purpose::Lane(Lane(0))), read);
            },
        ];
        for wait in waits {
            let mut journal = JournalBuffer::default();
            journal.add(QUEUE, vec![Write::Time(1)], false);
            journal.require_lazily();
            assert!(journal.submit().unwrap().is_lazy);
            assert_eq!(journal.submit(), None);
            wait(&mut journal);
            assert!(!journal.submit().unwrap().is_lazy);
            journal.hurry();
            assert_eq!(journal.submit(), None);
        }
    }
}
