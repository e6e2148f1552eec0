//! Applies a group's entries to the store. The store is also the group's snapshot, so building
//! one costs nothing, and what is sent is the data as it is when sending starts.

use std::io;
use std::mem;

use bytes::Bytes;
use futures_lite::{Stream, StreamExt, stream};
use lebre_store::log::GroupId;
use lebre_store::member::{self, Applied, Replica};
use openraft::storage::{ApplyResponder, EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};

use super::convert::{self, LogId, StoredMembership};
use super::{Disk, Interpreter, completion, transfer};
use crate::ids::{Proposal, Types};
use crate::snapshot::{Pages, SnapshotData};

/// A run of entries ends at this size, since its writes are copied and made as one.
const RUN_BYTES: usize = 1024 * 1024;

type Meta = SnapshotMetaOf<Types>;
type Snapshot = SnapshotOf<Types, SnapshotData>;

pub struct StateMachine {
    disk: Disk,
    replica: Replica,
    interpreter: Box<dyn Interpreter>,
    applied: Option<LogId>,
    membership: StoredMembership,
    /// The membership as it is stored with every run.
    encoded_membership: Bytes,
}

#[derive(Default)]
struct Run {
    entries: Vec<(u64, Option<Proposal>)>,
    responders: Vec<ApplyResponder<Types>>,
    last: Option<LogId>,
    bytes: usize,
}

impl StateMachine {
    pub(super) async fn open(
        disk: Disk,
        replica: Replica,
        applied: Option<Applied>,
        interpreter: Box<dyn Interpreter>,
    ) -> io::Result<Self> {
        let membership =
            applied.as_ref().map(|applied| convert::decode_membership(&applied.membership));
        let membership = membership.transpose()?.unwrap_or_default();
        let encoded_membership = convert::encode_membership(&membership)?;
        let applied = applied.map(|applied| convert::log_id(applied.id));
        let mut machine =
            Self { disk, replica, interpreter, applied, membership, encoded_membership };
        machine.restore().await?;
        Ok(machine)
    }

    async fn restore(&mut self) -> io::Result<()> {
        let catalog = match self.replica.group() {
            GroupId::CATALOG => {
                self.disk.blocking(|member| member.contents(GroupId::CATALOG)).await?.catalog
            }
            _ => Vec::new(),
        };
        self.interpreter.restore(self.applied.map(|id| id.index), catalog)
    }

    fn meta(&self) -> Meta {
        Meta { last_log_id: self.applied, last_membership: self.membership.clone() }
    }

    fn set_membership(&mut self, membership: StoredMembership) -> io::Result<()> {
        self.encoded_membership = convert::encode_membership(&membership)?;
        self.membership = membership;
        Ok(())
    }

    fn applied_at(&self, id: LogId) -> Applied {
        Applied { id: convert::entry_id(id), membership: self.encoded_membership.clone() }
    }

    async fn write(&mut self, run: Run) -> io::Result<()> {
        let Some(last) = run.last else { return Ok(()) };
        let batches = self.interpreter.apply(run.entries).await?;
        let (done, written) = completion();
        let submitted =
            member::apply(&self.disk.member, &self.replica, batches, self.applied_at(last), done);
        submitted.map_err(io::Error::other)?;
        written.await?;
        self.applied = Some(last);
        for responder in run.responders {
            responder.send(());
        }
        Ok(())
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = EmptySnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((self.applied, self.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut run = Run::default();
        while let Some((entry, responder)) = entries.try_next().await? {
            let proposal = match entry.payload {
                EntryPayload::Blank => None,
                EntryPayload::Normal(proposal) => Some(proposal),
                EntryPayload::Membership(membership) => {
                    self.set_membership(StoredMembership::new(Some(entry.log_id), membership))?;
                    None
                }
            };
            run.bytes += proposal.as_ref().map_or(0, |proposal| proposal.0.len());
            run.entries.push((entry.log_id.index, proposal));
            run.responders.extend(responder);
            run.last = Some(entry.log_id);
            if run.bytes >= RUN_BYTES {
                self.write(mem::take(&mut run)).await?;
            }
        }
        self.write(run).await
    }

    async fn get_snapshot_builder(&mut self) -> EmptySnapshotBuilder {
        EmptySnapshotBuilder(self.meta())
    }

    async fn install_snapshot(&mut self, meta: &Meta, snapshot: SnapshotData) -> io::Result<()> {
        let id = meta.last_log_id.ok_or_else(|| io::Error::other("a snapshot of nothing"))?;
        let received = match snapshot {
            SnapshotData::Staged(staged) => *staged
                .downcast()
                .map_err(|_| io::Error::other("a snapshot was not staged here"))?,
            SnapshotData::Outgoing(pages) => {
                transfer::receive(&self.disk, self.replica.group(), pages).await?
            }
        };
        self.set_membership(meta.last_membership.clone())?;
        let replica = self.replica.clone();
        let applied = self.applied_at(id);
        self.disk.blocking(move |member| received.install(member, &replica, applied)).await?;
        self.applied = Some(id);
        self.restore().await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let Some(applied) = self.applied.map(convert::entry_id) else { return Ok(None) };
        let pages = transfer::send(&self.disk, self.replica.clone(), applied).await?;
        Ok(Some(Snapshot { meta: self.meta(), snapshot: SnapshotData::Outgoing(pages) }))
    }
}

/// Builds snapshots without data, which only let openraft purge. openraft never reads the data of a
/// snapshot that it has built.
pub struct EmptySnapshotBuilder(Meta);

impl RaftSnapshotBuilder<Types> for EmptySnapshotBuilder {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let pages = Pages { estimated_bytes: 0, pages: stream::empty().boxed() };
        Ok(Snapshot { meta: self.0.clone(), snapshot: SnapshotData::Outgoing(pages) })
    }
}
