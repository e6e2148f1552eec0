//! The catalog's group, which also keeps the roster and says which nodes hold a lease.

pub mod client;
pub mod committer;
pub mod leader;
pub mod machine;

use lebre_engine::catalog::Command;
use lebre_engine::data::records::Name;
use lebre_engine::ids::LeaseId;
use serde::{Deserialize, Serialize};

use crate::cluster_map::MembershipChange;
use crate::encoding;
use crate::ids::{Proposal, ReplicaId};
use crate::version::Version;

/// An entry of its log. Each may be proposed more than once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Op {
    Membership(MembershipChange),
    /// Void unless `after` is the node's latest lease.
    StartLease {
        node: Name,
        folder: u64,
        after: LeaseId,
    },
    EndLease(LeaseId),
    /// A lease's batches count from 1.
    Commands {
        lease_id: LeaseId,
        serial: u64,
        commands: Vec<Command>,
    },
}

impl Op {
    fn is_heavy(&self) -> bool {
        match self {
            Self::Commands { commands, .. } => commands.iter().any(Command::is_heavy),
            Self::Membership(_) => false,
            Self::StartLease { .. } | Self::EndLease(_) => true,
        }
    }

    pub fn to_proposal(&self, version: Version) -> Proposal {
        Proposal::new(version, &encoding::encode(self))
    }
}

/// What nodes ask of the group's leader, and it of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LeaderRequest {
    /// An [`Op`], and whether every node with a lease must have applied it before the answer.
    Propose(Proposal, bool),
    /// For an index that has all that was committed before.
    Read,
    /// Like `Read`. The lease runs from when this was sent.
    Renew(LeaseId),
    /// For the asking node's replica of the catalog.
    Enter { folder: u64 },
    /// Of any node: to answer once it has applied this index.
    Await(u64),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum LeaderResponse {
    Index(u64),
    Replica(ReplicaId),
    /// The lease has ended, or the node is no member.
    Refused,
    /// It may be asked again.
    NoLeader,
}
