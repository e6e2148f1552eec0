//! Maintenance of the log: opening it, making and dropping groups, and freeing space. Most of these
//! methods block.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::group::GroupLog;
use super::index::Index;
use super::jobs::Jobs;
use super::record::{Head, Heads, Record};
use super::recovery::{self, Recovered};
use super::segment::{Manifest, Position};
use super::writer::Writer;
use super::{EntryId, GroupId, Log, Shared, stopped};
use crate::error::{Error, FailureHandler};
use crate::threads::JoinOnDrop;

impl Log {
    /// Replaces whatever `folder` holds with an empty log.
    pub(crate) fn create(
        folder: &Path,
        segment_bytes: u64,
        report: FailureHandler,
    ) -> Result<Self, Error> {
        Manifest::create(folder, segment_bytes)?;
        Self::open(folder, report)
    }

    pub(crate) fn open(folder: &Path, report: FailureHandler) -> Result<Self, Error> {
        let mut manifest = Manifest::open(folder)?;
        let Recovered { groups, segments, active, end, .. } = recovery::recover(&mut manifest)?;
        let heads: Heads = groups.iter().map(|(group, log)| (*group, log.head.clone())).collect();
        let mut jobs = Jobs::new(Position { segment: active.number, offset: end });
        // The heads are written again, because a crash may have torn those at the start of the
        // segment.
        jobs.submit(vec![Record::Heads(heads.clone())], None);
        let index = Mutex::new(Index { groups, segments, jobs });
        let shared = Arc::new(Shared { index, manifest: Mutex::new(manifest), report });
        let writer = Writer::new(shared.clone(), heads, active, end)?;
        Ok(Self { shared, _writer: JoinOnDrop::spawn("lebre-log", move || writer.run())? })
    }

    /// Gives the group an empty log, or with `None` no log. The change is durable after a sync.
    pub(crate) fn reset(&self, group: GroupId, replica: Option<u64>) {
        let mut index = self.shared.index.lock();
        index.groups.remove(&group);
        if let Some(replica) = replica {
            let head = Head { replica, ..Head::default() };
            index.groups.insert(group, GroupLog::new(head, VecDeque::new()));
        }
        index.submit_head(group, None);
    }

    /// Makes the log go on from `applied`, which is flushed. An entry can be applied before this
    /// node has logged it, so a crash can leave the log short of it, or with a rival in its place.
    pub(crate) fn align(&self, group: GroupId, applied: EntryId) -> Result<(), Error> {
        let mut index = self.shared.index.lock();
        let log = index.group(group)?;
        log.unflushed = EntryId::next(Some(applied));
        if log.purged != Some(applied) && log.id_at(applied.index) != Some(applied) {
            log.truncate(0);
            log.purged = Some(applied);
            log.release();
            index.submit_head(group, None);
        }
        Ok(())
    }

    pub(crate) fn note_applied(&self, group: GroupId, applied: EntryId) {
        if let Some(log) = self.shared.index.lock().groups.get_mut(&group) {
            log.unapplied = EntryId::next(Some(applied));
        }
    }

    pub(crate) fn note_flushed(&self, group: GroupId, replica: u64, flushed: EntryId) {
        let mut index = self.shared.index.lock();
        if let Some(log) = index.groups.get_mut(&group).filter(|log| log.head.replica == replica) {
            log.unflushed = log.unflushed.max(EntryId::next(Some(flushed)));
            if log.release() {
                index.submit_head(group, None);
            }
        }
    }

    /// Writes commit marks, frees idle memory and unused segments, and readies the next segment.
    /// Up to `max_spares` files are kept for recycling. With none, the log gives back all the disk
    /// space that it can.
    pub(crate) fn collect_garbage(&self, max_spares: usize) -> Result<(), Error> {
        if max_spares == 0 {
            self.shared.manifest.lock().release_spares()?;
        }
        let mut index = self.shared.index.lock();
        index.submit_dirty_heads();
        index.age_cache();
        if max_spares == 0 && index.is_last_segment_spent() {
            // Without traffic the segment would never fill.
            index.jobs.submit(vec![Record::Seal], None);
            drop(index);
            self.sync()?;
            index = self.shared.index.lock();
        }
        let unused = index.take_unused_segments();
        drop(index);
        if !unused.is_empty() {
            // The records that made these segments unused must be durable before the segments go.
            self.synced_manifest()?.retire(unused, max_spares)?;
        }
        self.shared.manifest.lock().preallocate()
    }

    pub(crate) fn sync(&self) -> Result<(), Error> {
        let (done, synced) = mpsc::channel();
        self.shared.index.lock().submit_dirty_heads();
        self.request_sync(Box::new(move || done.send(()).unwrap_or(())));
        synced.recv().map_err(|_| stopped())
    }

    /// Syncs, and records in the manifest how far, so that no loss up to here can pass for a torn
    /// tail.
    pub(crate) fn checkpoint(&self) -> Result<(), Error> {
        self.synced_manifest()?.save()
    }

    fn synced_manifest(&self) -> Result<MutexGuard<'_, Manifest>, Error> {
        self.sync()?;
        let synced = self.shared.index.lock().jobs.synced;
        let mut manifest = self.shared.manifest.lock();
        manifest.list.synced = manifest.list.synced.max(synced);
        Ok(manifest)
    }

    pub(crate) fn stalled_for(&self) -> Duration {
        self.shared.index.lock().jobs.stalled_for()
    }
}
