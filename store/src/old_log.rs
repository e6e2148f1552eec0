//! RocksDB's own write-ahead log, in which a single node of format 1 or 2 has its latest writes.
//! Opening such a database moves them into tables, and nothing is logged there afterwards.
//!
//! RocksDB takes a log that ends early for writes that a crash cut short. So those formats noted in
//! a file how far the log had been synced.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use rocksdb::DB;

use crate::error::Error;
use crate::files::failed;

const SYNCED: &str = "SYNCED";

/// RocksDB always leaves a log, and would open without one as if nothing had been in it.
pub fn check_present(database: &Path) -> Result<(), Error> {
    let entries = match fs::read_dir(database).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        entries => entries.map_err(failed(database))?,
    };
    let has_log = entries
        .iter()
        .any(|entry| entry.path().extension().is_some_and(|extension| extension == "log"));
    let damage = || Error::Damaged(format!("{} has no write-ahead log", database.display()));
    has_log.then_some(()).ok_or_else(damage)
}

/// Checks that a database which has just been opened reaches as far as its log had been synced.
pub fn verify(db: &DB) -> Result<(), Error> {
    if db.latest_sequence_number() < synced(&db.path().join(SYNCED))? {
        let folder = db.path().display();
        return Err(Error::Damaged(format!(
            "the write-ahead log in {folder} lacks writes that were synced"
        )));
    }
    Ok(())
}

/// Verifies the log, and removes the note, which says nothing about later writes.
pub fn retire(db: &DB) -> Result<(), Error> {
    verify(db)?;
    let path = db.path().join(SYNCED);
    match fs::remove_file(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(failed(&path)),
    }
}

/// The file has one of RocksDB's sequence numbers, and then its complement.
fn synced(path: &Path) -> Result<u64, Error> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(0),
        read => read.map_err(failed(path))?,
    };
    match bytes.as_chunks() {
        (&[number, complement], []) if number == complement.map(|byte: u8| !byte) => {
            Ok(u64::from_be_bytes(number))
        }
        _ => Err(Error::Damaged(format!(
            "{} is unreadable; it holds no message, and may be deleted",
            path.display()
        ))),
    }
}
