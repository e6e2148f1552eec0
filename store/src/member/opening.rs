//! Opening a folder that may be a member's.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, mpsc};

use parking_lot::Mutex;

use super::identity::IdentityFile;
use super::replicas::GroupLocks;
use super::{
    Applier, Limits, Member, Origin, Shared, applier, damage, data, generations, identity, install,
    is_member, replicas,
};
use crate::database::Database;
use crate::error::{Error, FailureHandler};
use crate::files::failed;
use crate::folder::Folder;
use crate::format::{CATALOG_PREFIX, STATE_PREFIX};
use crate::stall_timer::StallTimer;
use crate::store::Store;
use crate::threads::JoinOnDrop;

type Work = Box<dyn FnOnce(&Shared) -> Result<(), Error> + Send>;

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
        Self::start(Arc::new(shared))
    }

    fn start(shared: Arc<Shared>) -> Result<Self, Error> {
        let report = shared.report.clone();
        let store = Store::start(shared.database.clone(), move |error| drop(report(error)))?;
        let spawn = |name, work: Work| {
            let shared = shared.clone();
            JoinOnDrop::spawn(name, move || drop(work(&shared).map_err(&*shared.report)))
        };
        // The threads are declared first, so that on an error the channels close before the threads
        // are joined.
        let (writer, maintenance);
        let (applies, jobs) = mpsc::channel();
        let (stop_maintenance, stop) = mpsc::channel();
        writer = spawn("lebre-apply", Box::new(move |shared| applier::run(shared, &jobs)))?;
        maintenance = spawn("lebre-upkeep", Box::new(move |shared| shared.run_maintenance(&stop)))?;
        let store = Arc::new(store);
        Ok(Self {
            applier: Applier::new(applies, shared.clone()),
            _stop_maintenance: stop_maintenance,
            _threads: [writer, maintenance],
            store,
            shared,
        })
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
        let database = Arc::new(Database::open_atomic(folder)?);
        if identity_file.is_none() && !data::all_applied(&database.db)?.is_empty() {
            *was_member = true;
            return Err(Error::Damaged(format!("{} has lost its identity", path.display())));
        }
        let has_catalog =
            !data::contents(&database, data::prefixed(CATALOG_PREFIX))?.catalog.is_empty();
        data::contents(&database, data::prefixed(STATE_PREFIX))?;
        let shared = Self {
            log: OnceLock::new(),
            database,
            path: path.to_owned(),
            limits,
            report,
            origin: Mutex::new(if has_catalog { Origin::Standalone } else { Origin::Empty }),
            founding: Mutex::default(),
            group_locks: GroupLocks::default(),
            unflushed_bytes: AtomicU64::new(0),
            applying: StallTimer::default(),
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
