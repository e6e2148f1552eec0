//! The catalog's group, which also keeps the roster and says which nodes hold a lease.

pub mod client;
pub mod committer;
pub mod leader;
pub mod machine;

use lebre_broker::Epoch;
use lebre_broker::catalog::Command;
use lebre_store::catalog::Name;
use serde::{Deserialize, Serialize};

use crate::cluster_map::MembershipChange;
use crate::ids::ReplicaId;

/// An entry of its log. Each may be proposed more than once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Op {
    Membership(MembershipChange),
    /// Void unless `after` is the node's latest epoch.
    StartEpoch {
        node: Name,
        folder: u64,
        after: Epoch,
    },
    EndEpoch(Epoch),
    /// An epoch's batches count from 1.
    Commands {
        epoch: Epoch,
        serial: u64,
        commands: Vec<Command>,
    },
}

/// What nodes ask of the group's leader, and it of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LeaderRequest {
    /// An [`Op`], and whether every node with a lease must have applied it before the answer.
    Propose(bytes::Bytes, bool),
    /// For an index that has all that was committed before.
    Read,
    /// Like `Read`. The lease runs from when this was sent.
    Renew(Epoch),
    /// For the asking node's replica of the catalog.
    Enter { folder: u64 },
    /// Of any node: to answer once it has applied this index.
    Await(u64),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum LeaderResponse {
    Index(u64),
    Replica(ReplicaId),
    /// The epoch has ended, or the node is no member.
    Refused,
    /// It may be asked again.
    NoLeader,
}
