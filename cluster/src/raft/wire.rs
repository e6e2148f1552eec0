//! Raft's messages as they travel.

use std::{io, mem};

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderRequest,
    VoteRequest,
};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, VoteOf};
use serde::{Deserialize, Serialize};

use crate::encoding::{decode_front, encode, malformed};
use crate::ids::{Group, ReplicaId, Types};
use crate::version::Version;

pub type Append = AppendEntriesRequest<Types>;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Target {
    pub group: Group,
    pub replica: ReplicaId,
}

/// Opens a channel, after its [`Target`].
#[derive(Serialize, Deserialize)]
pub enum Request {
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    Heartbeat(Append),
    /// Appends follow, and each gets an [`Appended`].
    Appends,
    Snapshot(Offer),
}

#[derive(Serialize, Deserialize)]
pub struct Offer {
    /// The version of the snapshot's pages.
    pub version: Version,
    pub vote: VoteOf<Types>,
    pub meta: SnapshotMetaOf<Types>,
    pub estimated_bytes: u64,
}

/// An [`AppendResult`], which has no encoding of its own.
#[derive(Serialize, Deserialize)]
pub enum Appended {
    Matching(Option<LogIdOf<Types>>),
    Conflict(LogIdOf<Types>, Option<Vec<LogIdOf<Types>>>),
    HigherVote(VoteOf<Types>),
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(matching) => Self::Matching(matching),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict(log_id, hint.map(|hint| hint.log_ids))
            }
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }
}

impl Appended {
    pub fn into_result(self) -> AppendResult<Types> {
        match self {
            Self::Matching(matching) => Ok(matching),
            Self::Conflict(log_id, hint) => {
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
            Self::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}

/// The proposals' bytes follow the rest as they are, so that neither side copies them.
pub fn encode_append(mut append: Append) -> Vec<Bytes> {
    let mut parts = vec![Bytes::new()];
    parts.extend(proposals(&mut append).map(mem::take));
    let lengths: Vec<_> = parts[1..].iter().map(Bytes::len).collect();
    parts[0] = encode(&(append, lengths));
    parts
}

pub fn decode_append(frame: &Bytes) -> io::Result<Append> {
    let ((mut append, lengths), mut rest) = decode_front::<(Append, Vec<usize>)>(frame)?;
    let mut lengths = lengths.into_iter();
    for proposal in proposals(&mut append) {
        let length = lengths.next().filter(|&length| length <= rest.len());
        *proposal = rest.split_to(length.ok_or_else(|| malformed("an entry is cut short"))?);
    }
    // openraft would panic on entries that are out of order.
    let mut previous = append.prev_log_id.as_ref();
    for entry in &append.entries {
        let expected = previous.map_or(Some(0), |id| id.index.checked_add(1));
        if Some(entry.log_id.index) != expected || Some(&entry.log_id) <= previous {
            return Err(malformed("entries are out of order"));
        }
        previous = Some(&entry.log_id);
    }
    Ok(append)
}

/// The log id that a follower reports once it has the whole append.
pub fn last_log_id(append: &Append) -> Option<LogIdOf<Types>> {
    append.entries.last().map(|entry| entry.log_id).or(append.prev_log_id)
}

fn proposals(append: &mut Append) -> impl Iterator<Item = &mut Bytes> {
    append.entries.iter_mut().filter_map(|entry| match &mut entry.payload {
        EntryPayload::Normal(proposal) => Some(&mut proposal.0),
        EntryPayload::Blank | EntryPayload::Membership(_) => None,
    })
}
