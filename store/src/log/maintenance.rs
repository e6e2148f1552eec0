//! Maintenance of the log: opening it, making and dropping groups, and freeing space. Most of these
//! methods block.

use std::collections::VecDeque;
use std::fs;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use super::group::GroupLog;
use super::index::Index;
use super::record::{Head, Heads, Record};
use super::recovery::{self, Recovered};
use super::segment::{Manifest, Position};
use super::syncer::Syncer;
use super::writer::{self, Appender};
use super::{EntryId, GroupId, Log, Shared, stopped};
use crate::error::{Error, FailureHandler};
use crate::files::failed;
use crate::stall_timer::StallTimer;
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
        let stall_timer = Arc::new(StallTimer::default());
        let syncer =
            Syncer::new(Position { segment: active.number, offset: end }, stall_timer.clone());
        let (jobs, queue) = mpsc::channel();
        let appender =
            Arc::new(Mutex::new(Some(Appender::new(queue, heads.clone(), active, end)?)));
        let mut index = Index {
            groups,
            segments,
            jobs: Some(jobs),
            next_job: 1,
            stall_timer: stall_timer.clone(),
        };
        // The heads are written again, because a crash may have torn those at the start of the
        // segment.
        index.submit(vec![Record::Heads(heads)], None);
        let shared =
            Shared { index: Mutex::new(index), manifest: Mutex::new(manifest), syncer, report };
        let mut log = Self { shared: Arc::new(shared), stall_timer, threads: Vec::new() };
        for _ in 0..2 {
            let shared = log.shared.clone();
            let appender = appender.clone();
            log.threads
                .push(JoinOnDrop::spawn("lebre-log", move || writer::run(&shared, &appender))?);
        }
        Ok(log)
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
    pub(crate) fn collect_garbage(&self) -> Result<(), Error> {
        let mut index = self.shared.index.lock();
        index.submit_dirty_heads();
        index.age_cache();
        if index.is_last_segment_spent() {
            // Without traffic the segment would never fill. Once it is sealed, the next collection
            // removes it.
            index.submit(vec![Record::Seal], None);
        }
        let unused = index.take_unused_segments();
        drop(index);
        self.shared.manifest.lock().preallocate()?;
        if !unused.is_empty() {
            // The records that made these segments unused must be durable before the segments are
            // deleted.
            self.checkpoint(&unused.iter().map(|segment| segment.number).collect::<Vec<_>>())?;
        }
        unused
            .iter()
            .try_for_each(|segment| fs::remove_file(&segment.path).map_err(failed(&segment.path)))
    }

    pub(crate) fn sync(&self) -> Result<(), Error> {
        let (done, synced) = mpsc::channel();
        let mut index = self.shared.index.lock();
        index.submit_dirty_heads();
        index.submit(Vec::new(), Some(Box::new(move || done.send(()).unwrap_or(()))));
        drop(index);
        synced.recv().map_err(|_| stopped())
    }

    /// Syncs, and records in the manifest how far, so that no loss up to here can pass for a torn
    /// tail.
    pub(crate) fn checkpoint(&self, unused: &[u64]) -> Result<(), Error> {
        self.sync()?;
        let mut files = self.shared.manifest.lock();
        files.list.synced = self.shared.syncer.synced().ok_or_else(stopped)?;
        files.list.numbers.retain(|number| !unused.contains(number));
        files.save()
    }

    pub(crate) fn stalled_for(&self) -> Duration {
        self.stall_timer.longest()
    }
}
