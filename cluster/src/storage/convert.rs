//! Conversions between openraft's types and the store's. A proposal is stored as it is, and a
//! membership as postcard of plain collections, so that no change in openraft changes the format.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bytes::Bytes;
use lebre_store::log::{self, EntryId, GroupId};
use lebre_store::member::Applied;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, MembershipOf, StoredMembershipOf, VoteOf};
use openraft::{BasicNode, EntryPayload};

use crate::ids::{Group, Proposal, ReplicaId, Types};
use crate::version::Version;

pub type Entry = EntryOf<Types>;
pub type LogId = LogIdOf<Types>;
pub type Vote = VoteOf<Types>;
pub type StoredMembership = StoredMembershipOf<Types>;
type Membership = MembershipOf<Types>;
/// The sets of voters, and every replica's node.
type Members = (Vec<BTreeSet<ReplicaId>>, BTreeMap<ReplicaId, String>);

// The kinds of entry. Blank and membership entries are Raft's own, so a kind stands for their
// version: another layout takes another kind.
const BLANK: u8 = 0;
/// A proposal's body alone, as releases before version 3 logged it. It is only read.
const UNTAGGED_PROPOSAL: u8 = 1;
const MEMBERSHIP: u8 = 2;
const PROPOSAL: u8 = 3;

pub fn group_id(group: Group) -> GroupId {
    match group {
        Group::Catalog => GroupId::CATALOG,
        Group::Shard(number) => GroupId(number),
    }
}

pub fn group(id: GroupId) -> Group {
    if id == GroupId::CATALOG { Group::Catalog } else { Group::Shard(id.0) }
}

pub fn entry_id(id: LogId) -> EntryId {
    EntryId { term: id.leader_id.term, node: id.leader_id.node_id, index: id.index }
}

pub fn log_id(id: EntryId) -> LogId {
    LogId::new(LeaderId { term: id.term, node_id: id.node }, id.index)
}

pub fn stored_vote(vote: &Vote) -> log::Vote {
    let LeaderId { term, node_id: node } = vote.leader_id;
    log::Vote { term, node, is_committed: vote.committed }
}

pub fn vote(vote: log::Vote) -> Vote {
    Vote {
        leader_id: LeaderId { term: vote.term, node_id: vote.node },
        committed: vote.is_committed,
    }
}

pub fn stored_entry(entry: Entry) -> io::Result<log::Entry> {
    let (kind, body) = match entry.payload {
        EntryPayload::Blank => (BLANK, Bytes::new()),
        EntryPayload::Normal(Proposal(body)) => (PROPOSAL, body),
        EntryPayload::Membership(membership) => (MEMBERSHIP, encode(&members(&membership))?),
    };
    Ok(log::Entry { id: entry_id(entry.log_id), kind, body })
}

pub fn entry(entry: log::Entry) -> io::Result<Entry> {
    let payload = match entry.kind {
        BLANK => EntryPayload::Blank,
        PROPOSAL => EntryPayload::Normal(Proposal(entry.body)),
        UNTAGGED_PROPOSAL => EntryPayload::Normal(Proposal::new(Version::UNTAGGED, &entry.body)),
        MEMBERSHIP => EntryPayload::Membership(membership(decode(&entry.body)?)?),
        kind => {
            return Err(io::Error::other(format!("the log has an entry of unknown kind {kind}")));
        }
    };
    Ok(Entry { log_id: log_id(entry.id), payload })
}

pub fn encode_membership(stored: &StoredMembership) -> io::Result<Bytes> {
    encode(&(stored.log_id().map(entry_id), members(stored.membership())))
}

pub fn decode_membership(bytes: &[u8]) -> io::Result<StoredMembership> {
    let (id, members): (Option<EntryId>, Members) = decode(bytes)?;
    Ok(StoredMembership::new(id.map(log_id), membership(members)?))
}

/// The state of a group that `replica` has led alone from its start.
pub fn founded(replica: ReplicaId, node: &str) -> io::Result<Applied> {
    let id = EntryId { term: 1, node: replica, index: 1 };
    let members = (vec![BTreeSet::from([replica])], BTreeMap::from([(replica, node.to_owned())]));
    let stored = StoredMembership::new(Some(log_id(id)), membership(members)?);
    Ok(Applied { id, membership: encode_membership(&stored)? })
}

fn members(membership: &Membership) -> Members {
    let nodes = membership.nodes().map(|(id, node)| (*id, node.addr.clone()));
    (membership.get_joint_config().clone(), nodes.collect())
}

fn membership((voters, nodes): Members) -> io::Result<Membership> {
    let nodes: BTreeMap<_, _> =
        nodes.into_iter().map(|(id, addr)| (id, BasicNode { addr })).collect();
    Membership::new(voters, nodes).map_err(io::Error::other)
}

fn encode(value: &impl serde::Serialize) -> io::Result<Bytes> {
    postcard::to_stdvec(value).map(Bytes::from).map_err(io::Error::other)
}

fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(io::Error::other)
}
