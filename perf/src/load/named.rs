//! The named workloads.

use super::{Client, QueueType, Routing, Schedule, Workload};

const KIB: usize = 1024;

const SMALL: Workload = Workload {
    name: "small",
    summary: "16 B, transient, no acks",
    body_bytes: 16,
    headers: 0,
    persistent: false,
    confirm_window: None,
    prefetch: None,
    queue_type: QueueType::Default,
    routing: Routing::Direct,
    publishers: 1,
    queues: 1,
    remote_consumer: false,
    schedule: Schedule::Together,
    client: Client::Batching,
};

const WORK: Workload = Workload {
    name: "work",
    summary: "1 KiB, three headers, prefetch 1,000",
    body_bytes: KIB,
    headers: 3,
    prefetch: Some(1000),
    ..SMALL
};

const SAFE: Workload = Workload {
    name: "safe",
    summary: "1 KiB, persistent, 1,000 confirms in flight, prefetch 1,000, quorum queue",
    body_bytes: KIB,
    persistent: true,
    confirm_window: Some(1000),
    prefetch: Some(1000),
    queue_type: QueueType::Quorum,
    ..SMALL
};

const LOCKSTEP: Workload = Workload {
    name: "lockstep",
    summary: "safe with an ordinary client, one confirm in flight and prefetch 1",
    confirm_window: Some(1),
    prefetch: Some(1),
    client: Client::Ordinary,
    ..SAFE
};

const MANY_LOCKSTEP: Workload = Workload {
    name: "many-lockstep",
    summary: "lockstep with 50 publishers and prefetch 100",
    publishers: 50,
    prefetch: Some(100),
    ..LOCKSTEP
};

const PING: Workload = Workload {
    name: "ping",
    summary: "one small message in flight, publish to delivery",
    schedule: Schedule::OneAtATime,
    client: Client::Ordinary,
    ..SMALL
};

pub const WORKLOADS: &[Workload] = &[
    SMALL,
    WORK,
    SAFE,
    Workload {
        name: "safe-16k",
        summary: "safe with 16 KiB, 200 confirms in flight and prefetch 200",
        body_bytes: 16 * KIB,
        confirm_window: Some(200),
        prefetch: Some(200),
        ..SAFE
    },
    Workload {
        name: "safe-fanout",
        summary: "safe with 4 KiB and 500 confirms in flight, to 10 queues",
        body_bytes: 4 * KIB,
        confirm_window: Some(500),
        routing: Routing::Fanout,
        queues: 10,
        ..SAFE
    },
    Workload {
        name: "fanout",
        summary: "256 B to 10 queues, a consumer each",
        body_bytes: 256,
        routing: Routing::Fanout,
        queues: 10,
        ..SMALL
    },
    Workload {
        name: "topic",
        summary: "256 B, 1,000 other bindings with wildcards",
        body_bytes: 256,
        routing: Routing::Topic { other_bindings: 1000, varies_key: false },
        ..SMALL
    },
    Workload {
        name: "topic-keys",
        summary: "topic with a key that changes, so that remembering a route gains nothing",
        body_bytes: 256,
        routing: Routing::Topic { other_bindings: 1000, varies_key: true },
        ..SMALL
    },
    Workload {
        name: "headers",
        summary: "256 B, 1,000 other bindings of two headers each",
        body_bytes: 256,
        headers: 2,
        routing: Routing::Headers { other_bindings: 1000 },
        ..SMALL
    },
    Workload {
        name: "crowd",
        summary: "256 B, 10 publishers",
        body_bytes: 256,
        publishers: 10,
        ..SMALL
    },
    Workload {
        name: "batched-spread",
        summary: "work, with the publisher taking 100 queues in turn, a consumer each",
        queues: 100,
        ..WORK
    },
    Workload {
        name: "large",
        summary: "64 KiB, prefetch 100",
        body_bytes: 64 * KIB,
        prefetch: Some(100),
        ..SMALL
    },
    Workload {
        name: "fill",
        summary: "safe into a classic queue with no consumer; consumed afterwards, untimed",
        queue_type: QueueType::Default,
        schedule: Schedule::TimedFill,
        ..SAFE
    },
    Workload {
        name: "backlog",
        summary: "256 B, persistent, 10,000 confirms in flight; then consumed with prefetch 1,000",
        body_bytes: 256,
        persistent: true,
        confirm_window: Some(10_000),
        prefetch: Some(1000),
        schedule: Schedule::PublishFirst,
        ..SMALL
    },
    Workload {
        name: "spill",
        summary: "1 KiB, transient, with no consumer until the end",
        body_bytes: KIB,
        schedule: Schedule::PublishFirst,
        ..SMALL
    },
    Workload {
        name: "unbatched",
        summary: "work with an ordinary client and prefetch 100",
        prefetch: Some(100),
        client: Client::Ordinary,
        ..WORK
    },
    Workload {
        name: "unbatched-safe",
        summary: "safe with an ordinary client, 100 confirms in flight and prefetch 100",
        confirm_window: Some(100),
        prefetch: Some(100),
        client: Client::Ordinary,
        ..SAFE
    },
    LOCKSTEP,
    MANY_LOCKSTEP,
    Workload {
        name: "spread",
        summary: "work with an ordinary client that takes 100 queues in turn, a consumer each",
        queues: 100,
        client: Client::Ordinary,
        ..WORK
    },
    Workload {
        name: "steady",
        summary: "safe with an ordinary client, from 20 publishers of 500 messages a second each",
        // A window would hold messages back from their timetable.
        confirm_window: Some(u64::MAX),
        publishers: 20,
        schedule: Schedule::Paced { per_second: 10_000 },
        client: Client::Ordinary,
        ..SAFE
    },
    PING,
    Workload {
        name: "mirrored",
        summary: "safe, with the consumer on another node than the publisher",
        remote_consumer: true,
        ..SAFE
    },
    Workload {
        name: "mirrored-lockstep",
        summary: "lockstep, with the consumer on another node",
        remote_consumer: true,
        ..LOCKSTEP
    },
    Workload {
        name: "mirrored-many-lockstep",
        summary: "many-lockstep, with the consumer on another node",
        remote_consumer: true,
        ..MANY_LOCKSTEP
    },
    Workload {
        name: "remote-ping",
        summary: "ping, with the consumer on another node",
        remote_consumer: true,
        ..PING
    },
];

impl Workload {
    pub fn named(name: &str) -> Option<Self> {
        WORKLOADS.iter().find(|workload| workload.name == name).copied()
    }
}
