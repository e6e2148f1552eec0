//! The arguments that a declare validates and compares, in the order in which RabbitMQ checks them.
//! Any other argument is stored as it came.

use lebre_codec::{Table, Value};

use super::arguments::{
    KnownArguments, Rule, Scope, check_same, check_same_argument, invalid, unacceptable_type,
};
use crate::data::records::{ExchangeKind, QueueKind, QueueRecord};
use crate::display_value::DisplayValue;
use crate::error::{Error, Resource};

pub const OVERFLOW: Rule =
    Rule::OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"], "invalid_overflow");
pub const LOCATOR: Rule = Rule::OneOf(
    &["client-local", "balanced", "random", "least-leaders", "min-masters"],
    "invalid_queue_locator_arg",
);
pub const STRATEGY: Rule = Rule::OneOf(&["at-most-once", "at-least-once"], "invalid_dlx_strategy");
pub const RETRY_TYPE: Rule =
    Rule::OneOf(&["disabled", "all", "failed", "returned"], "invalid_delayed_retry_type");
pub const DISCIPLINE: Rule = Rule::OneOf(&["fifo", "lifo", "random"], "invalid_discipline");

pub const QUEUE: KnownArguments = KnownArguments(&[
    ("x-expires", Rule::Period, Scope::Queues),
    ("x-message-ttl", Rule::Ttl, Scope::Queues),
    ("x-dead-letter-exchange", Rule::ExchangeName, Scope::Queues),
    ("x-dead-letter-routing-key", Rule::RoutingKey, Scope::Queues),
    ("x-dead-letter-strategy", STRATEGY, Scope::Queues),
    ("x-max-length", Rule::Count, Scope::Queues),
    ("x-max-length-bytes", Rule::Count, Scope::All),
    ("x-max-in-memory-length", Rule::Count, Scope::Queues),
    ("x-max-in-memory-bytes", Rule::Count, Scope::Queues),
    ("x-max-priority", Rule::Priority, Scope::Queues),
    ("x-overflow", OVERFLOW, Scope::Queues),
    ("x-queue-mode", Rule::Mode, Scope::Queues),
    ("x-queue-version", Rule::Version, Scope::Queues),
    ("x-single-active-consumer", Rule::Flag, Scope::Queues),
    ("x-delivery-limit", Rule::DeliveryLimit, Scope::Queues),
    ("x-quorum-initial-group-size", Rule::Positive, Scope::Queues),
    ("x-max-age", Rule::Age, Scope::Streams),
    ("x-stream-max-segment-size-bytes", Rule::Count, Scope::Streams),
    ("x-initial-cluster-size", Rule::Positive, Scope::Streams),
    ("x-queue-leader-locator", LOCATOR, Scope::All),
    ("x-queue-master-locator", Rule::Any, Scope::Queues),
    ("x-delayed-retry-type", RETRY_TYPE, Scope::Queues),
    ("x-delayed-retry-min", Rule::Ttl, Scope::Queues),
    ("x-delayed-retry-max", Rule::Ttl, Scope::Queues),
    ("x-message-deduplication", Rule::Flag, Scope::All),
    ("x-cache-ttl", Rule::Period, Scope::All),
    ("x-queue-discipline", DISCIPLINE, Scope::Queues),
]);

pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";
pub const EXCHANGE: KnownArguments =
    KnownArguments(&[(ALTERNATE_EXCHANGE, Rule::ExchangeName, Scope::All)]);

pub const CONSUMER: KnownArguments = KnownArguments(&[
    ("x-priority", Rule::Integer, Scope::Queues),
    ("x-stream-offset", Rule::Any, Scope::Streams),
    ("x-stream-filter", Rule::Any, Scope::Streams),
    ("x-stream-match-unfiltered", Rule::Any, Scope::Streams),
    ("x-stream-cursor", Rule::Name, Scope::Streams),
]);

const QUEUE_TYPE: &str = "x-queue-type";
const DELAYED_TYPE: &str = "x-delayed-type";
pub const DELAYED_EXCHANGE: &str = "x-delayed-message";

pub fn queue_kind_name(kind: QueueKind) -> &'static str {
    match kind {
        QueueKind::Classic | QueueKind::Delay => "classic",
        QueueKind::Quorum => "quorum",
        QueueKind::Stream => "stream",
    }
}

pub fn queue_kind_named(name: &str) -> Option<QueueKind> {
    let kinds = [QueueKind::Classic, QueueKind::Quorum, QueueKind::Stream];
    kinds.into_iter().find(|kind| queue_kind_name(*kind) == name)
}

/// The type that the arguments name, if they do.
pub fn queue_kind(
    resource: Resource<'_>,
    arguments: Table<'_>,
) -> Result<Option<QueueKind>, Error> {
    let Some(value) = arguments.get(QUEUE_TYPE) else { return Ok(None) };
    let reason = match name_in(arguments, QUEUE_TYPE).and_then(queue_kind_named) {
        Some(kind) => return Ok(Some(kind)),
        None if value.as_string().is_some() => {
            format!("\"unsupported queue type '{}'\"", DisplayValue(value))
        }
        None => unacceptable_type(value),
    };
    Err(invalid(resource, QUEUE_TYPE, &reason))
}

pub fn name_in<'a>(table: Table<'a>, key: &str) -> Option<&'a str> {
    str::from_utf8(table.get(key)?.as_string()?).ok()
}

/// What RabbitMQ's relaxed checks compare, when a quorum queue is declared again as a classic one.
pub fn check_similar_queue(
    resource: Resource<'_>,
    received: Table<'_>,
    queue: &QueueRecord,
) -> Result<(), Error> {
    let compared = [
        "x-dead-letter-exchange",
        "x-dead-letter-routing-key",
        "x-expires",
        "x-max-length",
        "x-max-length-bytes",
        "x-single-active-consumer",
        "x-message-ttl",
    ];
    let current = Table::trusted(&queue.arguments);
    compared.into_iter().try_for_each(|name| check_same_argument(resource, name, received, current))
}

/// The arguments that RabbitMQ compares before and after the type, in the order that it has for
/// each kind of queue.
fn order_of_comparison(kind: QueueKind) -> [&'static [&'static str]; 2] {
    match kind {
        QueueKind::Classic | QueueKind::Delay => [
            &[
                "x-expires",
                "x-message-ttl",
                "x-dead-letter-exchange",
                "x-dead-letter-routing-key",
                "x-max-length",
                "x-max-length-bytes",
                "x-max-priority",
                "x-overflow",
                "x-queue-mode",
                "x-queue-version",
                "x-single-active-consumer",
            ],
            &["x-queue-master-locator", "x-queue-leader-locator"],
        ],
        QueueKind::Quorum => [
            &[
                "x-dead-letter-exchange",
                "x-dead-letter-routing-key",
                "x-dead-letter-strategy",
                "x-expires",
                "x-max-length",
                "x-max-length-bytes",
                "x-max-in-memory-length",
                "x-max-in-memory-bytes",
                "x-overflow",
                "x-single-active-consumer",
            ],
            &[
                "x-quorum-initial-group-size",
                "x-delivery-limit",
                "x-message-ttl",
                "x-queue-leader-locator",
            ],
        ],
        QueueKind::Stream => [&["x-max-length-bytes"], &[]],
    }
}

/// Compares a redeclare's arguments with the queue's.
pub fn check_same_queue(
    resource: Resource<'_>,
    received: Table<'_>,
    default_kind: QueueKind,
    queue: &QueueRecord,
) -> Result<(), Error> {
    let current = Table::trusted(&queue.arguments);
    let kind = queue.kind;
    let compare = |name: &&str| check_same_argument(resource, name, received, current);
    let [before, after] = order_of_comparison(kind);
    before.iter().try_for_each(compare)?;
    let named = received.get(QUEUE_TYPE).map(|value| DisplayValue(value).to_string());
    let named = named.as_deref().unwrap_or(queue_kind_name(default_kind));
    check_same(resource, QUEUE_TYPE, named, queue_kind_name(kind))?;
    after.iter().try_for_each(compare)?;
    QUEUE.check_same(resource, received, current, Some(kind))
}

/// Checks the queue arguments that depend on each other, or on the queue's kind.
pub fn check_combination(
    resource: Resource<'_>,
    arguments: Table<'_>,
    kind: QueueKind,
) -> Result<(), Error> {
    let integer = |name| arguments.get(name).and_then(Value::as_integer);
    let require = |holds: bool, name: &str, reason: &str| {
        if holds { Ok(()) } else { Err(invalid(resource, name, reason)) }
    };
    let has_key = arguments.get("x-dead-letter-routing-key").is_some();
    let has_exchange = arguments.get("x-dead-letter-exchange").is_some();
    require(
        has_exchange || !has_key,
        "x-dead-letter-routing-key",
        "routing_key_but_no_dlx_defined",
    )?;

    let retry_type = arguments.get("x-delayed-retry-type").and_then(Value::as_string);
    let min = integer("x-delayed-retry-min");
    let max = integer("x-delayed-retry-max");
    let is_retrying = retry_type.is_some_and(|kind| kind != b"disabled");
    require(
        min.is_some() || !is_retrying,
        "x-delayed-retry-min",
        "\"required by x-delayed-retry-type\"",
    )?;
    require(
        max.is_none() || max >= min,
        "x-delayed-retry-max",
        "\"less than x-delayed-retry-min\"",
    )?;

    if kind == QueueKind::Stream {
        let deduplicates = arguments.get("x-message-deduplication").and_then(Value::as_bool);
        let has_ttl = integer("x-cache-ttl").is_some();
        require(
            has_ttl || deduplicates != Some(true),
            "x-cache-ttl",
            "\"required to deduplicate a stream\"",
        )?;
        if integer("x-stream-max-segment-size-bytes") > Some(3_000_000_000) {
            return Err(Error::precondition(
                "Exceeded max value for x-stream-max-segment-size-bytes",
            ));
        }
        let filter_size = arguments.get("x-stream-filter-size-bytes").map(Value::as_integer);
        if !matches!(filter_size, None | Some(Some(16..=255))) {
            return Err(Error::precondition("Invalid value for  x-stream-filter-size-bytes"));
        }
    }
    Ok(())
}

const EXCHANGE_KINDS: [(ExchangeKind, &str); 6] = [
    (ExchangeKind::Direct, "direct"),
    (ExchangeKind::Fanout, "fanout"),
    (ExchangeKind::Topic, "topic"),
    (ExchangeKind::Headers, "headers"),
    (ExchangeKind::ConsistentHash, "x-consistent-hash"),
    (ExchangeKind::LocalRandom, "x-local-random"),
];

pub fn exchange_kind_name(kind: ExchangeKind) -> &'static str {
    EXCHANGE_KINDS.iter().find(|(other, _)| *other == kind).map_or("", |(_, name)| name)
}

fn kind_named(name: &[u8]) -> Option<ExchangeKind> {
    EXCHANGE_KINDS.iter().find(|(_, other)| other.as_bytes() == name).map(|(kind, _)| *kind)
}

/// How an exchange of this type routes, and whether it delays.
pub fn exchange_kind(name: &[u8], arguments: Table<'_>) -> Result<(ExchangeKind, bool), Error> {
    if name == DELAYED_EXCHANGE.as_bytes() {
        let kind = arguments.get(DELAYED_TYPE).and_then(Value::as_string).and_then(kind_named);
        let detail =
            format_args!("Invalid argument, '{DELAYED_TYPE}' must be an existing exchange type");
        return kind.map(|kind| (kind, true)).ok_or_else(|| Error::precondition(detail));
    }
    kind_named(name).map(|kind| (kind, false)).ok_or_else(|| {
        let name = String::from_utf8_lossy(name);
        Error::precondition(format_args!("unknown exchange type '{name}'"))
    })
}
