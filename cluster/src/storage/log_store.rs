//! One group's part of the node's log.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use lebre_store::Error;
use lebre_store::log::{EntryId, GroupId, Log, Status};
use lebre_store::member::Member;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};

use super::convert::{self, Entry, LogId, Vote};
use super::{blocking, completion};
use crate::ids::Types;

/// What one message to a follower carries, unless a single entry is larger.
const MESSAGE_BYTES: usize = 1024 * 1024;

#[derive(Clone)]
pub struct LogStore {
    member: Arc<Member>,
    group: GroupId,
}

impl LogStore {
    pub(super) fn new(member: Arc<Member>, group: GroupId) -> Self {
        Self { member, group }
    }

    fn with<T>(&self, work: impl FnOnce(&Log, GroupId) -> Result<T, Error>) -> io::Result<T> {
        self.member.log().and_then(|log| work(log, self.group)).map_err(io::Error::other)
    }

    fn status(&self) -> io::Result<Status> {
        self.with(Log::status)
    }

    async fn read(&self, range: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let reading = self.with(|log, group| log.read(group, range, max_bytes))?;
        let entries = match reading.cached() {
            Some(entries) => entries,
            None => blocking(move || reading.load()).await?,
        };
        entries.into_iter().map(convert::entry).collect()
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(index) => index.saturating_add(1),
            Bound::Excluded(index) => *index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, MESSAGE_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.status()?.vote.map(convert::vote))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let Status { purged, last, .. } = self.status()?;
        let [last_purged_log_id, last_log_id] = [purged, last].map(|id| id.map(convert::log_id));
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let (done, synced) = completion();
        self.with(|log, group| log.vote(group, convert::stored_vote(vote), done))?;
        synced.await
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.with(|log, group| log.commit(group, committed.map(convert::entry_id)))
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.status()?.committed.map(convert::log_id))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let entries = entries.into_iter().map(convert::stored_entry).collect::<io::Result<_>>()?;
        self.with(|log, group| log.append(group, entries, || callback.io_completed(Ok(()))))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.with(|log, group| log.truncate(group, EntryId::next(last.map(convert::entry_id))))
    }

    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        self.with(|log, group| log.purge(group, convert::entry_id(upto)))
    }
}
