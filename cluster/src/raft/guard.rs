//! Checks that keep a replica whose log has gone back in time from doing harm. Raft assumes that no
//! log does, and openraft, with `allow_log_reversion` off, would stall or fail an assertion.

use std::fmt::Display;

use lebre_engine::data::records::Name;
use openraft::Raft;
use openraft::async_runtime::WatchReceiver;
use openraft::storage::RaftStateMachine;
use openraft::type_config::alias::LogIdOf;

use super::wire::Append;
use crate::ids::{ReplicaId, Types};

pub trait Guard: Send + Sync + 'static {
    /// Whether Raft's messages may pass between this node and that one now.
    fn admits(&self, node: &Name) -> bool;

    /// A leader has shown that this node's data folder must be rebuilt.
    fn require_rebuild(&self, cause: String);
}

/// The reason for rebuilding a sound folder, after the other nodes have gone on from `base` without
/// it.
pub fn left_behind(base: impl Display) -> String {
    format!(
        "the other nodes have gone on from {base}, so this folder may have confirmed messages that \
         they lack, which `lebre check --salvage` can get out"
    )
}

/// On a leader, the last index that the replica has acknowledged.
pub fn matched<SM: RaftStateMachine<Types>>(raft: &Raft<Types, SM>, id: ReplicaId) -> Option<u64> {
    let last = *raft.data_metrics().borrow_watched().replication.as_ref()?.get(&id)?;
    Some(last?.index)
}

/// Whether a current leader has an entry of its own where this replica has a committed one. Only a
/// majority that includes a reverted log can have elected such a leader.
pub fn contradicts<SM: RaftStateMachine<Types>>(raft: &Raft<Types, SM>, append: &Append) -> bool {
    let Some(committed) = raft.data_metrics().borrow_watched().local_committed else {
        return false;
    };
    let is_rival =
        |id: &LogIdOf<Types>| id.index <= committed.index && id.leader_id > committed.leader_id;
    let mut ids = append.prev_log_id.iter().chain(append.entries.iter().map(|entry| &entry.log_id));
    ids.any(is_rival) && append.vote >= raft.server_metrics().borrow_watched().vote
}
