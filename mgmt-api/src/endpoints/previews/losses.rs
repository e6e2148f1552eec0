//! The messages that a queue would lose to new settings.

use lebre_codec::Table;
use lebre_engine::catalog::settings::{DeadLetter, Overflow};
use lebre_engine::catalog::{Catalog, QueueEntry, QueueKind, Vhost};
use lebre_engine::status::QueueStatus;
use serde_json::{Value, json};

fn is_lower(old: Option<u64>, new: Option<u64>) -> bool {
    new.is_some_and(|new| old.is_none_or(|old| new < old))
}

/// Whether dead letters sent to `target` can reach a queue. If the target sets no routing key, any
/// binding may match.
fn has_route(catalog: &Catalog, vhost: &Vhost, target: &DeadLetter) -> bool {
    let name = String::from_utf8_lossy(&target.exchange);
    match &target.routing_key {
        Some(key) => lebre_engine::routing::explain(catalog, vhost, &name, key, Table::default())
            .is_ok_and(|route| !route.queues.is_empty()),
        None => vhost.exchange(&name).is_some_and(|exchange| {
            exchange.alternate.is_some() || exchange.bindings().next().is_some()
        }),
    }
}

/// Names the setting that would remove the most messages, and their number. Returns `None` if none
/// would be removed. A queue that is down has no status, so its count is null.
pub fn describe(
    (catalog, vhost): (&Catalog, &Vhost),
    old: &QueueEntry,
    new: &QueueEntry,
    status: Option<&QueueStatus>,
) -> Option<Value> {
    let was = &old.settings;
    let settings = &new.settings;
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
        ("message-ttl", all_if(is_lower(was.message_ttl, settings.message_ttl)), "up to"),
        ("max-age", all_if(is_lower(was.max_age, settings.max_age)), "up to"),
        ("max-length-bytes", if drops_oldest { over_size.min(ready.count) } else { 0 }, "about"),
        ("max-length", if drops_oldest { over_length } else { 0 }, "exactly"),
    ];
    let is_deleted = consumers == 0 && is_lower(was.expires, settings.expires);
    let (setting, count, precision) = if is_deleted {
        ("expires", status.map_or(0, |status| status.total().count), "exactly")
    } else {
        causes.into_iter().max_by_key(|cause| cause.1)?
    };
    let has_route = |target| has_route(catalog, vhost, target);
    (count > 0 || is_deleted).then(|| {
        json!({
            "vhost": vhost.record.name,
            "name": new.record.name,
            "setting": setting,
            "count": status.map(|_| count),
            "precision": precision,
            "dead_lettered": !is_deleted && settings.dead_letter.as_ref().is_some_and(has_route),
        })
    })
}
