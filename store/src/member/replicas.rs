//! Making, opening and dropping replicas. The log says which replicas exist. Data without a log is
//! left from a replica that was being dropped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::Shared;
use super::data;
use crate::database::applied;

use crate::error::Error;
use crate::log::GroupId;

#[derive(Default)]
pub struct GroupLock {
    /// Held while the group's data is replaced, and by whoever must not see that half done.
    pub lock: Mutex<()>,
    openings: AtomicU64,
}

impl GroupLock {
    /// Ends the right of every existing [`Replica`] of the group, and returns the number of the next.
    pub fn revoke(&self) -> u64 {
        self.openings.fetch_add(1, Ordering::AcqRel) + 1
    }
}

#[derive(Default)]
pub struct GroupLocks(Mutex<BTreeMap<GroupId, Arc<GroupLock>>>);

impl GroupLocks {
    pub fn of(&self, group: GroupId) -> Arc<GroupLock> {
        self.0.lock().entry(group).or_default().clone()
    }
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
    /// Takes the right from whoever had it. The caller must hold the group's lock.
    pub(super) fn new(group: GroupId, id: u64, group_lock: Arc<GroupLock>) -> Self {
        let opening = group_lock.revoke();
        Self { group, id, group_lock, opening }
    }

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

pub(super) fn remove(shared: &Shared, group: GroupId) -> Result<(), Error> {
    let log = shared.log()?;
    if log.status(group).is_ok() {
        log.reset(group, None);
        log.checkpoint()?;
    }
    if data::wipe(&shared.storage.database, group)? {
        data::compact(&shared.storage.database, group);
    }
    Ok(())
}

/// Brings the log and the data into step after a restart.
pub(super) fn reconcile(shared: &Shared) -> Result<(), Error> {
    let log = shared.log()?;
    let mut applied = applied::all(&shared.storage.database.db)?;
    let mut marks = Vec::new();
    for (group, _) in log.replicas() {
        let mark = applied::up_to(group, &log.status(group)?, applied.remove(&group))?;
        marks.extend(mark.map(|id| (group, id)));
    }
    marks.into_iter().try_for_each(|(group, id)| log.align(group, id))?;
    applied.into_keys().try_for_each(|group| remove(shared, group))
}
