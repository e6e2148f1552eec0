//! The ids of groups and replicas, and the types that openraft works with.

use std::fmt::{self, Display};
use std::io;

use bytes::Bytes;
use lebre_engine::ids::SHARDS;
use serde::{Deserialize, Serialize};

use crate::version::{Version, VersionRange};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Group {
    Catalog,
    Shard(u16),
}

impl Group {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        [Self::Catalog].into_iter().chain(Self::shards())
    }

    pub(crate) fn shards() -> impl Iterator<Item = Self> {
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

/// What is proposed to a group: the tag of a [`Version`], and a body that only the group's state
/// machine reads.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proposal(pub Bytes);

impl Proposal {
    pub(crate) fn new(version: Version, body: &[u8]) -> Self {
        Self([&version.tag(), body].concat().into())
    }

    /// The body of the entry at `index`, unless it is of a version that this node does not know.
    pub(crate) fn body(&self, index: u64, known: VersionRange) -> io::Result<Bytes> {
        let (version, body) = Version::split_tag(&self.0)
            .ok_or_else(|| io::Error::other(format!("entry {index} has no version")))?;
        known.check_readable(format_args!("entry {index}"), version).map_err(io::Error::other)?;
        Ok(self.0.slice_ref(body))
    }
}

impl Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

/// Shows only the size, because a proposal holds messages and passwords, which must not be logged.
impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

openraft::declare_raft_types!(
    /// A node's `addr` is its name, which the mesh knows how to reach.
    pub Types: D = Proposal, R = (), NodeId = ReplicaId, Node = openraft::BasicNode
);
