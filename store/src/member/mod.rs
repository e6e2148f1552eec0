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
//!
//! Entries are applied without RocksDB's own log, in one batch with the applied index. A crash
//! takes RocksDB back to its last flush, and the log keeps every entry from there on.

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
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use lebre_engine::data::records::CatalogWrite;
use parking_lot::Mutex;

pub use self::applier::Applier;
pub use self::data::Applied;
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

use crate::database::Database;
use crate::error::{Error, FailureHandler};
use crate::folder::{DAMAGED, IDENTITY, LOG, is_member};
use crate::log::{GroupId, Log};
use crate::stall_timer::StallTimer;
use crate::store::Store;
use crate::threads::JoinOnDrop;

const INCOMING: &str = "incoming";
const INSTALLING: &str = "installing";
const KEEP: &str = "KEEP";

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The size of a segment. An existing log keeps the size with which it was made.
    pub segment_bytes: u64,
    /// What is applied is flushed at this size or age, which bounds what a restart replays.
    pub flush_bytes: u64,
    pub flush_age: Duration,
    /// How often the two limits above are checked, and the log's garbage is collected.
    pub period: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            segment_bytes: 32 * 1024 * 1024,
            flush_bytes: 64 * 1024 * 1024,
            flush_age: Duration::from_secs(10),
            period: Duration::from_millis(250),
        }
    }
}

/// A data folder that is, or can become, a member's. Methods block unless they say otherwise.
pub struct Member {
    applier: Applier,
    _stop_maintenance: Sender<()>,
    /// The threads end when the channels above close.
    _threads: [JoinOnDrop; 2],
    store: Arc<Store>,
    shared: Arc<Shared>,
}

struct Shared {
    /// A folder has no log until it is a member's. The log is dropped first, while the folder is
    /// still locked.
    log: OnceLock<Log>,
    database: Arc<Database>,
    path: PathBuf,
    limits: Limits,
    report: FailureHandler,
    origin: Mutex<Origin>,
    /// Held while the folder becomes a member's.
    founding: Mutex<()>,
    group_locks: GroupLocks,
    unflushed_bytes: AtomicU64,
    applying: StallTimer,
}

impl Member {
    /// Does not block.
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// Does not block.
    pub fn applier(&self) -> &Applier {
        &self.applier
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
            self.applier.drain()?;
            if !log.replicas().contains(&(group, id)) {
                replicas::remove(&self.shared, group)?;
                log.reset(group, Some(id));
                log.sync()?;
            }
            Ok(data::all_applied(&self.shared.database.db)?.remove(&group).map(|record| record.1))
        };
        let applied = open().map_err(&*self.shared.report)?;
        Ok((replica, applied))
    }

    pub fn drop_replica(&self, group: GroupId) -> Result<(), Error> {
        self.log()?;
        let group_lock = self.shared.group_locks.of(group);
        let _held = group_lock.lock.lock();
        group_lock.revoke();
        let removed = self.applier.drain().and_then(|()| replicas::remove(&self.shared, group));
        removed.map_err(&*self.shared.report)
    }

    /// The group's catalog records or states, as applied so far.
    pub fn contents(&self, group: GroupId) -> Result<Contents, Error> {
        let group_lock = self.shared.group_locks.of(group);
        let _held = group_lock.lock.lock();
        let records = data::keys(group).swap_remove(0);
        data::contents(&self.shared.database, records).map_err(&*self.shared.report)
    }

    /// How long appends, votes or applies have waited with none finishing. Does not block.
    pub fn stalled_for(&self) -> Duration {
        let log = self.shared.log.get().map(Log::stalled_for).unwrap_or_default();
        log.max(self.shared.applying.longest())
    }

    /// Makes all that has been applied or logged durable, and frees what that allows.
    pub fn flush(&self) -> Result<(), Error> {
        let Some(log) = self.shared.log.get() else { return Ok(()) };
        let flush = self.shared.flush().and_then(|()| log.collect_garbage());
        flush.and_then(|()| log.checkpoint(&[])).map_err(&*self.shared.report)
    }
}

impl Shared {
    fn log(&self) -> Result<&Log, Error> {
        self.log.get().ok_or_else(|| Error::Failed("this node belongs to no cluster".into()))
    }

    fn flush(&self) -> Result<(), Error> {
        self.unflushed_bytes.store(0, Ordering::Relaxed);
        // The applied indexes are read first, so that the flush covers at least those.
        let applied = data::all_applied(&self.database.db)?;
        self.database.flush_durable()?;
        for (group, (replica, applied)) in applied {
            self.log()?.note_flushed(group, replica, applied.id);
        }
        Ok(())
    }

    /// Runs until `stop` closes.
    fn run_maintenance(&self, stop: &Receiver<()>) -> Result<(), Error> {
        let mut clean_at = Instant::now();
        while stop.recv_timeout(self.limits.period) == Err(RecvTimeoutError::Timeout) {
            let Some(log) = self.log.get() else { continue };
            let bytes = self.unflushed_bytes.load(Ordering::Relaxed);
            if bytes == 0 {
                clean_at = Instant::now();
            } else if bytes >= self.limits.flush_bytes
                || clean_at.elapsed() >= self.limits.flush_age
            {
                clean_at = Instant::now();
                self.flush()?;
            }
            log.collect_garbage()?;
        }
        Ok(())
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
    let mut applied = data::all_applied(db)?;
    logs.into_iter().try_for_each(|(group, id, purged)| {
        replicas::applied_up_to(group, id, purged, applied.remove(&group)).map(drop)
    })
}

pub(crate) fn is_installing(folder: &Path) -> bool {
    folder.join(INSTALLING).read_dir().is_ok_and(|mut entries| entries.next().is_some())
}
