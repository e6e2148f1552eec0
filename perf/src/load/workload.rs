//! The named workloads.

const KIB: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    pub name: &'static str,
    pub summary: &'static str,
    /// At least 16, since that many bytes identify a message.
    pub body_bytes: usize,
    /// How many headers a message has, up to three.
    pub headers: usize,
    pub persistent: bool,
    /// How many unconfirmed messages a publisher keeps in flight. `None` asks for no confirms.
    pub confirm_window: Option<u64>,
    /// With a prefetch, a consumer acks each message singly. `None` consumes without acks.
    pub prefetch: Option<u16>,
    pub queue_type: QueueType,
    pub routing: Routing,
    /// Each publisher has its own connection.
    pub publishers: u16,
    /// Each queue has a consumer. The consumers share one connection, with a channel each.
    pub queues: u16,
    /// Whether the consumers connect to another node than the publishers.
    pub remote_consumer: bool,
    pub schedule: Schedule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueType {
    /// Declared without a type, so that any broker accepts it.
    Default,
    Quorum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// A publisher takes the queues in turn.
    Direct,
    Fanout,
    Topic {
        other_bindings: usize,
        /// Whether each message has another key than the one before.
        varies_key: bool,
    },
    Headers {
        other_bindings: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// Publishers and consumers run side by side.
    Together,
    /// A message is published when the one before has been delivered.
    OneAtATime,
    /// Consumers start when everything has been published.
    PublishFirst,
}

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

pub const WORKLOADS: &[Workload] = &[
    SMALL,
    WORK,
    SAFE,
    Workload {
        name: "mirrored",
        summary: "safe, with the consumer on another node than the publisher",
        remote_consumer: true,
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
        name: "spread",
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
        name: "lockstep",
        summary: "safe with one confirm in flight and prefetch 1",
        confirm_window: Some(1),
        prefetch: Some(1),
        ..SAFE
    },
    Workload {
        name: "ping",
        summary: "one small message in flight, publish to delivery",
        schedule: Schedule::OneAtATime,
        ..SMALL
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
];

impl Workload {
    pub fn named(name: &str) -> Option<Self> {
        WORKLOADS.iter().find(|workload| workload.name == name).copied()
    }

    /// How many routing keys a publisher takes in turn.
    pub(super) fn routes(&self) -> u16 {
        if self.routing == Routing::Direct { self.queues } else { 1 }
    }

    pub(super) fn other_bindings(&self) -> usize {
        match self.routing {
            Routing::Direct | Routing::Fanout => 0,
            Routing::Topic { other_bindings, .. } | Routing::Headers { other_bindings } => {
                other_bindings
            }
        }
    }

    /// How many queues a message reaches.
    pub fn copies(&self) -> u64 {
        if self.routing == Routing::Direct { 1 } else { self.queues.into() }
    }
}
