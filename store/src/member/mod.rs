//! The data folder of a cluster's member.
//!
//! | Name | Holds |
//! |---|---|
//! | `IDENTITY` | the cluster, the node and the folder's own id |
//! | `raft-log/` | the [`log`](crate::log) of all groups |
//! | `rocksdb/` | what has been applied, and how far for each group |
//! | `incoming/` | snapshots that are arriving; emptied at start-up |
//! | `installing/` | whole snapshots; start-up finishes installing them |
//! | `DAMAGED` | what an earlier run found wrong |
//! | `KEEP` | beside `DAMAGED`: the data may hold what no other node has |
//! | `damaged-<time>/` | all of the above, set aside after damage |

mod applier;
mod damage;
mod data;
mod generations;
mod identity;
mod install;
mod opening;
mod pages;
mod replicas;
mod salvage;
mod snapshot_reader;
mod snapshot_writer;
pub mod space;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use lebre_engine::data::records::CatalogWrite;
use parking_lot::Mutex;

pub use self::applier::apply;
use self::identity::Founding;
pub use self::identity::{Identity, Origin};
pub use self::install::StagedSnapshot;
use self::replicas::GroupLocks;
pub use self::replicas::Replica;
pub(crate) use self::salvage::CatchUp;
pub use self::salvage::{EntryReader, Extent};
pub use self::snapshot_reader::SnapshotReader;
pub use self::snapshot_writer::SnapshotWriter;
use crate::contents::Contents;
pub use crate::database::applied::Applied;

use crate::database::applied;
use crate::error::Error;
use crate::folder::{DAMAGED, IDENTITY, LOG, is_member};
use crate::log::{GroupId, Log};
use crate::storage::Storage;
use crate::store::Store;

const INCOMING: &str = "incoming";
const INSTALLING: &str = "installing";
const KEEP: &str = "KEEP";

/// A data folder that is, or can become, a member's. Methods block unless they say otherwise.
pub struct Member {
    store: Arc<Store>,
    shared: Shared,
}

struct Shared {
    storage: Arc<Storage>,
    path: PathBuf,
    origin: Mutex<Origin>,
    /// Held while the folder becomes a member's.
    founding: Mutex<()>,
    group_locks: GroupLocks,
}

impl Member {
    /// Does not block.
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// Does not block.
    pub fn origin(&self) -> Origin {
        self.shared.origin.lock().clone()
    }

    /// Does not block.
    pub fn log(&self) -> Result<&Log, Error> {
        self.shared.log()
    }

    pub fn generations(&self) -> Result<BTreeMap<u64, u64>, Error> {
        generations::load_synced(&self.shared.path)
    }

    /// After a failure the file is the old one or the new one, and the call may be repeated.
    pub fn save_generations(&self, generations: &BTreeMap<u64, u64>) -> Result<(), Error> {
        generations::save(&self.shared.path, generations)
    }

    /// Makes the next opening treat the folder as damaged. The folder's history differs from the
    /// cluster's, so only an operator may delete it.
    pub fn mark_damaged(&self, cause: &str) -> Result<(), Error> {
        damage::keep(&self.shared.path)?;
        damage::mark(&self.shared.path, cause)
    }

    /// Writes `catalog`, and makes what the folder holds the state of `replicas` as of their
    /// `Applied`. Each has voted for the leader of that entry, and has purged its log up to it.
    pub fn found(
        &self,
        identity: Identity,
        replicas: Vec<(GroupId, u64, Applied)>,
        catalog: Vec<CatalogWrite>,
    ) -> Result<(), Error> {
        let _held = self.shared.founding.lock();
        if matches!(self.origin(), Origin::Member(_)) {
            return Err(Error::Failed("this node belongs to a cluster already".into()));
        }
        identity::begin(&self.shared, identity, Founding { replicas, catalog })
    }

    /// Makes an empty folder a member's, with no replicas.
    pub fn enter(&self, identity: Identity) -> Result<(), Error> {
        let _held = self.shared.founding.lock();
        if self.origin() != Origin::Empty {
            return Err(Error::Failed("only an empty data folder can join a cluster".into()));
        }
        identity::begin(&self.shared, identity, Founding::default())
    }

    /// Opens the replica, or durably makes it empty in place of any other of that group.
    pub fn open_replica(
        &self,
        group: GroupId,
        id: u64,
    ) -> Result<(Replica, Option<Applied>), Error> {
        let log = self.log()?;
        let group_lock = self.shared.group_locks.of(group);
        let _held = group_lock.lock.lock();
        let replica = Replica::new(group, id, group_lock.clone());
        let open = || {
            self.shared.storage.writeback.write_all()?;
            if !log.replicas().contains(&(group, id)) {
                replicas::remove(&self.shared, group)?;
                log.reset(group, Some(id));
                log.sync()?;
            }
            Ok(applied::all(&self.shared.storage.database.db)?
                .remove(&group)
                .map(|record| record.1))
        };
        let applied = open().map_err(&*self.shared.storage.report)?;
        Ok((replica, applied))
    }

    pub fn drop_replica(&self, group: GroupId) -> Result<(), Error> {
        self.log()?;
        let group_lock = self.shared.group_locks.of(group);
        let _held = group_lock.lock.lock();
        group_lock.revoke();
        let removed = self
            .shared
            .storage
            .writeback
            .write_all()
            .and_then(|()| replicas::remove(&self.shared, group));
        removed.map_err(&*self.shared.storage.report)
    }

    /// The group's catalog records or states, as applied so far.
    pub fn contents(&self, group: GroupId) -> Result<Contents, Error> {
        let group_lock = self.shared.group_locks.of(group);
        let _held = group_lock.lock.lock();
        let records = data::keys(group).swap_remove(0);
        let Storage { writeback, database, report, .. } = &*self.shared.storage;
        writeback.write_all().and_then(|()| data::contents(database, records)).map_err(&**report)
    }

    /// How long appends, votes or applies have waited with none finishing. Does not block.
    pub fn stalled_for(&self) -> Duration {
        let Storage { log, writeback, .. } = &*self.shared.storage;
        log.get().map(Log::stalled_for).unwrap_or_default().max(writeback.stalled_for())
    }

    /// Makes all that has been applied or logged durable, and frees what that allows.
    pub fn flush(&self) -> Result<(), Error> {
        self.shared.storage.settle().map_err(&*self.shared.storage.report)
    }
}

impl Shared {
    fn log(&self) -> Result<&Log, Error> {
        self.storage
            .log
            .get()
            .ok_or_else(|| Error::Failed("this node belongs to no cluster".into()))
    }
}

/// Checks what a member has beside its database.
pub(crate) fn check(folder: &Path, db: Option<&rocksdb::DB>) -> Result<(), Error> {
    damage::check_marker(folder)?;
    if identity::IdentityFile::load(folder)?.founding.is_some() {
        return Ok(());
    }
    let logs = crate::log::check(&folder.join(LOG))?;
    let Some(db) = db.filter(|_| !is_installing(folder)) else { return Ok(()) };
    let mut applied = applied::all(db)?;
    logs.into_iter()
        .try_for_each(|(group, log)| applied::up_to(group, &log, applied.remove(&group)).map(drop))
}

pub(crate) fn is_installing(folder: &Path) -> bool {
    folder.join(INSTALLING).read_dir().is_ok_and(|mut entries| entries.next().is_some())
}
