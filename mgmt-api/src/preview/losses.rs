//! The messages that a queue would lose to new settings.

use lebre_broker::catalog::settings::Overflow;
use lebre_broker::catalog::{QueueEntry, QueueKind};
use lebre_broker::status::QueueStatus;
use serde_json::{Value, json};

fn is_lower(old: Option<u64>, new: Option<u64>) -> bool {
    new.is_some_and(|new| old.is_none_or(|old| new < old))
}

/// The setting that would take most, and how many messages. It is `None` if none would go. A queue
/// that is down has no status, and its count is null.
pub fn describe(
    vhost: &str,
    old: &QueueEntry,
    new: &QueueEntry,
    status: Option<&QueueStatus>,
) -> Option<Value> {
    let (was, settings) = (&old.settings, &new.settings);
    let mut assumed = QueueStatus::default();
    assumed.ready.count = u64::MAX;
    assumed.ready.body_bytes = u64::MAX;
    let QueueStatus { ready, consumers, .. } = *status.unwrap_or(&assumed);
    let drops_oldest =
        settings.overflow == Overflow::DropHead || new.record.kind == QueueKind::Stream;
    let over_length = settings.max_length.map_or(0, |max| ready.count.saturating_sub(max));
    let over_size = settings.max_bytes.map_or(0, |max| {
        ready
            .body_bytes
            .saturating_sub(max)
            .div_ceil((ready.body_bytes / ready.count.max(1)).max(1))
    });
    let all_if = |holds: bool| if holds { ready.count } else { 0 };
    let causes = [
        ("expires", all_if(consumers == 0 && is_lower(was.expires, settings.expires)), "up to"),
        ("message-ttl", all_if(is_lower(was.message_ttl, settings.message_ttl)), "up to"),
        ("max-age", all_if(is_lower(was.max_age, settings.max_age)), "up to"),
        ("max-length-bytes", if drops_oldest { over_size.min(ready.count) } else { 0 }, "about"),
        ("max-length", if drops_oldest { over_length } else { 0 }, "exactly"),
    ];
    let (setting, count, precision) = causes.into_iter().max_by_key(|cause| cause.1)?;
    (count > 0).then(|| {
        json!({
            "vhost": vhost,
            "name": new.record.name,
            "setting": setting,
            "count": status.map(|_| count),
            "precision": precision,
            "dead_lettered": settings.dead_letter.is_some() && setting != "expires",
        })
    })
}
