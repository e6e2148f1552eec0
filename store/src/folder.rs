//! The data folder: its lock and its format version.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write as _};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::backup;
use crate::error::Error;
use crate::member;

pub const FORMAT: &str = "lebre data format 1";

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
        if member::is_member(path) {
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
        let is_new = match fs::read_to_string(path.join("FORMAT")) {
            Ok(found) if found.trim() == FORMAT => false,
            Ok(found) => {
                return Err(Error::Format { path: path.to_owned(), found: found.trim().into() });
            }
            Err(error) if error.kind() == ErrorKind::NotFound => true,
            Err(error) => return Err(unusable(error)),
        };
        if is_new && path.join(backup::RESTORING).exists() {
            return Err(unusable(io::Error::other("a restore into it was cut short; repeat it")));
        }
        let folder = Self { path: path.to_owned(), is_new, lock };
        // RocksDB always leaves a log, and would open without one as if nothing had been in it.
        if !is_new && !folder.has_log().map_err(unusable)? {
            let database = folder.database_path();
            return Err(Error::Damaged(format!("{} has no write-ahead log", database.display())));
        }
        if !is_new {
            backup::remove_leftovers(path).map_err(unusable)?;
        }
        Ok(folder)
    }

    fn has_log(&self) -> io::Result<bool> {
        let entries = match fs::read_dir(self.database_path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        Ok(entries.iter().any(|entry| entry.path().extension().is_some_and(|it| it == "log")))
    }

    /// Only a new folder may lack its database. In any other, that is lost data.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    pub fn database_path(&self) -> PathBuf {
        self.path.join("rocksdb")
    }

    /// Records that the database exists, and makes the folder itself outlast a power cut.
    pub fn mark_initialised(&self) -> Result<(), Error> {
        let mark = || -> io::Result<()> {
            let draft = self.path.join("FORMAT.new");
            let mut file = File::create(&draft)?;
            writeln!(file, "{FORMAT}")?;
            file.sync_all()?;
            fs::rename(draft, self.path.join("FORMAT"))?;
            self.lock.sync_all()?;
            File::open(self.path.join(".."))?.sync_all()
        };
        mark().map_err(|cause| Error::Folder { path: self.path.clone(), cause })
    }
}
