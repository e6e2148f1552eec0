//! The only ways in which a catalog changes.

use bytes::Bytes;
use lebre_store::QueueKey;
use lebre_store::catalog::{ExchangeRecord, Name, VhostId};
use serde::{Deserialize, Serialize};

use crate::handoff::SessionId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    DeclareVhost(Name),
    DeleteVhost(Name),
    /// The catalog gives a delayed exchange its queue.
    DeclareExchange {
        record: ExchangeRecord,
        delays: bool,
    },
    DeleteExchange {
        vhost: VhostId,
        name: Name,
        if_unused: bool,
    },
    DeclareQueue(QueueDeclaration),
    /// Comes from the queue's shard, which has checked any condition and closed the queue.
    DeleteQueue(QueueKey),
    Bind(BindingRequest),
    Unbind(BindingRequest),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "they are the flags of queue.declare")]
pub struct QueueDeclaration {
    pub vhost: VhostId,
    pub session: SessionId,
    pub name: Name,
    pub server_named: bool,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BindingRequest {
    pub vhost: VhostId,
    pub session: SessionId,
    pub source: Name,
    pub target: BindingTarget,
    pub routing_key: Bytes,
    pub arguments: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BindingTarget {
    Queue(Name),
    Exchange(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Changed,
    /// It was already so.
    Unchanged,
    /// The declared queue, new or not.
    Queue(QueueKey),
}
