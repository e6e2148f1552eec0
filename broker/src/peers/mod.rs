//! What a node learns of the others, if it is one of several, and what an operator may ask of them.

mod question;
mod status;

use std::collections::BTreeMap;
use std::pin::Pin;

use lebre_engine::catalog::Catalog;
use lebre_engine::data::records::Name;
use lebre_engine::status::Alarms;

pub use self::question::{NodeReport, Question, Response};
pub use self::status::{
    ClusterStatus, CopyStatus, GroupStatus, MemberState, MemberStatus, ReplicaRole, ReplicaStatus,
};

pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Every future ends within seconds, whatever has become of the other nodes.
pub trait Peers: Send + Sync {
    /// The nodes and shards, from what this node knows already.
    fn layout(&self) -> Layout;

    /// Why this node is out of service, in an operator's words.
    fn unavailable_reason(&self) -> String;

    /// Why this node, which takes applications, is not ready: it lacks its data, its votes or a majority.
    fn not_ready_reason(&self) -> Option<String>;

    /// The responses of the other nodes that give one.
    fn ask(&self, question: Question) -> Pending<'_, Vec<(Name, Response)>>;

    fn status(&self) -> Pending<'_, ClusterStatus>;

    /// Returns once the change is decided, which is before it is carried out, with a warning if it
    /// leaves the cluster less safe.
    fn change_membership(
        &self,
        request: MembershipRequest,
    ) -> Pending<'_, Result<Option<String>, Refusal>>;
}

#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// All the nodes, this one included.
    pub nodes: BTreeMap<Name, Presence>,
    pub placements: BTreeMap<u16, ShardPlacement>,
}

impl Layout {
    /// The node on which a shard runs, if that node's heartbeats arrive.
    pub fn host<'a>(&'a self, catalog: &'a Catalog, shard: u16) -> Option<&'a Name> {
        if !catalog.is_clustered() {
            return self.nodes.keys().next();
        }
        let Some(mirror) = self.placements.get(&shard) else {
            let is_heard =
                |node: &&Name| self.nodes.get(*node).is_some_and(|presence| presence.is_heard);
            return catalog.lease_of_shard(shard).map(|(_, node)| node).filter(is_heard);
        };
        mirror.leader.as_ref()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Presence {
    pub is_heard: bool,
    pub is_drained: bool,
    pub alarms: Alarms,
}

/// Where a mirrored shard is.
#[derive(Clone, Debug, Default)]
pub struct ShardPlacement {
    /// The node whose heartbeats say that it runs the shard.
    pub leader: Option<Name>,
    pub members: Vec<Name>,
    pub online: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MembershipRequest {
    Join { node: String, address: String },
    Remove(Name),
    Drain(Name, bool),
    Rebalance { replicas: Option<usize> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    NoSuchNode(String),
    Invalid(String),
    /// No answer came, and the change may have been decided all the same.
    Unavailable(String),
}
