//! What a queue's arguments mean.

use bytes::Bytes;
use lebre_codec::{Table, Value};

use super::arguments::parse_age;
use crate::data::records::QueueKind;
use crate::data::{Millis, Tally};

/// RabbitMQ's default for quorum queues. Here it applies only to a queue with a
/// dead-letter exchange, so that the default never drops a message.
const DEFAULT_DELIVERY_LIMIT: u64 = 20;
/// The priorities of a quorum queue in RabbitMQ 4.3.
const QUORUM_PRIORITIES: Priorities = Priorities { max: 31, default: 4 };

#[derive(Debug)]
pub struct QueueSettings {
    pub message_ttl: Option<Millis>,
    pub expires: Option<Millis>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub max_age: Option<Millis>,
    pub overflow: Overflow,
    /// The queue refuses messages only once it is over its limit, as RabbitMQ's quorum queues do.
    pub overshoots: bool,
    pub dead_letter: Option<DeadLetter>,
    pub priorities: Option<Priorities>,
    pub discipline: Discipline,
    pub single_active: Option<SingleActive>,
    pub counts_deliveries: bool,
    pub delivery_limit: Option<u64>,
    pub consumer_timeout: Option<Millis>,
    pub retry: Option<Retry>,
    pub dedup: Option<Deduplication>,
    /// The queue belongs to a delayed exchange.
    pub holds_delayed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    DropHead,
    Reject,
    RejectAndDeadLetter,
}

#[derive(Debug)]
pub struct DeadLetter {
    pub exchange: Bytes,
    pub routing_key: Option<Bytes>,
    /// If set, a dead letter that is unroutable or refused is kept and tried again.
    pub is_at_least_once: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Priorities {
    pub max: u8,
    pub default: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discipline {
    Fifo,
    Lifo,
    Random,
}

#[derive(Clone, Copy, Debug)]
pub enum SingleActive {
    FirstCome,
    ByPriority,
}

#[derive(Clone, Copy, Debug)]
pub struct Retry {
    /// `Some(true)` retries only failed deliveries, `Some(false)` only the others, and `None` both.
    only_failed: Option<bool>,
    min: Millis,
    max: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deduplication {
    /// Without a TTL, an id is remembered while its message is in the queue.
    pub ttl: Option<Millis>,
}

impl Retry {
    pub(crate) fn delay(self, returns: u32, failed: bool) -> Option<Millis> {
        let delay = self.min.saturating_mul(returns.into()).min(self.max);
        (delay > 0 && self.only_failed.is_none_or(|only| only == failed)).then_some(delay)
    }
}

impl QueueSettings {
    /// The arguments must have been validated.
    pub(crate) fn of(kind: QueueKind, arguments: Table<'_>) -> Self {
        let integer = |name| arguments.get(name).and_then(Value::as_integer);
        let number = |name| integer(name).and_then(|value| u64::try_from(value).ok());
        let text = |name| arguments.get(name).and_then(Value::as_string);
        let flag = |name| arguments.get(name).and_then(Value::as_bool) == Some(true);
        let is_quorum = kind == QueueKind::Quorum;

        let dead_letter = text("x-dead-letter-exchange").map(|exchange| DeadLetter {
            exchange: Bytes::copy_from_slice(exchange),
            routing_key: text("x-dead-letter-routing-key").map(Bytes::copy_from_slice),
            is_at_least_once: text("x-dead-letter-strategy") == Some(b"at-least-once"),
        });
        let delivery_limit = match integer("x-delivery-limit") {
            Some(limit) => u64::try_from(limit).ok(),
            None => (is_quorum && dead_letter.is_some()).then_some(DEFAULT_DELIVERY_LIMIT),
        };
        let retry = number("x-delayed-retry-min").and_then(|min| {
            let only_failed = match text("x-delayed-retry-type")? {
                b"all" => None,
                b"failed" => Some(true),
                b"returned" => Some(false),
                _ => return None,
            };
            let max = number("x-delayed-retry-max").map_or(min, |max| max.max(min));
            Some(Retry { only_failed, min, max })
        });
        let max_priority = number("x-max-priority").and_then(|max| u8::try_from(max).ok());
        Self {
            message_ttl: number("x-message-ttl"),
            expires: number("x-expires"),
            max_length: number("x-max-length"),
            max_bytes: number("x-max-length-bytes"),
            max_age: text("x-max-age").and_then(parse_age),
            overflow: match text("x-overflow") {
                Some(b"reject-publish") => Overflow::Reject,
                Some(b"reject-publish-dlx") => Overflow::RejectAndDeadLetter,
                _ => Overflow::DropHead,
            },
            overshoots: is_quorum && text("x-overflow") == Some(b"reject-publish"),
            priorities: match max_priority {
                // RabbitMQ takes a maximum of 0 as 1.
                Some(max) => Some(Priorities { max: max.max(1), default: 0 }),
                None => is_quorum.then_some(QUORUM_PRIORITIES),
            },
            discipline: match text("x-queue-discipline") {
                Some(b"lifo") => Discipline::Lifo,
                Some(b"random") => Discipline::Random,
                _ => Discipline::Fifo,
            },
            single_active: flag("x-single-active-consumer").then_some(if is_quorum {
                SingleActive::ByPriority
            } else {
                SingleActive::FirstCome
            }),
            counts_deliveries: is_quorum
                || integer("x-delivery-limit").is_some()
                || retry.is_some(),
            consumer_timeout: number("x-consumer-timeout").filter(|timeout| *timeout > 0),
            dedup: flag("x-message-deduplication")
                .then(|| Deduplication { ttl: number("x-cache-ttl") }),
            holds_delayed: kind == QueueKind::Delay,
            dead_letter,
            delivery_limit,
            retry,
        }
    }

    pub(crate) fn is_over_limit(&self, ready: Tally) -> bool {
        self.max_length.is_some_and(|max| ready.count > max)
            || self.max_bytes.is_some_and(|max| ready.body_bytes > max)
    }

    /// Whether one more message, with a body of one byte, would be too much.
    pub fn is_full(&self, ready: Tally) -> bool {
        self.is_over_limit(if self.overshoots {
            ready
        } else {
            ready + Tally { count: 1, body_bytes: 1 }
        })
    }

    /// Whether dead-lettering is at least once.
    pub(crate) fn is_at_least_once(&self) -> bool {
        self.dead_letter.as_ref().is_some_and(|target| target.is_at_least_once)
    }

    pub fn refuses_when_full(&self) -> bool {
        self.overflow != Overflow::DropHead && self.has_length_limit()
    }

    pub(crate) fn has_length_limit(&self) -> bool {
        self.max_length.or(self.max_bytes).is_some()
    }

    /// Whether the queue must parse each message that arrives. If not, it appends whole chunks.
    pub(crate) fn looks_at_each_message(&self) -> bool {
        self.priorities.is_some() || self.dedup.is_some() || self.refuses_when_full()
    }
}
