//! Counting the messages that go with a deleted queue. Only the node can keep that count.

use super::tenant::Tenant;
use super::{Moment, Shard};
use crate::data::records::QueueKind;
use crate::status::DropReason;

impl Shard {
    pub(super) fn count_deleted(&mut self, count: u64) {
        if count > 0 {
            self.drops.get_or_insert_default().dropped[DropReason::Deleted] += count;
        }
    }

    /// For a queue that has left the catalog, whether it was deleted, expired or auto-deleted.
    pub(super) fn note_deletion(&mut self, tenant: &mut Tenant, moment: Moment<'_>) {
        let status = tenant.status();
        self.count_deleted(status.total().count);
        // Temporary queues often end with a few messages that nobody wants.
        if status.persistent.count + status.delayed.count + status.forwarding.count == 0 {
            return;
        }
        let record = &tenant.entry.record;
        let is_exchange = record.kind == QueueKind::Delay;
        tracing::info!(
            vhost = moment.catalog.vhost(record.vhost).map(|vhost| &*vhost.record.name),
            queue = (!is_exchange).then_some(&*record.name),
            exchange = is_exchange.then_some(&*record.name),
            ready = status.ready.count,
            unacked = status.unacked.count,
            delayed = status.delayed.count,
            dead_lettered = status.forwarding.count,
            "a deletion dropped messages"
        );
    }
}
