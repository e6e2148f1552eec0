//! Making, opening and dropping replicas. The log says which replicas exist. Data without a log is
//! left from a replica that was being dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::data::{self, Applied};
use super::{Member, Shared};
use crate::contents::Contents;
use crate::error::Error;
use crate::log::EntryId;
use crate::log::GroupId;

#[derive(Default)]
pub struct GroupLock {
    /// Held while the group's data is replaced, and by whoever must not see that half done.
    pub lock: Mutex<()>,
    openings: AtomicU64,
}

/// The right to write a group's data. The right ends when the replica is dropped or opened again,
/// so that a task that outlives its group can do no harm.
#[derive(Clone)]
pub struct Replica {
    pub(super) group: GroupId,
    pub(super) id: u64,
    pub(super) group_lock: Arc<GroupLock>,
    opening: u64,
}

impl Replica {
    pub fn group(&self) -> GroupId {
        self.group
    }

    pub(super) fn is_current(&self) -> bool {
        self.group_lock.openings.load(Ordering::Acquire) == self.opening
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let closed = || Error::Failed(format!("the replica of {} is closed", self.group));
        self.is_current().then_some(()).ok_or_else(closed)
    }
}

impl Member {
    /// Opens the replica, or durably makes it empty in place of any other of that group.
    pub fn open_replica(
        &self,
        group: GroupId,
        id: u64,
    ) -> Result<(Replica, Option<Applied>), Error> {
        let log = self.log()?;
        let group_lock = self.shared.group_lock(group);
        let _held = group_lock.lock.lock();
        let opening = group_lock.openings.fetch_add(1, Ordering::AcqRel) + 1;
        let open = || {
            self.finish_applying()?;
            if !log.replicas().contains(&(group, id)) {
                self.shared.remove(group)?;
                log.reset(group, Some(id));
                log.sync()?;
            }
            Ok(data::all_applied(&self.shared.database.db)?.remove(&group).map(|record| record.1))
        };
        let applied = open().map_err(&*self.shared.report)?;
        Ok((Replica { group, id, group_lock: group_lock.clone(), opening }, applied))
    }

    pub fn drop_replica(&self, group: GroupId) -> Result<(), Error> {
        self.log()?;
        let group_lock = self.shared.group_lock(group);
        let _held = group_lock.lock.lock();
        group_lock.openings.fetch_add(1, Ordering::AcqRel);
        let removed = self.finish_applying().and_then(|()| self.shared.remove(group));
        removed.map_err(&*self.shared.report)
    }

    /// The group's catalog records or states, as applied so far.
    pub fn contents(&self, group: GroupId) -> Result<Contents, Error> {
        let group_lock = self.shared.group_lock(group);
        let _held = group_lock.lock.lock();
        let records = data::keys(group).swap_remove(0);
        data::contents(&self.shared.database, records).map_err(&*self.shared.report)
    }
}

impl Shared {
    fn group_lock(&self, group: GroupId) -> Arc<GroupLock> {
        self.group_locks.lock().entry(group).or_default().clone()
    }

    fn remove(&self, group: GroupId) -> Result<(), Error> {
        let log = self.log()?;
        if log.status(group).is_ok() {
            log.reset(group, None);
            log.checkpoint(&[])?;
        }
        if data::wipe(&self.database, group)? {
            data::compact(&self.database, group);
        }
        Ok(())
    }

    /// Brings the log and the data into step after a restart.
    pub(super) fn reconcile(&self) -> Result<(), Error> {
        let log = self.log()?;
        let mut applied = data::all_applied(&self.database.db)?;
        let mut marks = Vec::new();
        for (group, id) in log.replicas() {
            let mark = applied_up_to(group, id, log.status(group)?.purged, applied.remove(&group))?;
            marks.extend(mark.map(|id| (group, id)));
        }
        marks.into_iter().try_for_each(|(group, id)| log.align(group, id))?;
        applied.into_keys().try_for_each(|group| self.remove(group))
    }
}

/// How far a replica's data is applied. Its log must reach back to there.
pub(super) fn applied_up_to(
    group: GroupId,
    id: u64,
    purged: Option<EntryId>,
    applied: Option<(u64, Applied)>,
) -> Result<Option<EntryId>, Error> {
    match (applied, purged) {
        (None, None) => Ok(None),
        (Some((replica, applied)), purged)
            if replica == id && purged.is_none_or(|purged| purged.index <= applied.id.index) =>
        {
            Ok(Some(applied.id))
        }
        _ => Err(Error::Damaged(format!("the data of {group} is older than its log reaches back"))),
    }
}
