//! How much of the Raft log is kept.
//!
//! An entry is purged once it is flushed, and either every replica has it or the log is over its
//! bound. Only a leader knows the *match floor*: the first index that some replica may lack. A
//! follower needs that too, since it may come to lead a replica that is down. A follower that hears
//! no match floor goes by the age of its entries.
//!
//! For a replica that has stopped, the log is also bounded by twice the node's data, since a
//! snapshot is then the cheaper way back. So the log of a backlog is freed when the backlog is.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use lebre_store::log::GroupId;
use lebre_store::member::{Member, space};
use openraft::async_runtime::WatchReceiver;
use openraft::{LogIdOptionExt, Raft};
use tokio::time::{Instant, sleep};

use super::{StateMachine, blocking, convert};
use crate::ids::{Group, Types};
use crate::snapshot::RetentionFloor;

/// How long a follower that hears no floor keeps entries: enough for a node to restart.
const KEPT_AGE: Duration = Duration::from_mins(5);
/// How long a leader's match floor, or the last page of a long copy, counts as current.
const PROGRESS_AGE: Duration = Duration::from_mins(1);
/// A replica that has lacked the same entry for this long has stopped.
const STOPPED_AGE: Duration = Duration::from_secs(10);
/// The bound is this many times wider during a long copy, or the copy would end too far behind the
/// log.
const COPY_FACTOR: u64 = 8;

pub struct Retention {
    member: Arc<Member>,
    kept_bytes: u64,
    period: Duration,
    groups: Mutex<BTreeMap<GroupId, GroupProgress>>,
}

#[derive(Clone, Copy, Default)]
struct GroupProgress {
    /// The match floor, while this replica leads.
    own_floor: Option<u64>,
    heard_floor: Option<(u64, Instant)>,
    copied_at: Option<Instant>,
    /// When a page of any snapshot was last sent.
    sent_at: Option<Instant>,
}

impl GroupProgress {
    fn is_copying(&self) -> bool {
        self.copied_at.is_some_and(|at| at.elapsed() < PROGRESS_AGE)
    }

    /// Notes the match floor. A copy counts as under way while its replica works through what was
    /// written meanwhile, until that replica reaches `usual`, the start of the log under the usual
    /// bound.
    fn note_floor(&mut self, floor: Option<u64>, usual: u64) {
        if self.is_copying() && floor > self.own_floor && floor < Some(usual) {
            self.copied_at = Some(Instant::now());
        }
        self.own_floor = floor;
    }
}

impl Retention {
    pub(super) fn new(member: Arc<Member>, kept_bytes: u64, period: Duration) -> Self {
        Self { member, kept_bytes, period, groups: Mutex::default() }
    }

    /// Triggers the group's snapshots and purges, for as long as its Raft runs.
    pub(crate) async fn maintain_log(
        &self,
        group: Group,
        raft: Raft<Types, StateMachine>,
        retention_floor: RetentionFloor,
    ) {
        let group = convert::group_id(group);
        let mut ages = Ages::default();
        while raft.metrics().borrow_watched().running_state.is_ok()
            && self.purge(group, &raft, &retention_floor, &mut ages).await.is_ok()
        {
            sleep(self.period).await;
        }
        self.update(group, |progress| *progress = GroupProgress::default());
    }

    /// If this node leads the group: the first index that some replica may lack.
    pub(crate) fn match_floor(&self, group: Group) -> Option<u64> {
        self.update(convert::group_id(group), |_| ()).own_floor
    }

    /// Notes the leader's [`match_floor`](Self::match_floor). A wrong value costs disk space or a
    /// snapshot, and never data.
    pub(crate) fn note_match_floor(&self, group: Group, floor: u64) {
        let heard = Some((floor, Instant::now()));
        self.update(convert::group_id(group), |progress| progress.heard_floor = heard);
    }

    async fn purge(
        &self,
        group: GroupId,
        raft: &Raft<Types, StateMachine>,
        retention_floor: &RetentionFloor,
        ages: &mut Ages,
    ) -> io::Result<()> {
        let (own_floor, [applied, snapshot, purged]) = {
            let metrics = raft.metrics();
            let metrics = metrics.borrow_watched();
            let matched = metrics.replication.as_ref().map(BTreeMap::values);
            let floor = matched.map(|all| all.map(LogIdOptionExt::next_index).min());
            let marks = [metrics.last_applied, metrics.snapshot, metrics.purged];
            let marks = marks.map(|id| id.next_index());
            (floor.map(|floor| floor.unwrap_or(marks[0])), marks)
        };
        let log = self.member.log().map_err(io::Error::other)?;
        let first_within = |bytes| log.first_within(group, bytes).map_err(io::Error::other);
        let usual = first_within(self.kept_bytes)?;
        let progress = self.update(group, |progress| progress.note_floor(own_floor, usual));
        let heard_floor = progress
            .heard_floor
            .filter(|heard| heard.1.elapsed() < PROGRESS_AGE)
            .map(|heard| heard.0);
        let floor = own_floor.or(heard_floor).unwrap_or(ages.first_recent(applied));
        let wider = self.kept_bytes.saturating_mul(COPY_FACTOR);
        let is_sending = progress.sent_at.is_some_and(|time| time.elapsed() < STOPPED_AGE);
        let has_stopped = ages.has_stopped(floor, applied) && !is_sending;
        let within = if progress.is_copying() {
            first_within(wider)?
        } else if has_stopped {
            // A bound of zero would also drop what is in the segment in use, and free nothing.
            let member = self.member.clone();
            let data_bytes = blocking(move || space::table_bytes(&member)).await?;
            usual.max(first_within(data_bytes.saturating_mul(2).max(1))?)
        } else {
            usual
        };
        let keep_from =
            floor.max(within).min(log.status(group).map_err(io::Error::other)?.unflushed);
        if keep_from > snapshot.max(purged) {
            raft.trigger().snapshot().await.map_err(io::Error::other)?;
        }
        // openraft purges only what a snapshot covers; the rest goes in the next round.
        if keep_from.min(snapshot) > purged {
            raft.trigger()
                .purge_log(keep_from.min(snapshot) - 1)
                .await
                .map_err(io::Error::other)?;
            retention_floor.advance(keep_from.min(snapshot));
        }
        Ok(())
    }

    pub(super) fn note_sending(&self, group: GroupId) {
        self.update(group, |progress| progress.sent_at = Some(Instant::now()));
    }

    pub(super) fn note_copying(&self, group: GroupId) {
        self.update(group, |progress| progress.copied_at = Some(Instant::now()));
    }

    fn update(&self, group: GroupId, change: impl FnOnce(&mut GroupProgress)) -> GroupProgress {
        let mut groups = self.groups.lock().unwrap_or_else(PoisonError::into_inner);
        let progress = groups.entry(group).or_default();
        change(progress);
        *progress
    }
}

/// Records when the log had which length, which gives the age of its entries.
#[derive(Default)]
struct Ages {
    recent: VecDeque<(Instant, u64)>,
    first_recent: u64,
    /// The match floor, and since when it has kept an applied entry in the log.
    stuck: Option<(u64, Instant)>,
}

impl Ages {
    fn has_stopped(&mut self, floor: u64, applied: u64) -> bool {
        let unchanged = self.stuck.filter(|(stuck_floor, _)| *stuck_floor == floor);
        self.stuck = (floor < applied).then(|| unchanged.unwrap_or((floor, Instant::now())));
        self.stuck.is_some_and(|(_, since)| since.elapsed() >= STOPPED_AGE)
    }

    fn first_recent(&mut self, next_index: u64) -> u64 {
        if self.recent.back().map_or(self.first_recent, |newest| newest.1) != next_index {
            self.recent.push_back((Instant::now(), next_index));
        }
        while let Some(&(_, index)) =
            self.recent.front().filter(|oldest| oldest.0.elapsed() >= KEPT_AGE)
        {
            self.first_recent = index;
            self.recent.pop_front();
        }
        self.first_recent
    }
}
