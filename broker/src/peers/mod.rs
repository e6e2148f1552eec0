//! What a node learns of the others, if it is one of several, and what an operator may ask of them.

mod status;

use std::collections::BTreeMap;
use std::pin::Pin;

use lebre_store::catalog::Name;

pub use self::status::{
    ClusterStatus, CopyStatus, GroupStatus, MemberState, MemberStatus, ReplicaRole, ReplicaStatus,
};

pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Every future ends within seconds, whatever has become of the other nodes.
pub trait Peers: Send + Sync {
    /// From what is known here already.
    fn layout(&self) -> Layout;

    /// Why this node is out of service, in an operator's words.
    fn hindrance(&self) -> String;

    fn status(&self) -> Pending<'_, ClusterStatus>;

    /// Returns once the change is decided, which is before it is carried out, with a warning if it
    /// leaves the cluster less safe.
    fn reform(&self, reform: Reform) -> Pending<'_, Result<Option<String>, Refusal>>;
}

#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// This one too.
    pub nodes: BTreeMap<Name, Presence>,
    pub mirrors: BTreeMap<u16, Mirror>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Presence {
    pub is_heard: bool,
    pub is_drained: bool,
}

/// Where a mirrored shard is.
#[derive(Clone, Debug, Default)]
pub struct Mirror {
    /// The node that is heard to have it open.
    pub leader: Option<Name>,
    pub members: Vec<Name>,
    pub online: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reform {
    Join { node: String, address: String },
    Remove(Name),
    Drain(Name, bool),
    Rebalance { replicas: Option<usize> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    NoSuchNode(String),
    Invalid(String),
    /// It may have been decided all the same.
    Unavailable(String),
}
