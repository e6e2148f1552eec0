//! The heartbeat: the status that each node keeps sending to the others.

use std::collections::{BTreeMap, BTreeSet};

use lebre_engine::data::records::Name;
use lebre_engine::ids::LeaderEpoch;
use lebre_engine::status::Alarms;
use serde::{Deserialize, Serialize};

use super::generations::Generations;
use super::skew::Skew;
use crate::encoding;
use crate::ids::Group;
use crate::net::{Mesh, Peer};

/// The latest heartbeat of each node that is heard.
pub type Heartbeats = BTreeMap<Name, Heartbeat>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub folder: Folder,
    pub generations: Generations,
    /// The edition and the addresses of the node's cluster map, or with edition 0 the peers that
    /// the node was started with. From this, a node that was away finds the members that have
    /// joined since.
    pub directory: (u64, BTreeMap<Name, String>),
    pub hears: BTreeSet<Name>,
    pub is_serving: bool,
    /// The groups whose data or vote the node has lacked since it started. It is empty until the
    /// node serves.
    pub unsynced: BTreeSet<Group>,
    /// The node serves and is not about to stop, its disk keeps up, and its clock is right.
    pub can_lead: bool,
    pub is_stalled: bool,
    pub skew: Skew,
    pub alarms: Alarms,
    pub groups: BTreeMap<Group, Role>,
    pub leader_epochs: BTreeMap<u16, LeaderEpoch>,
    /// For each group that the node leads, the first entry that some replica may still need.
    pub match_floors: BTreeMap<Group, u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Folder {
    #[default]
    Empty,
    /// The folder has a single node's data.
    Standalone,
    Member {
        cluster: u64,
        id: u64,
    },
}

impl Folder {
    pub fn id(self) -> Option<u64> {
        if let Self::Member { id, .. } = self { Some(id) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Leader {
        term: u64,
    },
    /// The replica has applied nearly all that it knows to be committed.
    Follower,
    Behind,
    /// The replica has lost the leader of this term. `last_log` is the term and index of its last
    /// entry.
    Leaderless {
        term: u64,
        last_log: (u64, u64),
    },
}

impl Heartbeat {
    pub fn shards_led(&self) -> usize {
        let leads = |group: &Group| matches!(self.groups.get(group), Some(Role::Leader { .. }));
        Group::shards().filter(leads).count()
    }
}

pub fn heard(mesh: &Mesh) -> Heartbeats {
    let heartbeat =
        |(name, peer): (Name, Peer)| Some((name, encoding::decode(&peer.heartbeat?).ok()?));
    mesh.peers().into_iter().filter_map(heartbeat).collect()
}

/// The newest list of nodes that any of them knows, once a cluster has one.
pub fn directory(heartbeats: &Heartbeats) -> Option<&BTreeMap<Name, String>> {
    let directories = heartbeats.values().map(|heartbeat| &heartbeat.directory);
    let (edition, nodes) = directories.max_by_key(|(edition, _)| *edition)?;
    (*edition > 0).then_some(nodes)
}

/// The node that claims the group in the latest term.
pub fn leader_of(group: Group, heartbeats: &Heartbeats) -> Option<&Name> {
    let claims =
        heartbeats.iter().filter_map(|(name, heartbeat)| match heartbeat.groups.get(&group)? {
            Role::Leader { term } => Some((*term, name)),
            _ => None,
        });
    claims.max().map(|(_, name)| name)
}
