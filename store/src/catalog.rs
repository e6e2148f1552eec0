//! The catalog's records. They are stored as CBOR with named fields, so that fields can be added.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::batch::QueueKey;

pub type Name = Arc<str>;

/// A vhost that is deleted and made again has a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct VhostId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VhostRecord {
    pub id: VhostId,
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserRecord {
    pub name: Name,
    /// A four-byte salt, and the SHA-256 of that salt and the password.
    pub password_hash: Bytes,
    pub tags: Vec<Name>,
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
    /// How it routes. For a delayed exchange, that is its `x-delayed-type`.
    pub kind: ExchangeKind,
    /// Where a delayed exchange keeps its messages until they are due.
    pub delay_queue: Option<QueueKey>,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    /// The entries of an AMQP table, as are all arguments.
    pub arguments: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueKind {
    Classic,
    Quorum,
    Stream,
    /// Belongs to the delayed exchange of the same name. Clients cannot see it.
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
    Exchange(ExchangeRecord),
    Queue(QueueRecord),
    Binding {
        id: u64,
        binding: BindingRecord,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CatalogWrite {
    Put(Record),
    Delete(Record),
}
