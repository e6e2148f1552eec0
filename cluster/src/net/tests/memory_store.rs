//! The least that openraft needs of a log and a state machine.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytes::Bytes;
use futures_lite::{Stream, StreamExt, stream};
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::type_config::alias::{
    EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf,
};
use openraft::{
    EntryPayload, LogState, RaftLogReader, RaftSnapshotBuilder, Snapshot, StoredMembership,
};
use parking_lot::Mutex;

use crate::ids::Types;
use crate::snapshot::{Pages, SnapshotData};

#[derive(Clone, Default)]
pub struct Store(pub Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    vote: Option<VoteOf<Types>>,
    pub log: BTreeMap<u64, EntryOf<Types>>,
    purged: Option<LogIdOf<Types>>,
    /// While it is `Some`, the disk is stalled and syncs wait here.
    pub stalled: Option<Vec<IOFlushed<Types>>>,
    meta: SnapshotMetaOf<Types>,
    pub applied: Vec<Bytes>,
}

impl Store {
    fn snapshot(&self) -> SnapshotOf<Types, SnapshotData> {
        let state = self.0.lock();
        let estimated_bytes = state.applied.iter().map(|page| page.len() as u64).sum();
        let pages = stream::iter(state.applied.clone()).map(Ok).boxed();
        let snapshot = SnapshotData::Outgoing(Pages { estimated_bytes, pages });
        Snapshot { meta: state.meta.clone(), snapshot }
    }
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R: RangeBounds<u64> + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        Ok(self.0.lock().log.range(range).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.0.lock().vote)
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.0.lock();
        let last_log_id = state.log.values().last().map(|entry| entry.log_id).or(state.purged);
        Ok(LogState { last_purged_log_id: state.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.0.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let mut state = self.0.lock();
        state.log.extend(entries.into_iter().map(|entry| (entry.log_id.index, entry)));
        match &mut state.stalled {
            Some(waiting) => waiting.push(callback),
            None => callback.io_completed(Ok(())),
        }
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.0.lock().log.retain(|&index, _| Some(index) <= last.map(|id| id.index));
        Ok(())
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        let mut state = self.0.lock();
        state.log.retain(|&index, _| index > last.index);
        state.purged = Some(last);
        Ok(())
    }
}

impl RaftSnapshotBuilder<Types> for Store {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        Ok(self.snapshot())
    }
}

impl RaftStateMachine<Types> for Store {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = self.0.lock().meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut state = self.0.lock();
            state.meta.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(proposal) => state.applied.push(proposal.0),
                EntryPayload::Membership(members) => {
                    state.meta.last_membership = StoredMembership::new(Some(entry.log_id), members);
                }
            }
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        snapshot: SnapshotData,
    ) -> io::Result<()> {
        let SnapshotData::Staged(pages) = snapshot else { panic!("it was not staged") };
        let mut state = self.0.lock();
        state.meta = meta.clone();
        state.applied = *pages.downcast().unwrap();
        Ok(())
    }

    async fn get_current_snapshot(
        &mut self,
    ) -> io::Result<Option<SnapshotOf<Types, SnapshotData>>> {
        Ok(Some(self.snapshot()).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}
