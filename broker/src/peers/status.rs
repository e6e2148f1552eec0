//! The status of a cluster, as one of its nodes sees it.

use lebre_engine::data::records::Name;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct ClusterStatus {
    /// The node that gives this status.
    pub node: Name,
    /// Absent on a single node, and until a cluster has been founded.
    pub id: Option<String>,
    pub is_in_service: bool,
    /// How many nodes should have each shard.
    pub replicas: usize,
    /// How many more nodes the weakest group can lose. Absent until there are groups.
    pub tolerates_losses: Option<i64>,
    /// Every group has a leader and the replicas that it should, caught up, and no node is leaving
    /// or has yet to join.
    pub is_settled: bool,
    /// Some group is gaining or losing a replica.
    pub is_moving_replicas: bool,
    /// Leaders are spread as evenly as they will get.
    pub is_balanced: bool,
    /// All that is wrong or unfinished, in words.
    pub problems: Vec<String>,
    pub nodes: Vec<MemberStatus>,
    pub groups: Vec<GroupStatus>,
    pub copies: Vec<CopyStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberStatus {
    pub name: Name,
    pub address: Option<String>,
    pub state: MemberState,
    pub is_reachable: bool,
    pub problem: Option<String>,
    /// This and `replicas` count shards, and not the catalog's group.
    pub leaders: usize,
    pub replicas: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemberState {
    Running,
    /// The node answers, and has no lease.
    OutOfService,
    Down,
    /// The node is listed, and has yet to join.
    Joining,
    Draining,
    Drained,
    Leaving,
    /// Only the removed node itself reports this state.
    Removed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupStatus {
    pub name: String,
    pub leader: Option<Name>,
    pub term: u64,
    /// How many more of its voters can be lost. Negative if it has no majority.
    pub tolerates_losses: i64,
    pub replicas: Vec<ReplicaStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplicaStatus {
    pub node: Name,
    pub role: ReplicaRole,
    pub is_reachable: bool,
    /// How many log entries the replica is behind. Only a leader knows that.
    pub lag: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplicaRole {
    Leader,
    Follower,
    /// The replica is being filled, and has no vote yet.
    Learner,
}

/// A snapshot that is being sent to build a replica.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyStatus {
    pub group: String,
    pub from: Name,
    pub to: Name,
    pub sent_bytes: u64,
    pub estimated_bytes: u64,
}

impl ClusterStatus {
    pub(crate) fn of_single_node(node: &Name, is_in_service: bool) -> Self {
        let own = MemberStatus {
            name: node.clone(),
            address: None,
            state: if is_in_service { MemberState::Running } else { MemberState::OutOfService },
            is_reachable: true,
            problem: None,
            leaders: 0,
            replicas: 0,
        };
        Self {
            node: node.clone(),
            id: None,
            is_in_service,
            replicas: 1,
            tolerates_losses: Some(0),
            is_settled: true,
            is_moving_replicas: false,
            is_balanced: true,
            problems: Vec::new(),
            nodes: vec![own],
            groups: Vec::new(),
            copies: Vec::new(),
        }
    }

    pub fn member(&self, name: &str) -> Option<&MemberStatus> {
        self.nodes.iter().find(|member| &*member.name == name)
    }

    /// The groups that would have no majority without this node.
    pub fn groups_that_need(&self, node: &str) -> impl Iterator<Item = &GroupStatus> {
        let votes = move |replica: &ReplicaStatus| {
            &*replica.node == node && replica.is_reachable && replica.role != ReplicaRole::Learner
        };
        let groups = self.groups.iter();
        groups.filter(move |group| group.tolerates_losses < 1 && group.replicas.iter().any(votes))
    }
}
