//! The data folder: its lock and its format version.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write as _};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::files::remove_if_present;
use crate::old_log;

pub const FORMAT: &str = "lebre data format 3";
/// Each format only adds to the one before. A folder is migrated by changing its mark, and gets what
/// it lacks as it opens.
pub const READABLE_FORMATS: [&str; 3] = ["lebre data format 1", "lebre data format 2", FORMAT];
pub const MARK: &str = "FORMAT";
pub const DATABASE: &str = "rocksdb";
pub const SINGLE_NODE_LOG: &str = "log";

/// A data folder that holds a folder of this name is not whole yet.
pub const RESTORING: &str = "restoring";

/// The folder of the checkpoints that are being sent. Hard links need the same file system.
pub const CHECKPOINTS: &str = "checkpoints";

// Only a member's folder has these.
pub const IDENTITY: &str = "IDENTITY";
pub const LOG: &str = "raft-log";
pub const DAMAGED: &str = "DAMAGED";

pub fn is_member(folder: &Path) -> bool {
    [IDENTITY, LOG, DAMAGED].iter().any(|name| folder.join(name).exists())
}

/// A folder that this process alone may use until it is dropped.
pub struct Folder {
    path: PathBuf,
    is_new: bool,
    lock: File,
}

impl Folder {
    /// Opens the folder of a single node.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let lock = Self::lock(path)?;
        if is_member(path) {
            return Err(Error::Member(path.to_owned()));
        }
        Self::check(path, lock)
    }

    pub fn lock(path: &Path) -> Result<File, Error> {
        let unusable = |cause| Error::Folder { path: path.to_owned(), cause };
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable)?;
        let lock = File::open(path).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(path.to_owned()),
            TryLockError::Error(cause) => unusable(cause),
        })?;
        Ok(lock)
    }

    pub fn check(path: &Path, lock: File) -> Result<Self, Error> {
        let unusable = |cause| Error::Folder { path: path.to_owned(), cause };
        let is_new = !Self::is_marked(path)?;
        if is_new && path.join(RESTORING).exists() {
            return Err(unusable(io::Error::other(
                "a restore or salvage into it was cut short; repeat it",
            )));
        }
        if !is_new {
            Self::check_old_log(path)?;
            // A crash can leave the checkpoint of a backup behind.
            remove_if_present(&path.join(CHECKPOINTS)).map_err(unusable)?;
        }
        let folder = Self { path: path.to_owned(), is_new, lock };
        // The mark is raised before any write, so that an earlier release never meets what it
        // cannot read.
        if let Some(old) = Self::read_mark(path)?.filter(|mark| mark != FORMAT) {
            folder.mark_initialised()?;
            tracing::info!("the data folder has gone from '{old}' to '{FORMAT}'");
        }
        Ok(folder)
    }

    /// A mark that this release cannot read is an error.
    pub fn is_marked(path: &Path) -> Result<bool, Error> {
        Ok(Self::read_mark(path)?.is_some())
    }

    fn read_mark(path: &Path) -> Result<Option<String>, Error> {
        match fs::read_to_string(path.join(MARK)).map(|found| found.trim().to_owned()) {
            Ok(found) if READABLE_FORMATS.contains(&found.as_str()) => Ok(Some(found)),
            Ok(found) => Err(Error::Format { path: path.to_owned(), found }),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(Error::Folder { path: path.to_owned(), cause }),
        }
    }

    pub fn check_old_log(path: &Path) -> Result<(), Error> {
        if Self::read_mark(path).is_ok_and(|mark| mark.is_some_and(|mark| mark != FORMAT)) {
            old_log::check_present(&path.join(DATABASE))?;
        }
        Ok(())
    }

    /// Only a new folder may lack its database. In any other folder, a missing database is lost
    /// data.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    pub fn database_path(&self) -> PathBuf {
        self.path.join(DATABASE)
    }

    /// Records that the database exists, and makes the folder itself outlast a power cut.
    pub fn mark_initialised(&self) -> Result<(), Error> {
        let mark = || -> io::Result<()> {
            let draft = self.path.join("FORMAT.new");
            let mut file = File::create(&draft)?;
            writeln!(file, "{FORMAT}")?;
            file.sync_all()?;
            fs::rename(draft, self.path.join(MARK))?;
            self.lock.sync_all()?;
            File::open(self.path.join(".."))?.sync_all()
        };
        mark().map_err(|cause| Error::Folder { path: self.path.clone(), cause })
    }
}
