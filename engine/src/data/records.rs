//! The catalog's records. They are stored as CBOR with named fields, so that fields can be added.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::data::QueueKey;

pub type Name = Arc<str>;

/// A vhost that is deleted and made again has a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct VhostId(pub u64);

/// What a limit on a vhost or a user counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    Connections,
    Channels,
    Queues,
}

/// A negative value is kept as it was given, and limits nothing.
pub type LimitValues = BTreeMap<Limit, i64>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VhostRecord {
    pub id: VhostId,
    pub name: Name,
    pub description: Name,
    pub tags: Vec<Name>,
    /// If the vhost has no default, the node's applies.
    pub default_queue_kind: Option<QueueKind>,
    /// A protected vhost cannot be deleted.
    pub is_protected: bool,
    pub limits: LimitValues,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hashing {
    #[default]
    Sha256,
    Sha512,
    Md5,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Password {
    pub hashing: Hashing,
    /// A four-byte salt, and the digest of that salt and the password. If it is empty, no password
    /// is right.
    pub hash: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserRecord {
    pub name: Name,
    pub password: Password,
    pub tags: Vec<Name>,
    pub limits: LimitValues,
}

/// Patterns for the names that a user may use in a vhost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permission {
    pub user: Name,
    pub configure: Name,
    pub write: Name,
    pub read: Name,
}

/// Patterns for the routing keys that a user may use on a topic exchange.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicPermission {
    pub user: Name,
    pub exchange: Name,
    pub write: Name,
    pub read: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PolicyKind {
    User,
    Operator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ApplyTo {
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub kind: PolicyKind,
    pub name: Name,
    pub pattern: Name,
    pub apply_to: ApplyTo,
    pub priority: i64,
    /// The entries of an AMQP table.
    pub definition: Bytes,
}

/// A value that is kept for operators and their tools.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    /// Empty for a global parameter. One with a component and no vhost is the broker's own, and hidden.
    pub component: Name,
    pub name: Name,
    pub json: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    LocalRandom,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeRecord {
    pub vhost: VhostId,
    pub name: Name,
    /// How the exchange routes. For a delayed exchange, that is its `x-delayed-type`.
    pub kind: ExchangeKind,
    /// Where a delayed exchange keeps its messages until they are due.
    pub delay_queue: Option<QueueKey>,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    /// The entries of an AMQP table, as are all arguments.
    pub arguments: Bytes,
}

impl ExchangeRecord {
    /// The exchanges that every vhost has.
    pub fn built_in(vhost: VhostId) -> [Self; 6] {
        [
            ("amq.direct", ExchangeKind::Direct, false),
            ("amq.fanout", ExchangeKind::Fanout, false),
            ("amq.topic", ExchangeKind::Topic, false),
            ("amq.headers", ExchangeKind::Headers, false),
            ("amq.match", ExchangeKind::Headers, false),
            ("amq.rabbitmq.trace", ExchangeKind::Topic, true),
        ]
        .map(|(name, kind, internal)| Self {
            vhost,
            name: name.into(),
            kind,
            delay_queue: None,
            durable: true,
            auto_delete: false,
            internal,
            arguments: Bytes::new(),
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueKind {
    #[default]
    Classic,
    Quorum,
    Stream,
    /// Belongs to the delayed exchange of the same name. Applications cannot see it.
    Delay,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueRecord {
    pub key: QueueKey,
    pub vhost: VhostId,
    pub name: Name,
    pub kind: QueueKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub arguments: Bytes,
    /// A paused queue takes messages and delivers none.
    pub is_paused: bool,
    /// The connection that the queue is exclusive to. Only a cluster stores such a queue.
    #[serde(default)]
    pub owner: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Destination {
    Queue(QueueKey),
    Exchange(Name),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BindingRecord {
    pub vhost: VhostId,
    pub source: Name,
    pub destination: Destination,
    pub routing_key: Bytes,
    /// Sorted by key, so that equal bindings have equal bytes.
    pub arguments: Bytes,
}

/// Variants are in the order in which they load: each may refer to those before it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    /// The id that the next vhost, queue or binding gets.
    NextId(u64),
    User(UserRecord),
    Vhost(VhostRecord),
    Permission(VhostId, Permission),
    TopicPermission(VhostId, TopicPermission),
    Parameter(Option<VhostId>, Parameter),
    Policy(VhostId, Policy),
    Exchange(ExchangeRecord),
    Queue(QueueRecord),
    Binding {
        id: u64,
        binding: BindingRecord,
    },
    #[serde(rename = "Epochs")]
    Leases(Leases),
    /// A cluster's nodes and the replicas that each has, in the cluster's own encoding.
    #[serde(rename = "Roster")]
    ClusterMap(Bytes),
}

impl Record {
    /// Sets the keys of records apart from all others in the store.
    pub const KEY_PREFIX: u8 = b'c';

    /// A record replaces the one with the same key, and records load in the order of their keys.
    pub fn key(&self) -> Vec<u8> {
        let (kind, id, [owner, name]): (u8, u64, [&str; 2]) = match self {
            Self::NextId(_) => (0, 0, ["", ""]),
            Self::User(user) => (1, 0, ["", &user.name]),
            Self::Vhost(vhost) => (2, vhost.id.0, ["", ""]),
            Self::Permission(vhost, permission) => (3, vhost.0, ["", &permission.user]),
            Self::TopicPermission(vhost, permission) => {
                (4, vhost.0, [&permission.user, &permission.exchange])
            }
            Self::Parameter(None, parameter) => (5, 0, ["", &parameter.name]),
            Self::Parameter(Some(vhost), parameter) => {
                (6, vhost.0, [&parameter.component, &parameter.name])
            }
            Self::Policy(vhost, policy) => match policy.kind {
                PolicyKind::User => (7, vhost.0, ["", &policy.name]),
                PolicyKind::Operator => (8, vhost.0, ["", &policy.name]),
            },
            Self::Exchange(exchange) => (9, exchange.vhost.0, ["", &exchange.name]),
            Self::Queue(queue) => (10, queue.key.id, ["", ""]),
            Self::Binding { id, .. } => (11, *id, ["", ""]),
            Self::Leases(_) => (12, 0, ["", ""]),
            Self::ClusterMap(_) => (13, 0, ["", ""]),
        };
        // UTF-8 never has the byte 0xFF, so it can separate the two names.
        [
            &[Self::KEY_PREFIX, kind],
            &id.to_be_bytes()[..],
            owner.as_bytes(),
            &[0xFF],
            name.as_bytes(),
        ]
        .concat()
    }
}

/// The leases under which the nodes of a cluster serve.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leases {
    /// The id of the latest lease.
    pub last: u32,
    /// The node of each lease that has not ended.
    pub live: BTreeMap<u32, Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CatalogWrite {
    Put(Record),
    Delete(Record),
}
