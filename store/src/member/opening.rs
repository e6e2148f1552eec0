//! Opening a folder that may be a member's.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::identity::IdentityFile;
use super::replicas::GroupLocks;
use super::{
    Member, Origin, Shared, damage, data, generations, identity, install, is_member, replicas,
};
use crate::database::{Database, applied};
use crate::error::{Error, FailureHandler};
use crate::files::failed;
use crate::folder::Folder;
use crate::format::{CATALOG_PREFIX, STATE_PREFIX};
use crate::single_node;
use crate::storage::{Limits, Storage};
use crate::store::Store;

impl Member {
    /// With `may_rebuild`, a member's damaged data is set aside, and the folder opens with a new
    /// id and no replicas; or as empty, if the identity is what was lost.
    ///
    /// If a later write, sync or read fails, `on_failure` is told: the caller must stop.
    pub fn open(
        path: &Path,
        may_rebuild: bool,
        limits: Limits,
        on_failure: impl Fn(Error) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let lock = Folder::lock(path)?;
        let report = damage::reporter(path, on_failure);
        let mut was_member = is_member(path);
        let attempt = |was_member: &mut bool| {
            let lock = lock.try_clone().map_err(failed(path))?;
            Shared::open(path, lock, limits, report.clone(), was_member)
        };
        let shared = match attempt(&mut was_member).map_err(damage::recognise) {
            Err(Error::Damaged(cause)) if may_rebuild && was_member => {
                damage::set_aside(path, &cause)?;
                attempt(&mut is_member(path))?
            }
            outcome => outcome?,
        };
        Ok(Self { store: Arc::new(Store::start(shared.storage.clone(), None)?), shared })
    }
}

impl Shared {
    fn open(
        path: &Path,
        lock: File,
        limits: Limits,
        report: FailureHandler,
        was_member: &mut bool,
    ) -> Result<Self, Error> {
        damage::check_marker(path)?;
        let identity_file = was_member.then(|| IdentityFile::load(path)).transpose()?;
        let folder = Folder::check(path, lock)?;
        if folder.is_new() && identity_file.as_ref().is_some_and(|file| file.founding.is_none()) {
            return Err(Error::Damaged(format!("{} has lost its FORMAT", path.display())));
        }
        let database = Arc::new(Database::open(folder)?);
        single_node::close(path, &database, report.clone())?;
        if identity_file.is_none() && !applied::all(&database.db)?.is_empty() {
            *was_member = true;
            return Err(Error::Damaged(format!("{} has lost its identity", path.display())));
        }
        let has_catalog =
            !data::contents(&database, data::prefixed(CATALOG_PREFIX))?.catalog.is_empty();
        data::contents(&database, data::prefixed(STATE_PREFIX))?;
        let shared = Self {
            storage: Arc::new(Storage::new(database, limits, report)),
            path: path.to_owned(),
            origin: Mutex::new(if has_catalog { Origin::Standalone } else { Origin::Empty }),
            founding: Mutex::default(),
            group_locks: GroupLocks::default(),
        };
        if let Some(identity_file) = identity_file {
            identity::open_log(&shared, identity_file)?;
            generations::load(path)?;
            install::resume(&shared)?;
            replicas::reconcile(&shared)?;
        }
        Ok(shared)
    }
}
