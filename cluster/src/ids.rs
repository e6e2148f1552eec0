//! What names groups and their replicas, and the types that openraft works with.

use std::fmt::{self, Display};

use bytes::Bytes;
use lebre_engine::ids::SHARDS;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Group {
    Catalog,
    Shard(u16),
}

impl Group {
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Catalog].into_iter().chain(Self::shards())
    }

    pub fn shards() -> impl Iterator<Item = Self> {
        (0..SHARDS).map(Self::Shard)
    }
}

impl Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Catalog => f.write_str("the catalog"),
            Self::Shard(number) => write!(f, "shard {number}"),
        }
    }
}

/// One copy of a group in one data folder. A copy that is dropped and made again has a new id, so
/// that it never votes as one that has forgotten what it promised.
pub type ReplicaId = u64;

/// What is proposed to a group. Only its state machine reads it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proposal(pub Bytes);

impl Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

/// It holds messages and passwords, which must not reach a log.
impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

openraft::declare_raft_types!(
    /// A node's `addr` is its name, which the mesh knows how to reach.
    pub Types: D = Proposal, R = (), NodeId = ReplicaId, Node = openraft::BasicNode
);
