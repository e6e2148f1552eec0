//! How the counts of dropped messages are shown.

use lebre_engine::status::{DropReason, Drops, ExchangeTraffic, QueueStatus};

use crate::json::fields::Fields;

pub fn describe(dropped: Drops, out: &mut Fields<'_>) {
    out.put("messages_dropped", dropped.total());
    out.put_object("messages_dropped_by_reason", |out| {
        for (reason, count) in dropped.occurred() {
            out.put(reason.name(), count);
        }
    });
}

/// Counts the publishes that an exchange could not route, and the delayed messages that it has
/// dropped.
pub fn of_exchange(traffic: Option<&ExchangeTraffic>, delay_queue: Option<&QueueStatus>) -> Drops {
    let mut dropped = delay_queue.map(|status| status.dropped).unwrap_or_default();
    dropped[DropReason::Unroutable] += traffic.map_or(0, |traffic| traffic.dropped);
    dropped
}
