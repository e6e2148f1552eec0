//! The state of a group, as one of its replicas sees it.

use std::collections::{BTreeMap, BTreeSet};

use lebre_engine::data::records::Name;
use openraft::async_runtime::WatchReceiver;
use serde::{Deserialize, Serialize};

use crate::ids::ReplicaId;
use crate::storage::Raft;

/// Under load, a replica that keeps up is this many entries behind at most.
pub const SLACK: u64 = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct View {
    pub id: ReplicaId,
    pub term: u64,
    pub leader: Option<ReplicaId>,
    /// The term and index of the last entry in the replica's log.
    pub last_log: (u64, u64),
    pub committed: u64,
    /// A leader has said what is committed, so that `committed` is not only what was stored.
    pub has_heard_commit: bool,
    pub applied: u64,
    /// There are two sets of voters while the membership is being changed.
    pub voters: Vec<BTreeSet<ReplicaId>>,
    /// The node of every replica, including the learners.
    pub nodes: BTreeMap<ReplicaId, Name>,
    pub is_membership_committed: bool,
    /// On the leader, the last index that each replica is known to have.
    pub matched: BTreeMap<ReplicaId, u64>,
}

impl View {
    pub fn of(raft: &Raft) -> Self {
        let server = raft.server_metrics();
        let data = raft.data_metrics();
        let server = server.borrow_watched().clone();
        let data = data.borrow_watched().clone();
        let membership = &server.membership_config;
        let matched = data.replication.into_iter().flatten();
        Self {
            id: server.id,
            term: server.vote.leader_id.term,
            leader: server.current_leader,
            last_log: data.last_log.map_or((0, 0), |id| (id.leader_id.term, id.index)),
            committed: data.cluster_committed.max(data.local_committed).map_or(0, |id| id.index),
            has_heard_commit: data.cluster_committed.is_some(),
            applied: data.last_applied.map_or(0, |id| id.index),
            voters: membership.get_joint_config().clone(),
            nodes: membership.nodes().map(|(id, node)| (*id, node.addr.as_str().into())).collect(),
            is_membership_committed: membership.log_id()
                == server.committed_membership_config.log_id(),
            matched: matched.filter_map(|(id, last)| Some((id, last?.index))).collect(),
        }
    }

    pub fn is_leader(&self) -> bool {
        self.leader == Some(self.id)
    }

    pub fn is_voter(&self, id: ReplicaId) -> bool {
        self.voters.iter().any(|voters| voters.contains(&id))
    }

    pub fn is_quorum(&self, agrees: impl Fn(ReplicaId) -> bool) -> bool {
        self.voters.iter().all(|voters| is_majority(voters, &agrees))
    }

    /// Whether a replica's log is nearly complete. Only the leader's view can tell.
    pub fn keeps_up(&self, id: ReplicaId) -> bool {
        id == self.id || self.matched.get(&id).is_some_and(|last| last + SLACK >= self.committed)
    }
}

pub fn is_majority(voters: &BTreeSet<ReplicaId>, agrees: impl Fn(ReplicaId) -> bool) -> bool {
    voters.iter().filter(|id| agrees(**id)).count() > voters.len() / 2
}
