//! The status of a connection, its channels and their consumers.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Counters, Endpoints};
use crate::data::records::Name;
use crate::data::{Millis, QueueKey};
use crate::ids::{ConsumerId, SessionId};
use crate::mechanism::Mechanism;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConnectionState {
    Running,
    /// The application publishes faster than its queues take messages.
    Flow,
    /// An alarm is on, and the application has not tried to publish.
    Blocking,
    Blocked,
}

/// A connection that has opened its vhost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectionStatus {
    pub node: Name,
    pub session: SessionId,
    #[serde(rename = "peer")]
    pub endpoints: Endpoints,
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
    /// Output that the socket has not taken yet.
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
    pub unacked_by_holder: Vec<UnackedStatus>,
    pub unconfirmed: u64,
    pub uncommitted_publishes: u64,
    pub uncommitted_acks: u64,
    pub counters: Counters,
    /// Consumers of direct reply-to are left out.
    pub consumers: Vec<ConsumerStatus>,
}

/// The unacked messages of one consumer, or those that a channel has got from one queue.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct UnackedStatus {
    pub queue: QueueKey,
    /// The serial of the consumer, which may have been cancelled since.
    pub consumer: Option<u64>,
    pub count: u64,
    /// The holder has had messages, and settled none, for at least this long.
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
