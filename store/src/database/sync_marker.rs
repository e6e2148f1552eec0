//! How far RocksDB's log is known to have been synced.
//!
//! RocksDB takes a log that ends early for writes that a crash cut short. This file tells those from
//! writes that were confirmed and then lost. It is written after each sync, so it is never ahead of
//! the disk. It is synced only now and then, so after a power cut it may be a few seconds behind.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rocksdb::DB;

use crate::error::Error;
use crate::files::{self, failed};

/// The file lies within RocksDB's folder, because it describes that database alone.
const NAME: &str = "SYNCED";

pub struct SyncMarker {
    file: File,
    path: PathBuf,
}

impl SyncMarker {
    /// Verifies a database that has just been opened, and opens its marker.
    pub fn open(db: &DB) -> Result<Self, Error> {
        let sequence = verify(db)?;
        let path = db.path().join(NAME);
        files::replace(db.path(), NAME, &encode(sequence))?;
        Ok(Self { file: File::options().write(true).open(&path).map_err(failed(&path))?, path })
    }

    /// `sequence` is RocksDB's number for a write that has been logged and synced.
    pub fn record(&self, sequence: u64) -> Result<(), Error> {
        self.file.write_all_at(&encode(sequence), 0).map_err(failed(&self.path))
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.file.sync_data().map_err(failed(&self.path))
    }
}

/// Returns how far the log had been synced, if the database reaches that far.
pub fn verify(db: &DB) -> Result<u64, Error> {
    let synced = load(&db.path().join(NAME))?;
    if db.latest_sequence_number() < synced {
        let folder = db.path().display();
        return Err(Error::Damaged(format!(
            "the write-ahead log in {folder} lacks writes that were synced"
        )));
    }
    Ok(synced)
}

/// A new database has no such file, and nor has a backup.
fn load(path: &Path) -> Result<u64, Error> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(0),
        read => read.map_err(failed(path))?,
    };
    let sequence = bytes.first_chunk().map(|number| u64::from_be_bytes(*number));
    sequence.filter(|sequence| bytes == encode(*sequence)).ok_or_else(|| {
        Error::Damaged(format!(
            "{} is unreadable; it holds no message, and may be deleted",
            path.display()
        ))
    })
}

/// The number, and then its complement.
fn encode(sequence: u64) -> [u8; 16] {
    (u128::from(sequence) << 64 | u128::from(!sequence)).to_be_bytes()
}
