//! What a node tells of itself. Counters only rise, and start from zero with the node, apart from
//! the counts of what a durable queue has dropped.

mod drops;
mod traffic;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::{AddAssign, Index, IndexMut, Sub};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::drops::{DropReason, Drops, NodeDrops};
use crate::data::records::{Name, VhostId};
use crate::data::{Millis, QueueKey, Tally};
use crate::ids::{ConsumerId, SessionId};
use crate::mechanism::Mechanism;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    Publish,
    /// Published on a channel in confirm mode.
    PublishToConfirm,
    Confirm,
    /// Once for each queue that a message went to.
    Routed,
    ReturnUnroutable,
    DropUnroutable,
    Deliver,
    DeliverNoAck,
    Get,
    GetNoAck,
    GetEmpty,
    Redeliver,
    Ack,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters([u64; Counter::Ack as usize + 1]);

impl Counters {
    /// Deliveries of every kind.
    pub fn delivered(&self) -> u64 {
        use Counter::{Deliver, DeliverNoAck, Get, GetNoAck};
        self[Deliver] + self[DeliverNoAck] + self[Get] + self[GetNoAck]
    }

    #[inline]
    pub(crate) fn deliver(&mut self, count: u64, is_get: bool, no_ack: bool, redelivered: bool) {
        self[match (is_get, no_ack) {
            (false, false) => Counter::Deliver,
            (false, true) => Counter::DeliverNoAck,
            (true, false) => Counter::Get,
            (true, true) => Counter::GetNoAck,
        }] += count;
        self[Counter::Redeliver] += if redelivered { count } else { 0 };
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    #[inline]
    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl IndexMut<Counter> for Counters {
    #[inline]
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.0[counter as usize]
    }
}

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other);
    }
}

impl Sub for Counters {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].saturating_sub(earlier.0[index])))
    }
}

/// The default is that of a queue which has not been used since the node started, and is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueStatus {
    pub ready: Tally,
    pub unacked: Tally,
    /// Those that wait for a retry, or in a delayed exchange.
    pub delayed: Tally,
    /// Dead letters and delayed messages that their targets have yet to take.
    pub forwarding: Tally,
    /// Those of all four kinds that outlive a restart.
    pub persistent: Tally,
    /// What its bodies take.
    pub memory_bytes: usize,
    pub consumers: usize,
    /// If it has a single active consumer.
    pub active_consumer: Option<(SessionId, ConsumerId)>,
    pub last_active: Option<Millis>,
    pub counters: Counters,
    pub dropped: Drops,
}

impl QueueStatus {
    /// Every message that the queue keeps.
    pub fn total(&self) -> Tally {
        self.ready + self.unacked + self.delayed + self.forwarding
    }
}

/// The far end of a connection, and how it came in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peer {
    pub remote: SocketAddr,
    pub local: SocketAddr,
    pub tls: Option<Box<TlsSession>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TlsSession {
    /// Such as `tlsv1.3`.
    pub protocol: String,
    pub cipher: String,
    /// The client's, if it was shown and verified.
    pub certificate: Option<Certificate>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Certificate {
    pub subject: String,
    pub issuer: String,
    pub validity: String,
    /// Who it stands for under SASL EXTERNAL.
    pub user: Option<Name>,
}

impl Peer {
    /// The connection's name, as in RabbitMQ.
    pub fn name(&self) -> String {
        let shown =
            |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        format!("{} -> {}", shown(self.remote), shown(self.local))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConnectionState {
    Running,
    /// It publishes faster than its queues take.
    Flow,
    /// An alarm is on, and it has not tried to publish.
    Blocking,
    Blocked,
}

/// A connection that has opened its vhost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectionStatus {
    pub node: Name,
    pub session: SessionId,
    pub peer: Peer,
    pub user: Name,
    pub vhost: Name,
    pub mechanism: Mechanism,
    /// The entries of an AMQP table.
    pub client_properties: Bytes,
    pub connected_at: Millis,
    pub heartbeat_seconds: u16,
    pub frame_max: u32,
    pub channel_max: u16,
    pub state: ConnectionState,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    /// Written by the broker, and not yet taken by the socket.
    pub unsent_bytes: usize,
    pub channels: Vec<ChannelStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelStatus {
    pub number: u16,
    pub confirms: bool,
    pub is_transactional: bool,
    pub prefetch: u16,
    pub global_prefetch: u16,
    pub unacked: u64,
    pub holdings: Vec<Holding>,
    pub unconfirmed: u64,
    pub uncommitted_publishes: u64,
    pub uncommitted_acks: u64,
    pub counters: Counters,
    /// Without any of direct reply-to.
    pub consumers: Vec<ConsumerStatus>,
}

/// The unacked messages of one consumer, or those that a channel has got from one queue.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Holding {
    pub queue: QueueKey,
    /// The serial of the consumer, which may have been cancelled since.
    pub consumer: Option<u64>,
    pub count: u64,
    /// For at least so long it has held messages and settled none.
    pub idle_seconds: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerStatus {
    pub id: ConsumerId,
    pub tag: Name,
    pub queue: QueueKey,
    pub no_ack: bool,
    pub exclusive: bool,
    pub prefetch: u16,
    pub timeout_ms: Option<Millis>,
    pub arguments: Bytes,
}

/// What all connections have done, open or closed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    /// Deleted vhosts still count here.
    pub total: Counters,
    pub vhosts: HashMap<VhostId, VhostTraffic>,
    pub sizes: Sizes,
    pub churn: Churn,
    pub drops: NodeDrops,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VhostTraffic {
    pub counters: Counters,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub exchanges: HashMap<Name, ExchangeTraffic>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeTraffic {
    pub published: u64,
    /// Once for each queue that a message went to.
    pub routed: u64,
    /// Those that went to none.
    pub dropped: u64,
    pub returned: u64,
    /// How many of those were for workflows' peers and instances that had ended, which is no fault.
    pub expected_drops: u64,
    pub expected_returns: u64,
}

impl AddAssign for ExchangeTraffic {
    fn add_assign(&mut self, other: Self) {
        self.published += other.published;
        self.routed += other.routed;
        self.dropped += other.dropped;
        self.returned += other.returned;
        self.expected_drops += other.expected_drops;
        self.expected_returns += other.expected_returns;
    }
}

/// A histogram of published bodies.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sizes {
    /// How many were larger than each of `BOUNDS`.
    pub above: [u64; Sizes::BOUNDS.len()],
    pub total_bytes: u64,
}

impl Sizes {
    /// RabbitMQ's.
    pub const BOUNDS: [usize; 8] =
        [100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];

    #[inline]
    pub(crate) fn observe(&mut self, size: usize) {
        self.total_bytes += size as u64;
        for (count, _) in self.above.iter_mut().zip(Self::BOUNDS).take_while(|it| size > it.1) {
            *count += 1;
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Churn {
    pub connections_opened: u64,
    pub connections_closed: u64,
    pub channels_opened: u64,
    pub channels_closed: u64,
    pub queues_declared: u64,
    pub queues_created: u64,
    pub queues_deleted: u64,
    pub logins_accepted: u64,
    pub logins_refused: u64,
    /// Of operators and their tools.
    pub api_logins_accepted: u64,
    pub api_logins_refused: u64,
}

/// The latest measurements of the machine, and the limits that raise alarms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub memory_used: u64,
    pub memory_limit: u64,
    pub disk_free: u64,
    pub disk_free_limit: u64,
    pub open_files: u64,
    pub max_files: u64,
}

/// While one is on, publishers are blocked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alarms {
    pub memory: bool,
    pub disk: bool,
}

impl Resources {
    pub fn alarms(&self) -> Alarms {
        Alarms {
            memory: self.memory_used > self.memory_limit,
            disk: self.disk_free < self.disk_free_limit,
        }
    }
}

impl Alarms {
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self { memory: self.memory || other.memory, disk: self.disk || other.disk }
    }

    /// The reason in `connection.blocked`, if any alarm is on.
    pub fn reason(self) -> Option<&'static str> {
        match (self.memory, self.disk) {
            (true, true) => Some("low on disk & memory"),
            (true, false) => Some("low on memory"),
            (false, true) => Some("low on disk"),
            (false, false) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    /// As RabbitMQ names it: `amqp`, `amqp/ssl`, `http`, `https` or `http/prometheus`.
    pub protocol: Name,
    pub address: SocketAddr,
}
