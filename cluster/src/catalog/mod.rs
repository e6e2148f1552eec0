//! The catalog's group, which also keeps the cluster map and records which nodes hold a lease.

pub mod calls;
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

/// An entry of the catalog's log. Each may be proposed more than once, so applying a repeat must do
/// no harm.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Op {
    Membership(MembershipChange),
    /// Has no effect unless `after` is the node's latest lease.
    StartLease {
        node: Name,
        folder: u64,
        after: LeaseId,
    },
    EndLease(LeaseId),
    /// `serial` counts the batches of one lease, from 1.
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

/// What nodes ask of the catalog's leader, and what the leader asks of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LeaderRequest {
    /// Commits an [`Op`]. The flag asks that every node with a lease has applied it before the
    /// response.
    Propose(Proposal, bool),
    /// Asks for an index that covers all that was committed before the request.
    Read,
    /// Does what `Read` does, and renews the lease from the time at which the request was sent.
    Renew(LeaseId),
    /// Asks for the id of the calling node's replica of the catalog.
    Enter { folder: u64 },
    /// The leader asks a node to respond once it has applied this index.
    Await(u64),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum LeaderResponse {
    Index(u64),
    Replica(ReplicaId),
    /// The lease has ended, or the node is no member.
    Refused,
    /// No leader could be reached, and the request may be repeated.
    NoLeader,
}
