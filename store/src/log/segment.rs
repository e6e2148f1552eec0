//! The log's files, and the list that says which there must be.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use rustix::fs::{SeekFrom, seek};
use serde::{Deserialize, Serialize};

use super::layout::{Layout, SECTOR_BYTES, is_blank};
use super::record::{Header, Record};
use super::{Entry, EntryId};
use crate::error::Error;
use crate::files::{self, failed, needed};

pub const LIST: &str = "SEGMENTS";
/// Tiny records cost more to index than to store, so each counts as this at least.
pub const MIN_RECORD_COST: u64 = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub segment: u64,
    pub offset: u64,
}

/// A file of the log. Each entry holds a reference to its segment, so a segment without one can be
/// recycled or deleted.
pub struct Segment {
    pub number: u64,
    pub salt: u64,
    pub layout: Layout,
    pub path: PathBuf,
    pub file: File,
    /// Whether the file had been written before it was opened, and so takes disk space.
    pub is_recycled: bool,
    cost: AtomicU64,
}

impl Segment {
    pub fn charge(&self, record_bytes: u64) {
        self.cost.fetch_add(record_bytes.max(MIN_RECORD_COST), Ordering::Relaxed);
    }

    pub fn cost(&self) -> u64 {
        self.cost.load(Ordering::Relaxed)
    }

    pub fn file_bytes(&self) -> Result<u64, Error> {
        Ok(self.file.metadata().map_err(failed(&self.path))?.len())
    }

    /// How many bytes of records the file has room for.
    pub fn capacity(&self) -> Result<u64, Error> {
        Ok(self.layout.offset(self.file_bytes()?))
    }

    /// How much of the start of the file has blocks on the disk, which a write only overwrites.
    pub fn allocated_bytes(&self) -> u64 {
        seek(&self.file, SeekFrom::Hole(0)).unwrap_or(0)
    }

    /// The first offset from `offset` on that may have been written, which skips the file's holes.
    pub fn next_written(&self, offset: u64) -> Option<u64> {
        match seek(&self.file, SeekFrom::Data(self.layout.file_offset(offset))) {
            Ok(file_offset) => Some(self.layout.offset(file_offset)),
            Err(rustix::io::Errno::NXIO) => None,
            Err(_) => Some(offset),
        }
    }

    pub fn damaged(&self, what: &str, offset: u64) -> Error {
        let file_offset = self.layout.file_offset(offset);
        Error::Damaged(format!("{} has {what} at byte {file_offset}", self.path.display()))
    }

    pub fn read(&self, offset: u64, count: usize) -> Result<Bytes, Error> {
        let start = self.layout.file_offset(offset) / SECTOR_BYTES as u64 * SECTOR_BYTES as u64;
        let end = self.layout.file_offset(offset + count as u64);
        let read = || {
            let mut bytes = vec![0; usize::try_from(end - start).map_err(io::Error::other)?];
            self.file.read_exact_at(&mut bytes, start).map(|()| bytes)
        };
        let mut bytes = read().map_err(needed(&self.path))?;
        self.layout.unframe(&mut bytes);
        let skipped = bytes.len() - count;
        Ok(Bytes::from(bytes).slice(skipped..))
    }

    pub fn read_entry(&self, offset: u64, id: EntryId, body_bytes: usize) -> Result<Entry, Error> {
        let unit = self.layout.unit_bytes();
        let bytes = self.read(offset, unit + body_bytes)?;
        let header =
            bytes.first_chunk().and_then(|header| Header::parse(header, self.salt, offset));
        match header.and_then(|header| header.record(bytes.slice(unit..))) {
            Some(Record::Entry(_, entry)) if entry.id == id => Ok(entry),
            _ => Err(self.damaged("a bad entry", offset)),
        }
    }

    fn remove(&self) -> Result<(), Error> {
        fs::remove_file(&self.path).map_err(failed(&self.path))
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
    /// The segments before this number are [unstamped](Layout::UNSTAMPED).
    #[serde(default = "none_stamped")]
    first_stamped: u64,
}

fn none_stamped() -> u64 {
    u64::MAX
}

/// Makes, recycles and removes segments. A segment is listed before it is written, and stays listed while it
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
            first_stamped: 0,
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
        let is_stamped = number >= self.list.first_stamped;
        let layout = if is_stamped { Layout::stamped(number) } else { Layout::UNSTAMPED };
        let mut start = [0; 8];
        let count = file.read_at(&mut start, 0).map_err(failed(&path))?;
        let is_recycled = !is_blank(&start[..count]);
        let cost = AtomicU64::new(0);
        Ok(Arc::new(Segment { number, salt, layout, path, file, is_recycled, cost }))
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

    /// Takes segments off the list. Their files become spares while there are fewer than
    /// `max_spares`, and are otherwise deleted.
    pub fn retire(&mut self, unused: Vec<Arc<Segment>>, max_spares: usize) -> Result<(), Error> {
        self.list.numbers.retain(|number| unused.iter().all(|segment| segment.number != *number));
        self.save()?;
        let mut recycled = Vec::new();
        for segment in unused {
            if self.spares.len() + recycled.len() < max_spares && self.is_recyclable(&segment)? {
                let number = self.next_number() + recycled.len() as u64;
                fs::rename(&segment.path, self.path(number)).map_err(failed(&segment.path))?;
                recycled.push(number);
            } else {
                segment.remove()?;
            }
        }
        if !recycled.is_empty() {
            self.enlist(&recycled)?;
        }
        for number in recycled {
            self.spares.push_back(self.open_segment(number)?);
        }
        Ok(())
    }

    /// Deletes the spares that take disk space.
    pub fn release_spares(&mut self) -> Result<(), Error> {
        let (recycled, new): (Vec<_>, _) =
            self.spares.drain(..).partition(|spare| spare.is_recycled);
        self.spares = new.into();
        if recycled.is_empty() { Ok(()) } else { self.retire(recycled, 0) }
    }

    /// A file that grew for one large record, or that is mostly a hole, is not worth keeping.
    fn is_recyclable(&self, segment: &Segment) -> Result<bool, Error> {
        let size = self.list.segment_bytes;
        Ok(segment.layout.is_stamped()
            && segment.file_bytes()? == size
            && segment.allocated_bytes() >= size / 2)
    }

    pub fn take(&mut self) -> Result<Arc<Segment>, Error> {
        self.spares.pop_front().map_or_else(|| self.make(), Ok)
    }

    pub fn save(&self) -> Result<(), Error> {
        files::save(&self.folder, LIST, &self.list)
    }

    fn make(&mut self) -> Result<Arc<Segment>, Error> {
        let number = self.next_number();
        let path = self.path(number);
        let create = || {
            let file = File::create(&path)?;
            file.set_len(self.list.segment_bytes)?;
            file.sync_all()
        };
        create().map_err(failed(&path))?;
        self.enlist(&[number])?;
        self.open_segment(number)
    }

    fn next_number(&self) -> u64 {
        self.list.numbers.last().map_or(1, |last| last.saturating_add(1))
    }

    /// Lists files that have just been given their names.
    fn enlist(&mut self, numbers: &[u64]) -> Result<(), Error> {
        files::sync_folder(&self.folder)?;
        self.list.numbers.extend(numbers);
        self.list.first_stamped = numbers.iter().copied().fold(self.list.first_stamped, u64::min);
        self.save()
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:012}.segment"))
    }
}
