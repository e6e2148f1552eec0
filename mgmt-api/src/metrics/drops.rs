//! The counts of dropped and dead-lettered messages.

use lebre_engine::catalog::queue_kind_name;
use lebre_engine::status::{DropReason, Drops, Traffic};

use super::Endpoint;
use super::exposition::{Exposition, labels};

/// A kind of object that drops messages: its label, and its family in `/metrics/detailed`.
pub const QUEUE: (&str, &str) = ("queue", "queue_metrics");
pub const EXCHANGE: (&str, &str) = ("exchange", "exchange_metrics");

/// Writes the node's counts. They never fall while the node runs, even if queues are deleted or
/// led elsewhere.
pub fn of_node(traffic: &Traffic, out: &mut Exposition) {
    let dropped = traffic.dropped();
    out.family(
        "global_messages_dropped_total",
        "Messages dropped",
        DropReason::ALL.map(|reason| (labels([("reason", reason.name())]), dropped[reason])),
    );
    for reason in DropReason::OF_DEAD_LETTERS {
        let samples = traffic.drops.dead_lettered(reason).map(|(kind, strategy, count)| {
            let kind = format!("rabbit_{}_queue", queue_kind_name(kind));
            (labels([("queue_type", &kind), ("dead_letter_strategy", strategy)]), count)
        });
        out.family(
            &format!("global_messages_dead_lettered_{}_total", reason.name()),
            "Messages dead-lettered for this reason, or dropped if the strategy is disabled",
            samples,
        );
    }
}

/// Each row is a vhost, a name and its counts. A reason has a sample once it has occurred.
pub fn of_objects<'a>(
    endpoint: &Endpoint,
    (kind, family): (&str, &str),
    rows: impl Iterator<Item = (&'a str, &'a str, Drops)>,
    out: &mut Exposition,
) {
    let prefix = match endpoint {
        Endpoint::PerObject => "",
        Endpoint::Detailed(query) if query.has("family", family) => "detailed_",
        _ => return,
    };
    let samples = rows.flat_map(|(vhost, name, dropped)| {
        dropped.occurred().map(move |(reason, count)| {
            (labels([("vhost", vhost), (kind, name), ("reason", reason.name())]), count)
        })
    });
    out.family(&format!("{prefix}{kind}_messages_dropped_total"), "Messages dropped", samples);
}
