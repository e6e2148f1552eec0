//! What the catalog knows of a queue. The queue's messages are in its shard.

use super::settings::QueueSettings;
use super::{AppliedPolicies, Catalog};
use crate::bindings;
use crate::data::records::{QueueKind, QueueRecord};
use crate::ids::SessionId;

#[derive(Debug)]
pub struct QueueEntry {
    pub record: QueueRecord,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<SessionId>,
    pub applied: AppliedPolicies,
    /// The combined effect of the queue's arguments and policies.
    pub settings: QueueSettings,
}

impl QueueEntry {
    pub(super) fn new(record: QueueRecord, applied: AppliedPolicies) -> Self {
        let arguments = applied.merge_arguments(&record);
        let settings = QueueSettings::of(record.kind, arguments.as_table());
        Self { owner: record.owner.map(SessionId), record, applied, settings }
    }

    /// Whether a message that is published to the queue outlives a restart.
    pub(crate) fn keeps(&self, persistent: bool, catalog: &Catalog) -> bool {
        self.is_stored()
            && (persistent || self.record.kind != QueueKind::Classic || catalog.is_clustered())
    }

    /// Whether the queue outlives a restart. An exclusive queue ends with its connection.
    pub(crate) fn is_stored(&self) -> bool {
        self.record.durable && self.owner.is_none()
    }

    /// Whether the queue serves a delayed exchange or direct reply-to. Applications and operators are not
    /// shown such a queue, and no limit counts it.
    pub fn is_hidden(&self) -> bool {
        self.record.kind == QueueKind::Delay || bindings::is_reply_address(&self.record.name)
    }
}
