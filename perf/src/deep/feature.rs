//! The table of features.

use self::Argument::{BacklogBytes, BacklogLength, DeadLetters, Flag, Integer, Text};
use super::message::{HOUR_MS, Mark};
use super::trial::Trial;
use super::{queues, streams};
use crate::error::Result;

pub struct Feature {
    pub name: &'static str,
    pub summary: &'static str,
    pub(super) arguments: &'static [Argument],
    /// What the messages of the backlog carry.
    pub(super) mark: Mark,
    pub(super) script: fn(&mut Trial<'_>) -> Result<()>,
}

/// An argument of the queue that is tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Argument {
    Text(&'static str, &'static str),
    Integer(&'static str, i64),
    Flag(&'static str),
    /// A limit that the backlog just reaches.
    BacklogLength,
    BacklogBytes,
    /// Dead letters go to a second queue.
    DeadLetters,
}

const CLASSIC: Argument = Text("x-queue-type", "classic");
const STREAM: Argument = Text("x-queue-type", "stream");
const DEDUPLICATION: Argument = Flag("x-message-deduplication");

pub const FEATURES: &[Feature] = &[
    Feature {
        name: "plain",
        summary: "A classic queue is consumed in order",
        arguments: &[CLASSIC],
        mark: Mark::None,
        script: queues::consume,
    },
    Feature {
        name: "quorum",
        summary: "A quorum queue is consumed in order",
        arguments: &[Text("x-queue-type", "quorum")],
        mark: Mark::None,
        script: queues::consume,
    },
    Feature {
        name: "priority",
        summary: "Eleven mixed priorities are consumed strictly, the highest first",
        arguments: &[CLASSIC, Integer("x-max-priority", 10)],
        mark: Mark::Priority,
        script: queues::priority,
    },
    Feature {
        name: "ttl",
        summary: "Messages with a long expiration are consumed from a queue with a long TTL",
        arguments: &[CLASSIC, Integer("x-message-ttl", 24 * HOUR_MS)],
        mark: Mark::Expiration("43200000"),
        script: queues::consume,
    },
    Feature {
        name: "expiry",
        summary: "The whole backlog expires at once into a second queue",
        arguments: &[CLASSIC, DeadLetters],
        mark: Mark::Expiration("1"),
        script: queues::expiry,
    },
    Feature {
        name: "drop-head",
        summary: "Each publish to a full queue drops the oldest message",
        arguments: &[CLASSIC, BacklogLength, BacklogBytes],
        mark: Mark::None,
        script: queues::drop_head,
    },
    Feature {
        name: "reject-publish",
        summary: "Each publish to a full queue is nacked",
        arguments: &[CLASSIC, BacklogLength, Text("x-overflow", "reject-publish")],
        mark: Mark::None,
        script: queues::reject_publish,
    },
    Feature {
        name: "dead-letter",
        summary: "Each message is rejected into a second queue",
        arguments: &[CLASSIC, DeadLetters],
        mark: Mark::None,
        script: queues::dead_letter,
    },
    Feature {
        name: "delivery-limit",
        summary: "Each message is requeued once, counted, and then acked",
        arguments: &[Text("x-queue-type", "quorum"), Integer("x-delivery-limit", 5)],
        mark: Mark::None,
        script: queues::delivery_limit,
    },
    Feature {
        name: "single-active",
        summary: "The first of two consumers gets everything",
        arguments: &[CLASSIC, Flag("x-single-active-consumer")],
        mark: Mark::None,
        script: queues::single_active,
    },
    Feature {
        name: "delayed",
        summary: "Short delays pass through an exchange that holds long, varied ones",
        arguments: &[CLASSIC],
        mark: Mark::LongDelay,
        script: queues::delayed,
    },
    Feature {
        name: "retry",
        summary: "Every message is nacked into a long wait, and fresh ones still flow",
        arguments: &[
            CLASSIC,
            Text("x-delayed-retry-type", "all"),
            Integer("x-delayed-retry-min", 24 * HOUR_MS),
        ],
        mark: Mark::None,
        script: queues::retry,
    },
    Feature {
        name: "dedup",
        summary: "Publishes that repeat remembered ids are dropped",
        arguments: &[CLASSIC, DEDUPLICATION, Integer("x-cache-ttl", 24 * HOUR_MS)],
        mark: Mark::NewId,
        script: queues::dedup,
    },
    Feature {
        name: "dedup-until-settled",
        summary: "Messages are consumed, and each ack frees an id",
        arguments: &[CLASSIC, DEDUPLICATION],
        mark: Mark::NewId,
        script: queues::dedup_until_settled,
    },
    Feature {
        name: "lifo",
        summary: "The newest message is consumed first",
        arguments: &[CLASSIC, Text("x-queue-discipline", "lifo")],
        mark: Mark::None,
        script: queues::lifo,
    },
    Feature {
        name: "random",
        summary: "Messages are consumed in random order",
        arguments: &[CLASSIC, Text("x-queue-discipline", "random")],
        mark: Mark::None,
        script: queues::random,
    },
    Feature {
        name: "stream",
        summary: "A stream is read from its first message",
        arguments: &[STREAM],
        mark: Mark::None,
        script: streams::from_first,
    },
    Feature {
        name: "stream-timestamp",
        summary: "A stream is read from a time in its middle. The clocks must agree",
        arguments: &[STREAM],
        mark: Mark::None,
        script: streams::from_timestamp,
    },
    Feature {
        name: "stream-filter",
        summary: "A reader with a durable cursor takes one message in ten",
        arguments: &[STREAM],
        mark: Mark::FilterValue,
        script: streams::filtered,
    },
    Feature {
        name: "stream-retention",
        summary: "Publishes to a full stream drop its oldest messages",
        arguments: &[STREAM, BacklogBytes],
        mark: Mark::None,
        script: streams::retention,
    },
];
