//! What a workload is made of.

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
    /// Each queue has a consumer.
    pub queues: u16,
    /// Whether the consumers connect to another node than the publishers.
    pub remote_consumer: bool,
    pub schedule: Schedule,
    pub client: Client,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    /// Writes many publishes or acks at once. The consumers share a connection, with a channel each.
    Batching,
    /// Writes each publish and each ack by itself. Each consumer has its own connection.
    Ordinary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueType {
    /// Declared without a type, so that any broker accepts it.
    Default,
    /// LavinMQ has none, and gives its ordinary queue instead.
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
    /// Only the publishing is timed. Consumers then check what was stored.
    TimedFill,
    /// Publishers keep this rate between them, whatever the broker has confirmed or delivered.
    Paced { per_second: u32 },
}

impl Workload {
    /// The most publishes, or acks, that go in one write.
    pub(super) fn per_write(&self) -> u64 {
        match self.client {
            Client::Batching => u64::MAX,
            Client::Ordinary => 1,
        }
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
