//! The tasks that an executor has taken, and their results, as files that outlast a crash.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lebre_client_common::Origin;
use serde::{Deserialize, Serialize};

use super::WorklistConnection;
use crate::{Brief, Error, Request, random_id};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredTask {
    format: u32,
    pub origin: Origin,
    pub brief: Arc<Brief>,
    pub lease: String,
    pub is_delegated: bool,
    /// The task is saved before its lease is asked for, or a crash could leave a lease that nobody
    /// knows of. This says whether the lease was then granted.
    pub is_granted: bool,
    /// The result is sent under one id until the broker confirms it, and so counts once.
    pub result: Option<Request>,
}

impl StoredTask {
    pub fn new(origin: Origin, brief: Arc<Brief>) -> Self {
        Self {
            format: FORMAT,
            origin,
            brief,
            lease: random_id(),
            is_delegated: false,
            is_granted: false,
            result: None,
        }
    }

    /// Whether the task belongs to this user and broker. A broker whose address has changed is
    /// recognised by having posted the task at the same moment.
    pub fn is_for(&self, origin: &Origin, connection: Option<&WorklistConnection>) -> bool {
        let since = || Some(connection?.worklist.borrow().get(&self.brief.id())?.state.since);
        self.origin.is_same(origin)
            || (self.origin.user == origin.user && since() == Some(self.brief.since))
    }
}

#[derive(Clone)]
pub struct OfflineStore(Arc<Path>);

fn failure(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::Unable(format!("{}: {error}", path.display()))
}

impl OfflineStore {
    pub fn at(folder: &Path) -> Self {
        Self(folder.into())
    }

    /// Names a store under the user's folder for state.
    pub fn usual(name: &str) -> Result<Self, Error> {
        let state = std::env::var_os("XDG_STATE_HOME")
            .filter(|folder| !folder.is_empty())
            .map(PathBuf::from);
        let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let state = state.ok_or_else(|| Error::Unable("there is no home; name a store".into()))?;
        Ok(Self::at(&state.join("lebre").join(name)))
    }

    /// Locks the store. For as long as the returned file is open, no other peer can do the same
    /// tasks.
    pub fn lock(&self) -> Result<File, Error> {
        let folder = make(&self.0).and_then(|()| File::open(&self.0));
        let folder = folder.map_err(|error| failure(&self.0, error))?;
        let taken = |_| failure(&self.0, "another peer uses it; give each its own name or store");
        folder.try_lock().map_err(taken).map(|()| folder)
    }

    /// Returns the tasks in the order in which they were posted.
    pub fn all(&self) -> Result<Vec<StoredTask>, Error> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| failure(&self.0, error))?,
        };
        let mut all = Vec::new();
        for entry in entries {
            let path = entry.map_err(|error| failure(&self.0, error))?.path();
            if path.extension().is_some_and(|extension| extension == "task") {
                all.extend(read(&path).map_err(|error| failure(&path, error))?);
            }
        }
        all.sort_by_key(|stored: &StoredTask| stored.brief.since);
        Ok(all)
    }

    fn path(&self, stored: &StoredTask) -> PathBuf {
        self.0.join(format!("{}.task", stored.lease))
    }

    /// What to tell of a task that is not for the present user and broker.
    pub fn describe_foreign(&self, stored: &StoredTask) -> String {
        let id = stored.brief.id();
        let path = self.path(stored);
        format!(
            "{id} is for another user or broker, {}, and stays in {}",
            stored.origin,
            path.display()
        )
    }

    pub async fn save(&self, stored: &StoredTask) -> Result<(), Error> {
        let json = serde_json::to_vec(stored).unwrap_or_default();
        self.change(stored, move |folder, path| {
            make(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&json)?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            File::open(folder)?.sync_all()
        })
        .await
    }

    pub async fn forget(&self, stored: &StoredTask) -> Result<(), Error> {
        self.change(stored, |_, path| match fs::remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        })
        .await
    }

    async fn change(
        &self,
        stored: &StoredTask,
        work: impl FnOnce(&Path, &Path) -> io::Result<()> + Send + 'static,
    ) -> Result<(), Error> {
        // A lease that was taken elsewhere has a name of another's choosing, so it is checked
        // before it becomes a file's name.
        crate::plan::check_id(&stored.lease)?;
        let folder = self.0.clone();
        let path = self.path(stored);
        let done = tokio::task::spawn_blocking(move || work(&folder, &path)).await;
        done.unwrap_or_else(|error| Err(error.into())).map_err(|error| failure(&self.0, error))
    }
}

fn make(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Returns `None` if another command has just removed the file.
fn read(path: &Path) -> io::Result<Option<StoredTask>> {
    let stored: StoredTask = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => serde_json::from_slice(&bytes?).map_err(|error| {
            io::Error::other(format!("it is damaged, or from a later lebre: {error}"))
        })?,
    };
    if stored.format == FORMAT {
        Ok(Some(stored))
    } else {
        Err(io::Error::other("it is from a later lebre"))
    }
}
