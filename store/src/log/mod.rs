//! The logs of all of a node's groups, in one sequence of files with one sync. A cluster's member
//! has a group for each Raft group, and a single node has one group for all that it writes.
//!
//! A segment is made at its full size and filled with records, and its file is [recycled](layout).
//! A record is a header and a body, each with a CRC-32. It holds an entry, or a group's head: its
//! replica id, vote, commit and purge marks, and which indexes it has. A segment starts with all
//! heads and ends with a seal, so any segment without a live entry can go, in any order. `SEGMENTS`
//! lists those that must exist.
//!
//! Only the last segment in use may end torn: at a header that is zero, or at a body with more
//! zero sectors than its header counts. Even that is damage if a later header, or the list, says
//! that the place had been synced. All else that is wrong or missing is damage.

mod group;
mod index;
mod jobs;
mod layout;
mod maintenance;
mod record;
mod recovery;
mod salvage;
mod segment;
mod tail;
#[cfg(test)]
mod tests;
mod writer;

use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::group::Slot;
use self::index::Index;
use self::record::Record;
pub(crate) use self::salvage::{SalvagedLog, salvage};
pub(crate) use self::segment::MIN_RECORD_COST;
use self::segment::Manifest;
use crate::error::{Error, FailureHandler};
use crate::threads::{Done, JoinOnDrop};

/// A shard's number, the catalog, or a whole single node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GroupId(pub u16);

impl GroupId {
    pub const CATALOG: Self = Self(u16::MAX);
    pub(crate) const SINGLE_NODE: Self = Self(u16::MAX - 1);
}

impl Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::CATALOG => f.write_str("the catalog"),
            Self::SINGLE_NODE => f.write_str("the node"),
            Self(number) => write!(f, "shard {number}"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryId {
    pub term: u64,
    /// The leader that made the entry.
    pub node: u64,
    pub index: u64,
}

impl EntryId {
    /// The index that follows.
    pub fn next(id: Option<Self>) -> u64 {
        id.map_or(0, |id| id.index.saturating_add(1))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub term: u64,
    pub node: u64,
    pub is_committed: bool,
}

/// The log reads neither the kind nor the body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: EntryId,
    pub kind: u8,
    pub body: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub replica: u64,
    pub vote: Option<Vote>,
    pub purged: Option<EntryId>,
    pub committed: Option<EntryId>,
    /// The last entry, or else the last that was purged.
    pub last: Option<EntryId>,
    /// The first index that a restart would apply again.
    pub unflushed: u64,
}

/// Entries as they were when they were asked for.
pub struct PendingRead {
    slots: Vec<Slot>,
    report: FailureHandler,
}

impl PendingRead {
    /// The entries, if memory has them all.
    pub fn cached(&self) -> Option<Vec<Entry>> {
        self.slots.iter().map(Slot::cached).collect()
    }

    /// Returns the entries, and blocks while it reads those that are not cached.
    pub fn load(self) -> Result<Vec<Entry>, Error> {
        self.slots.iter().map(Slot::load).collect::<Result<_, _>>().map_err(&*self.report)
    }
}

/// No public method waits for the disk. A `done` runs on another thread once its change, and every
/// earlier one, is synced. After a failure it is dropped instead.
pub struct Log {
    shared: Arc<Shared>,
    _writer: JoinOnDrop,
}

struct Shared {
    index: Mutex<Index>,
    manifest: Mutex<Manifest>,
    report: FailureHandler,
}

fn stopped() -> Error {
    Error::Failed("the log has stopped".into())
}

impl Log {
    pub fn replicas(&self) -> Vec<(GroupId, u64)> {
        let index = self.shared.index.lock();
        index.groups.iter().map(|(group, log)| (*group, log.head.replica)).collect()
    }

    pub fn status(&self, group: GroupId) -> Result<Status, Error> {
        Ok(self.shared.index.lock().group(group)?.status())
    }

    /// The entries in `range` that there are: as many as fit `max_bytes`, and one at least.
    pub fn read(
        &self,
        group: GroupId,
        range: Range<u64>,
        max_bytes: usize,
    ) -> Result<PendingRead, Error> {
        let mut index = self.shared.index.lock();
        let mut slots = Vec::new();
        let mut bytes = 0;
        for slot in index.group(group)?.visible(range) {
            bytes += slot.body_bytes;
            if bytes > max_bytes && !slots.is_empty() {
                break;
            }
            slots.push(slot.clone());
        }
        Ok(PendingRead { slots, report: self.shared.report.clone() })
    }

    pub fn append(
        &self,
        group: GroupId,
        entries: Vec<Entry>,
        done: impl FnOnce() + Send + 'static,
    ) -> Result<(), Error> {
        let mut index = self.shared.index.lock();
        let job = index.jobs.next_number();
        let log = index.group(group)?;
        let first = log.next_index().or(entries.first().map(|entry| entry.id.index)).unwrap_or(0);
        let indexes = entries.iter().map(|entry| entry.id.index);
        if !indexes.eq((first..u64::MAX).take(entries.len())) {
            return Err(Error::Failed(format!("entries for {group} do not go on from {first}")));
        }
        for entry in &entries {
            log.push(Slot::appended(entry, job));
        }
        let records = entries.into_iter().map(|entry| Record::Entry(group, entry)).collect();
        index.jobs.submit(records, Some(Box::new(done)));
        Ok(())
    }

    /// Appends an entry whose body is `parts`, one after another, and returns its id. It must not
    /// be read before the next start.
    pub(crate) fn append_gathered(
        &self,
        group: GroupId,
        parts: Vec<Bytes>,
    ) -> Result<EntryId, Error> {
        let mut index = self.shared.index.lock();
        let job = index.jobs.next_number();
        let log = index.group(group)?;
        let id = EntryId { index: log.next_index().unwrap_or(0), ..EntryId::default() };
        log.push(Slot::gathered(id, &parts, job));
        index.jobs.submit(vec![Record::Gathered(group, id, parts)], None);
        Ok(id)
    }

    /// Runs `done` after every earlier one, and at once if there is none.
    pub(crate) fn follow(&self, done: Done) {
        let done = self.shared.index.lock().jobs.follow(done);
        if let Some(done) = done {
            done();
        }
    }

    /// Runs `done` once all changes so far are synced.
    pub(crate) fn request_sync(&self, done: Done) {
        self.shared.index.lock().jobs.submit(Vec::new(), Some(done));
    }

    pub fn vote(
        &self,
        group: GroupId,
        vote: Vote,
        done: impl FnOnce() + Send + 'static,
    ) -> Result<(), Error> {
        let mut index = self.shared.index.lock();
        index.group(group)?.head.vote = Some(vote);
        index.submit_head(group, Some(Box::new(done)));
        Ok(())
    }

    /// Sets the commit mark. The mark is written a moment later, so a crash may leave an older one.
    pub fn commit(&self, group: GroupId, committed: Option<EntryId>) -> Result<(), Error> {
        let mut index = self.shared.index.lock();
        let log = index.group(group)?;
        log.head.committed = committed;
        log.is_dirty = true;
        Ok(())
    }

    /// Removes the entries from index `from` on.
    pub fn truncate(&self, group: GroupId, from: u64) -> Result<(), Error> {
        let mut index = self.shared.index.lock();
        index.group(group)?.truncate(from);
        index.submit_head(group, None);
        Ok(())
    }

    /// Hides the entries up to `upto`. A restart finds them again until a flush has covered them.
    pub fn purge(&self, group: GroupId, upto: EntryId) -> Result<(), Error> {
        let mut index = self.shared.index.lock();
        let log = index.group(group)?;
        if upto.index >= EntryId::next(log.purged) {
            log.purged = Some(upto);
        }
        if log.release() {
            index.submit_head(group, None);
        }
        Ok(())
    }

    /// The group's first index that lies within about the newest `bytes` of the log of all groups.
    pub fn first_within(&self, group: GroupId, bytes: u64) -> Result<u64, Error> {
        let mut index = self.shared.index.lock();
        let segment = index.segment_beyond(bytes);
        let log = index.group(group)?;
        Ok(segment.map_or(0, |segment| log.first_after(segment)))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let mut index = self.shared.index.lock();
        index.submit_dirty_heads();
        index.jobs.close();
    }
}

/// Whether the making of a log in this folder has got as far as its list of segments.
pub(crate) fn exists(folder: &std::path::Path) -> bool {
    folder.join(segment::LIST).exists()
}

/// Reads the whole log, and changes nothing.
pub(crate) fn check(folder: &std::path::Path) -> Result<Vec<(GroupId, Status)>, Error> {
    let groups = recovery::read(&mut Manifest::open_read_only(folder)?)?.groups;
    Ok(groups.into_iter().map(|(group, log)| (group, log.status())).collect())
}

#[cfg(feature = "fuzzing")]
pub(crate) fn read_record(input: &[u8]) {
    let Some((header, body)) = input.split_first_chunk() else { return };
    if let Some(header) = record::Header::parse(&record::with_right_sums(*header, body), 0, 0) {
        let layout = layout::Layout::stamped(0);
        let _ = (layout.span(header.body_bytes), header.is_torn(body, layout, 0));
        layout.unframe(&mut body.to_vec());
        header
            .record(Bytes::copy_from_slice(body))
            .inspect(|record| record.update(&mut record::Heads::new()));
    }
}
