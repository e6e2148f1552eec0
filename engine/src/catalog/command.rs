//! The only ways in which a catalog changes.

use std::cell::Cell;

use bytes::Bytes;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use super::{DeclarationRules, Expectation, NewVhostRules, Principal, WebSessionRecord};
use crate::data::QueueKey;
use crate::data::records::{
    Limit, Name, Password, Permission, Policy, PolicyKind, QueueKind, TopicPermission, VhostId,
};
use crate::ids::SessionId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// A field that is absent keeps its value, or starts empty.
    PutUser {
        name: Name,
        password: Option<Password>,
        tags: Option<Vec<Name>>,
    },
    DeleteUser(Name),
    SetUserLimit {
        user: Name,
        limit: Limit,
        value: Option<i64>,
    },
    PutVhost(VhostUpdate),
    /// Refused if the vhost is protected.
    DeleteVhost(Name),
    SetGlobalParameter {
        name: Name,
        json: Option<Name>,
    },
    /// A change within a vhost.
    In(VhostRef, Actor, Change),
    /// Comes from the queue's shard, which has checked any condition and closed the queue.
    DeleteQueue(QueueKey),
    /// Applies all of the commands or none. An error starts with the label of the one that failed.
    All(#[serde(deserialize_with = "unnested")] Vec<(String, Command)>),
    /// `In`, with the settings of the node that was asked. See [`super::CatalogOptions`].
    InWithRules(VhostRef, Actor, Change, DeclarationRules),
    /// `PutVhost`, with the settings of the node that was asked.
    PutVhostWithRules(VhostUpdate, NewVhostRules),
    /// Refused unless the user's password is still the one that the login was checked against.
    OpenWebSession {
        session: WebSessionRecord,
        password: Password,
    },
    EndWebSession {
        token: Name,
    },
    /// Records that the operator has been told which queues an upgrade gave another policy.
    AdoptPolicyRules,
    /// Changes nothing, and is refused unless the expectation is met. It guards the rest of an `All`.
    Expect(Expectation),
}

/// Lists within lists, from a file or another node, could overflow the stack.
fn unnested<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<(String, Command)>, D::Error> {
    thread_local!(static IS_WITHIN: Cell<bool> = const { Cell::new(false) });
    if IS_WITHIN.replace(true) {
        return Err(D::Error::custom("a list of commands within another"));
    }
    let commands = Vec::deserialize(source);
    IS_WITHIN.set(false);
    commands
}

/// A field that is absent keeps its value, or starts empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VhostUpdate {
    pub name: Name,
    pub description: Option<Name>,
    pub tags: Option<Vec<Name>>,
    pub default_queue_kind: Option<QueueKind>,
    pub is_protected: Option<bool>,
    /// If the vhost is new, this user gets every permission in it.
    pub creator: Option<Name>,
}

/// A connection holds its vhost by id, so that it never acts on a later vhost of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VhostRef {
    Id(VhostId),
    Name(Name),
}

/// Who asks for a change, and on which connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    pub principal: Principal,
    /// The connection, which may own exclusive queues.
    pub session: Option<SessionId>,
}

impl Actor {
    /// The broker's owner, on no connection.
    pub fn owner() -> Self {
        Self { principal: Principal::Owner, session: None }
    }
}

/// A change within one vhost. Those up to `SetPaused` are checked against the actor's permissions.
/// The rest depend on the user's tags, which the caller checks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    DeclareExchange(ExchangeDeclaration),
    DeleteExchange {
        name: Name,
        if_unused: bool,
    },
    DeclareQueue(QueueDeclaration),
    Bind(BindingRequest),
    Unbind(BindingRequest),
    SetPaused {
        queue: Name,
        is_paused: bool,
    },
    PutPermission(Permission),
    DeletePermission {
        user: Name,
    },
    PutTopicPermission(TopicPermission),
    /// Without an exchange, this deletes all of the user's topic permissions.
    DeleteTopicPermission {
        user: Name,
        exchange: Option<Name>,
    },
    PutPolicy(Policy),
    DeletePolicy(PolicyKind, Name),
    SetLimit(Limit, Option<i64>),
    SetParameter {
        component: Name,
        name: Name,
        json: Option<Name>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeDeclaration {
    pub name: Name,
    /// The type as applications name it, such as `topic`.
    pub kind: Name,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "they are the flags of queue.declare")]
pub struct QueueDeclaration {
    pub name: Name,
    pub server_named: bool,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Bytes,
    /// The node's default, for when neither the arguments nor the vhost name a type.
    pub fallback_kind: QueueKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BindingRequest {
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
pub enum CommandOutcome {
    Created,
    /// The object was updated or deleted.
    Changed,
    /// The catalog was already as asked. For a delete, there was nothing to delete.
    Unchanged,
    /// The declared queue.
    Queue {
        key: QueueKey,
        is_new: bool,
    },
}

impl CommandOutcome {
    pub(super) fn changed_if(has_changed: bool) -> Self {
        if has_changed { Self::Changed } else { Self::Unchanged }
    }
}

impl Command {
    /// Whether the command's work grows with the size of the catalog.
    pub fn is_heavy(&self) -> bool {
        matches!(
            self,
            Self::All(_)
                | Self::DeleteVhost(_)
                | Self::In(_, _, Change::PutPolicy(_) | Change::DeletePolicy(..))
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_actor_keeps_its_bytes_in_the_raft_log() {
        let ana = Actor { principal: Principal::User("ana".into()), session: Some(SessionId(9)) };
        let logged: [(Actor, &[u8]); 2] = [
            (Actor::owner(), b"\x06\x00\x07\x00\x00\x01\x01x\x00"),
            (ana, b"\x06\x00\x07\x01\x03ana\x01\x09\x01\x01x\x00"),
        ];
        for (actor, bytes) in logged {
            let change = Change::DeleteExchange { name: "x".into(), if_unused: false };
            let command = Command::In(VhostRef::Id(VhostId(7)), actor, change);
            assert_eq!(postcard::to_stdvec(&command).unwrap(), bytes);
            assert_eq!(postcard::from_bytes::<Command>(bytes).unwrap(), command);
        }
    }
}
