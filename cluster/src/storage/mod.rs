//! A node's data folder as openraft's storage. The formats are the store's.
//!
//! openraft must leave snapshots and purges to [`Retention::maintain_log`]: see [`configure`].

mod convert;
mod log_store;
mod retention;
mod space;
mod state_machine;
#[cfg(test)]
mod tests;
mod transfer;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::Boxed;
use lebre_engine::data::records::{CatalogWrite, Record};
use lebre_engine::data::{Batch, QueueKey, State};
pub use lebre_store::Limits;
use lebre_store::log::{GroupId, Log};
use lebre_store::member::{self, Member};
pub use lebre_store::member::{Identity, Origin};
use lebre_store::{Error, Store};
use openraft::{Config, EntryPayload, SnapshotPolicy};

pub use self::log_store::LogStore;
pub use self::retention::Retention;
use self::space::Space;
pub use self::state_machine::StateMachine;
use crate::ids::{Group, Proposal, ReplicaId, Types};
use crate::snapshot::{Pages, SnapshotData};

/// How much log is kept for replicas that lag, over all groups.
const KEPT_LOG_BYTES: u64 = 512 * 1024 * 1024;

pub type Raft = openraft::Raft<Types, StateMachine>;

/// Gives a group's entries their meaning.
pub trait Interpreter: Send + Sync + 'static {
    /// Called in order with each run of committed entries: their indexes, and `None` for blank and
    /// membership entries. Returns what to write, to this group's keys only. All of it becomes
    /// durable atomically with the applied index.
    fn apply(&mut self, entries: Vec<(u64, Option<Proposal>)>) -> Boxed<io::Result<Vec<Batch>>>;

    /// Called at opening, and after a snapshot is installed. `catalog` is empty for a shard.
    /// `index` is `None` if nothing is applied.
    fn restore(&mut self, index: Option<u64>, catalog: Vec<Record>) -> io::Result<()>;
}

/// A stored entry as an [`Interpreter`] is given it.
pub(crate) fn proposal(entry: lebre_store::log::Entry) -> io::Result<(u64, Option<Proposal>)> {
    let entry = convert::entry(entry)?;
    match entry.payload {
        EntryPayload::Normal(proposal) => Ok((entry.log_id.index, Some(proposal))),
        EntryPayload::Blank | EntryPayload::Membership(_) => Ok((entry.log_id.index, None)),
    }
}

/// Sets what this storage needs of openraft, whose own policies count entries and not bytes.
pub(crate) fn configure(config: &mut Config) {
    config.snapshot_policy = SnapshotPolicy::Never;
    config.max_in_snapshot_log_to_keep = u64::MAX;
}

/// The folder stays locked until the last clone, and all that it has handed out, is dropped.
#[derive(Clone)]
pub struct Disk {
    member: Arc<Member>,
    retention: Arc<Retention>,
    space: Arc<Space>,
}

impl Disk {
    /// Blocks. With `may_rebuild`, a member's damaged data is set aside, and the folder opens with
    /// a new id and no replicas; or as empty, if the identity is what was lost.
    pub(crate) fn open(
        dir: &Path,
        may_rebuild: bool,
        on_failure: impl Fn(Error) + Clone + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        Self::open_with(dir, may_rebuild, Limits::default(), KEPT_LOG_BYTES, on_failure)
    }

    pub(crate) fn open_with(
        dir: &Path,
        may_rebuild: bool,
        limits: Limits,
        kept_log_bytes: u64,
        on_failure: impl Fn(Error) + Clone + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let member = Arc::new(Member::open(dir, may_rebuild, limits, on_failure)?);
        let retention = Arc::new(Retention::new(member.clone(), kept_log_bytes, limits.period * 2));
        Ok(Self { member, retention, space: Arc::default() })
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        self.member.store()
    }

    pub(crate) fn origin(&self) -> Origin {
        self.member.origin()
    }

    /// Makes an empty or standalone folder a new cluster's first member, atomically across a crash.
    /// What it holds, with `catalog`, becomes the state of these single-voter groups as of index 1.
    pub(crate) async fn found(
        &self,
        identity: Identity,
        replicas: Vec<(Group, ReplicaId)>,
        catalog: Vec<CatalogWrite>,
    ) -> io::Result<()> {
        let founded =
            |(group, id)| Ok((convert::group_id(group), id, convert::founded(id, &identity.node)?));
        let replicas = replicas.into_iter().map(founded).collect::<io::Result<_>>()?;
        self.blocking(move |member| member.found(identity, replicas, catalog)).await
    }

    /// Makes an empty folder a member with no replicas. Durable on return.
    pub(crate) async fn enter(&self, identity: Identity) -> io::Result<()> {
        self.blocking(move |member| member.enter(identity)).await
    }

    pub(crate) fn replicas(&self) -> Vec<(Group, ReplicaId)> {
        let stored = self.member.log().map(Log::replicas).unwrap_or_default();
        let mut replicas: Vec<_> =
            stored.into_iter().map(|(group, id)| (convert::group(group), id)).collect();
        replicas.sort_unstable();
        replicas
    }

    /// Opens the replica, or durably makes it empty in place of any other of that group.
    pub(crate) async fn open_replica(
        &self,
        group: Group,
        id: ReplicaId,
        interpreter: Box<dyn Interpreter>,
    ) -> io::Result<(LogStore, StateMachine)> {
        let group = convert::group_id(group);
        let (replica, applied) =
            self.blocking(move |member| member.open_replica(group, id)).await?;
        let machine = StateMachine::open(self.clone(), replica, applied, interpreter).await?;
        Ok((LogStore::new(self.member.clone(), group), machine))
    }

    #[cfg(test)]
    pub fn log_store(&self, group: Group) -> LogStore {
        LogStore::new(self.member.clone(), convert::group_id(group))
    }

    /// Frees a replica's log and data, after its Raft has shut down.
    pub(crate) async fn drop_replica(&self, group: Group) -> io::Result<()> {
        self.blocking(move |member| member.drop_replica(convert::group_id(group))).await
    }

    /// A shard's stored states, as applied so far.
    pub(crate) async fn states(&self, shard: u16) -> io::Result<Vec<(QueueKey, State)>> {
        Ok(self.blocking(move |member| member.contents(GroupId(shard))).await?.queues)
    }

    /// Receives a snapshot to disk, if that has room, for `install_snapshot`. Dropping the result removes it.
    pub(crate) async fn stage(&self, group: Group, pages: Pages) -> io::Result<SnapshotData> {
        let received = transfer::receive(self, convert::group_id(group), pages).await?;
        Ok(SnapshotData::Staged(Box::new(received)))
    }

    /// The groups whose snapshots found no room since the last call, and the bytes that each lacked.
    pub(crate) fn take_shortfalls(&self) -> Vec<(Group, u64)> {
        let shortfalls = self.space.take_shortfalls().into_iter();
        shortfalls.map(|(group, bytes)| (convert::group(group), bytes)).collect()
    }

    /// About what the group takes in RocksDB's files.
    pub(crate) async fn stored_bytes(&self, group: Group) -> io::Result<u64> {
        self.blocking(move |member| {
            Ok(member::space::stored_bytes(member, convert::group_id(group)))
        })
        .await
    }

    /// The folders that were set aside, and that hold nothing but a replica of this cluster's data.
    pub(crate) async fn set_aside_replicas(&self) -> io::Result<Vec<PathBuf>> {
        self.blocking(member::space::set_aside_replicas).await
    }

    pub(crate) async fn delete_set_aside(&self, folder: PathBuf) -> io::Result<()> {
        blocking(move || member::space::delete_set_aside(&folder)).await
    }

    /// Blocks while it reads the generations, which show whether a folder has gone back in time.
    pub(crate) fn generations(&self) -> Result<BTreeMap<u64, u64>, Error> {
        self.member.generations()
    }

    pub(crate) async fn save_generations(&self, generations: BTreeMap<u64, u64>) -> io::Result<()> {
        self.blocking(move |member| member.save_generations(&generations)).await
    }

    /// Makes the next opening set the folder aside.
    pub(crate) async fn mark_damaged(&self, cause: String) -> io::Result<()> {
        self.blocking(move |member| member.mark_damaged(&cause)).await
    }

    pub(crate) fn retention(&self) -> &Retention {
        &self.retention
    }

    /// How long log writes, syncs or applies have waited with none finishing.
    pub(crate) fn stalled_for(&self) -> Duration {
        self.member.stalled_for()
    }

    /// Flushes, after all Rafts have shut down, so that the next start replays little.
    pub(crate) async fn close(self) {
        // A failure has been reported to `on_failure` already.
        let _ = blocking(move || self.member.flush()).await;
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Member) -> Result<T, Error> + Send + 'static,
    ) -> io::Result<T> {
        let member = self.member.clone();
        blocking(move || work(&member)).await
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?.map_err(io::Error::other)
}

/// A callback for the store, and the wait for it.
fn completion() -> (impl FnOnce() + Send, impl Future<Output = io::Result<()>>) {
    let (done, completed) = tokio::sync::oneshot::channel();
    let wait = async { completed.await.map_err(|_| io::Error::other("the store has stopped")) };
    (move || done.send(()).unwrap_or(()), wait)
}
