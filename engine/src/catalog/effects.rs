//! What the caller must do after it has changed a catalog.

use crate::data::QueueKey;
use crate::data::records::CatalogWrite;
use crate::ids::LeaseId;

#[derive(Debug, Default)]
pub struct Effects {
    /// These must be durable before anyone sees the change.
    pub writes: Vec<CatalogWrite>,
    /// The shards of these queues must be told, once the change can be seen.
    pub removed_queues: Vec<QueueKey>,
    /// Queues with new settings, and new queues that have a timer to start. Their shards must be
    /// told too.
    pub changed_queues: Vec<QueueKey>,
    pub ended_leases: Vec<LeaseId>,
    /// The three counts cover only queues that are not hidden.
    pub declared_queues: u64,
    pub created_queues: u64,
    pub deleted_queues: u64,
}

impl Effects {
    pub fn append(&mut self, later: Self) {
        self.writes.extend(later.writes);
        self.removed_queues.extend(later.removed_queues);
        self.changed_queues.extend(later.changed_queues);
        self.ended_leases.extend(later.ended_leases);
        self.declared_queues += later.declared_queues;
        self.created_queues += later.created_queues;
        self.deleted_queues += later.deleted_queues;
    }
}
