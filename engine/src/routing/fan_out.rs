//! What a message to many queues costs the nodes that store it.
//!
//! The queues of one shard share a chunk in memory, between nodes and on disk. But each shard has a
//! copy of its own in its journal, so a large message goes to its shards a few at a time.

use foldhash::HashSet;

use crate::catalog::Catalog;
use crate::catalog::settings::Overflow;
use crate::data::{Chunk, QueueKey};
use crate::limits::Limits;

/// Whether a message is better shared between its queues than copied for each.
pub(crate) fn is_shared(size: usize, queues: usize) -> bool {
    size * queues > Chunk::FULL_BYTES / 2
}

/// How many bytes of copies one sender may have under way, unless a single copy is larger. It is
/// above the publishing credit, so that ordinary publishes never meet it.
pub(crate) fn limit_bytes(limits: &Limits) -> usize {
    limits.publish_credit_bytes.saturating_mul(2)
}

/// Counts the copies that chunks cause if they are sent together.
#[derive(Default)]
pub struct Copies {
    /// The chunks that have been counted, by shard and address in memory.
    seen: HashSet<(u16, usize)>,
    pub bytes: usize,
}

impl Copies {
    /// The bytes that `add` would add.
    pub(crate) fn cost(&self, queue: QueueKey, chunk: &Chunk, catalog: &Catalog) -> usize {
        let is_seen = self.seen.contains(&(queue.shard, chunk.bytes().as_ptr().addr()));
        if is_seen && !may_rewrite(queue, catalog) { 0 } else { chunk.size() }
    }

    pub(crate) fn add(&mut self, queue: QueueKey, chunk: &Chunk, catalog: &Catalog) {
        self.bytes += self.cost(queue, chunk, catalog);
        self.seen.insert((queue.shard, chunk.bytes().as_ptr().addr()));
    }
}

/// Whether the queue can change a message as it arrives, and so store a copy of its own.
fn may_rewrite(queue: QueueKey, catalog: &Catalog) -> bool {
    catalog.queue(queue).is_some_and(|entry| {
        entry.settings.holds_delayed || entry.settings.overflow == Overflow::RejectAndDeadLetter
    })
}
