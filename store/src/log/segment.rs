//! The log's files, and the list that says which there must be.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use super::record::{HEADER_BYTES, Header, Record};
use super::{Entry, EntryId};
use crate::error::Error;
use crate::files::{self, failed, needed};

const LIST: &str = "SEGMENTS";
/// Tiny records cost more to index than to store, so each counts as this at least.
const MIN_RECORD_COST: u64 = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub segment: u64,
    pub offset: u64,
}

/// A file of the log. Each entry holds a reference to its segment, so a segment without one can be
/// deleted.
pub struct Segment {
    pub number: u64,
    pub salt: u64,
    pub path: PathBuf,
    pub file: File,
    cost: AtomicU64,
}

impl Segment {
    pub fn charge(&self, record_bytes: u64) {
        self.cost.fetch_add(record_bytes.max(MIN_RECORD_COST), Ordering::Relaxed);
    }

    pub fn cost(&self) -> u64 {
        self.cost.load(Ordering::Relaxed)
    }

    pub fn size(&self) -> Result<u64, Error> {
        Ok(self.file.metadata().map_err(failed(&self.path))?.len())
    }

    pub fn damaged(&self, what: &str, offset: u64) -> Error {
        Error::Damaged(format!("{} has {what} at byte {offset}", self.path.display()))
    }

    pub fn read_entry(&self, offset: u64, id: EntryId, body_bytes: usize) -> Result<Entry, Error> {
        let mut bytes = vec![0; HEADER_BYTES + body_bytes];
        self.file.read_exact_at(&mut bytes, offset).map_err(needed(&self.path))?;
        let header =
            bytes.first_chunk().and_then(|header| Header::parse(header, self.salt, offset));
        match header
            .and_then(|header| header.record(bytes::Bytes::from(bytes).slice(HEADER_BYTES..)))
        {
            Some(Record::Entry(_, entry)) if entry.id == id => Ok(entry),
            _ => Err(self.damaged("a bad entry", offset)),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct SegmentList {
    salt: u64,
    /// No segment is shorter.
    pub segment_bytes: u64,
    pub numbers: BTreeSet<u64>,
    /// The log reaches at least this far.
    pub synced: Position,
}

/// Makes and removes segments. A segment is listed before it is written, and stays listed while it
/// is needed.
pub struct Manifest {
    folder: PathBuf,
    is_writable: bool,
    pub list: SegmentList,
    pub spares: VecDeque<Arc<Segment>>,
}

impl Manifest {
    pub fn create(folder: &Path, segment_bytes: u64) -> Result<(), Error> {
        files::renew_folder(folder)?;

        let list = SegmentList {
            salt: rand::random(),
            segment_bytes,
            numbers: BTreeSet::new(),
            synced: Position::default(),
        };
        Self { folder: folder.to_owned(), is_writable: true, list, spares: VecDeque::new() }
            .make()
            .map(drop)
    }

    pub fn open(folder: &Path) -> Result<Self, Error> {
        let list = files::load(folder, LIST)?;
        Ok(Self { folder: folder.to_owned(), is_writable: true, list, spares: VecDeque::new() })
    }

    pub fn open_read_only(folder: &Path) -> Result<Self, Error> {
        Ok(Self { is_writable: false, ..Self::open(folder)? })
    }

    pub fn open_segment(&self, number: u64) -> Result<Arc<Segment>, Error> {
        let path = self.path(number);
        let file = File::options()
            .read(true)
            .write(self.is_writable)
            .open(&path)
            .map_err(needed(&path))?;
        let salt = self.list.salt.wrapping_add(number);
        Ok(Arc::new(Segment { number, salt, path, file, cost: AtomicU64::new(0) }))
    }

    /// Removes the segments that a crash left unlisted.
    pub fn sweep(&self) -> Result<(), Error> {
        for entry in fs::read_dir(&self.folder).map_err(failed(&self.folder))? {
            let path = entry.map_err(failed(&self.folder))?.path();
            let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
            if number.is_some_and(|number| {
                path == self.path(number) && !self.list.numbers.contains(&number)
            }) {
                fs::remove_file(&path).map_err(failed(&path))?;
            }
        }
        Ok(())
    }

    /// Has a segment ready, so that the writer need not wait for one.
    pub fn preallocate(&mut self) -> Result<(), Error> {
        if self.spares.is_empty() {
            let spare = self.make()?;
            self.spares.push_back(spare);
        }
        Ok(())
    }

    pub fn take(&mut self) -> Result<Arc<Segment>, Error> {
        self.spares.pop_front().map_or_else(|| self.make(), Ok)
    }

    pub fn save(&self) -> Result<(), Error> {
        files::save(&self.folder, LIST, &self.list)
    }

    fn make(&mut self) -> Result<Arc<Segment>, Error> {
        let number = self.list.numbers.last().map_or(1, |last| last.saturating_add(1));
        let path = self.path(number);
        let create = || {
            let file = File::create(&path)?;
            file.set_len(self.list.segment_bytes)?;
            file.sync_all()
        };
        create().map_err(failed(&path))?;
        files::sync_folder(&self.folder)?;
        self.list.numbers.insert(number);
        self.save()?;
        self.open_segment(number)
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:012}.segment"))
    }
}
