//! What the broker knows of the queues and exchanges of `docs/flow-protocol.md`.

use lebre_codec::Table;

use crate::data::records::{QueueKind, QueueRecord};

/// Whether the queue is one of those that workflows need every message of. The name alone would also
/// match an application's queues that happen to begin with `flow.`.
pub fn holds_state(queue: &QueueRecord) -> bool {
    let Some(name) = queue.name.strip_prefix("flow.") else { return false };
    let arguments = Table::trusted(&queue.arguments);
    match name.split_once('.').map_or(name, |(kind, _)| kind) {
        "instances" | "instance" | "roles" => arguments.get("x-message-deduplication").is_some(),
        "work" => queue.kind == QueueKind::Stream,
        "inbox" => queue.owner.is_some(),
        _ => {
            name == "requests"
                && queue.kind == QueueKind::Classic
                && arguments.entries().map(|(key, _)| key).eq([b"x-queue-type"])
        }
    }
}

/// Whether the queue skips a policy with this pattern. `flow.index` lists the running instances, so
/// it takes only a policy whose pattern mentions `flow`.
pub fn skips_policy(queue: &QueueRecord, pattern: &str) -> bool {
    let is_index = &*queue.name == "flow.index" && queue.kind == QueueKind::Stream;
    holds_state(queue) || (is_index && !pattern.contains("flow"))
}

/// Whether a publish is for a peer or an instance. Those come and go, and finding no route is how
/// the others learn that one has gone.
pub(crate) fn may_be_unroutable(exchange: &[u8], key: &[u8]) -> bool {
    match exchange {
        b"" => key.starts_with(b"flow.inbox.") || key.starts_with(b"flow.instance."),
        _ => exchange == b"flow.desk" || exchange == b"flow.peers",
    }
}
