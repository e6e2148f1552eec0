//! The tasks that an executor has taken, and their results, as files that outlast a crash.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lebre_client_common::Origin;
use serde::{Deserialize, Serialize};

use super::{Board, Brief, Request};
use crate::{Error, random_id};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kept {
    format: u32,
    pub origin: Origin,
    pub brief: Arc<Brief>,
    pub lease: String,
    pub is_delegated: bool,
    /// It is saved before it is asked for, or a crash could leave a lease that nobody knows of.
    pub is_granted: bool,
    /// It is sent under one id until the broker confirms it, and so counts once.
    pub result: Option<Request>,
}

impl Kept {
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

    /// A broker that has moved is known by the task.
    pub fn is_for(&self, origin: &Origin, board: Option<&Board>) -> bool {
        let since = || Some(board?.worklist.borrow().get(&self.brief.id())?.state.since);
        self.origin.is_same(origin)
            || (self.origin.user == origin.user && since() == Some(self.brief.since))
    }
}

#[derive(Clone)]
pub struct Device(Arc<Path>);

fn failure(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::Unable(format!("{}: {error}", path.display()))
}

impl Device {
    pub fn at(folder: &Path) -> Self {
        Self(folder.into())
    }

    /// Under the user's folder for state.
    pub fn usual(name: &str) -> Result<Self, Error> {
        let state = std::env::var_os("XDG_STATE_HOME")
            .filter(|folder| !folder.is_empty())
            .map(PathBuf::from);
        let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let state = state.ok_or_else(|| Error::Unable("there is no home; name a store".into()))?;
        Ok(Self::at(&state.join("lebre").join(name)))
    }

    /// For as long as the file is open, no other peer can do the same tasks.
    pub fn lock(&self) -> Result<File, Error> {
        let folder = make(&self.0).and_then(|()| File::open(&self.0));
        let folder = folder.map_err(|error| failure(&self.0, error))?;
        let taken = |_| failure(&self.0, "another peer uses it; give each its own name or store");
        folder.try_lock().map_err(taken).map(|()| folder)
    }

    /// In the order in which they were posted.
    pub fn all(&self) -> Result<Vec<Kept>, Error> {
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
        all.sort_by_key(|kept: &Kept| kept.brief.since);
        Ok(all)
    }

    fn path(&self, kept: &Kept) -> PathBuf {
        self.0.join(format!("{}.task", kept.lease))
    }

    /// What to tell of a task that is not for the present user and broker.
    pub fn describe_foreign(&self, kept: &Kept) -> String {
        let id = kept.brief.id();
        let path = self.path(kept);
        format!(
            "{id} is for another user or broker, {}, and stays in {}",
            kept.origin,
            path.display()
        )
    }

    pub async fn save(&self, kept: &Kept) -> Result<(), Error> {
        let json = serde_json::to_vec(kept).unwrap_or_default();
        self.change(kept, move |folder, path| {
            make(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&json)?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            File::open(folder)?.sync_all()
        })
        .await
    }

    pub async fn forget(&self, kept: &Kept) -> Result<(), Error> {
        self.change(kept, |_, path| match fs::remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        })
        .await
    }

    async fn change(
        &self,
        kept: &Kept,
        work: impl FnOnce(&Path, &Path) -> io::Result<()> + Send + 'static,
    ) -> Result<(), Error> {
        // A lease that was taken elsewhere has a name of another's choosing.
        crate::plan::check_id(&kept.lease)?;
        let folder = self.0.clone();
        let path = self.path(kept);
        let done = tokio::task::spawn_blocking(move || work(&folder, &path)).await;
        done.unwrap_or_else(|error| Err(error.into())).map_err(|error| failure(&self.0, error))
    }
}

fn make(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Nothing, if another command has just removed it.
fn read(path: &Path) -> io::Result<Option<Kept>> {
    let kept: Kept = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => serde_json::from_slice(&bytes?).map_err(|error| {
            io::Error::other(format!("it is damaged, or from a later lebre: {error}"))
        })?,
    };
    if kept.format == FORMAT {
        Ok(Some(kept))
    } else {
        Err(io::Error::other("it is from a later lebre"))
    }
}
