//! A shard owns many queues and one journal. It is a state machine: events and the time go in,
//! and at the end of each turn, effects come out.

mod admission;
mod drops;
mod inspection;
mod log;
mod lookups;
mod mirror;
pub mod outage;
mod queues;
mod repeats;
mod requests;
mod sources;
mod takeover;
mod tenant;
mod timekeeping;
mod transfers;
mod turn;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use self::log::{Asker, Log};
use self::lookups::{Errand, Lookups, Sender};
use self::mirror::Mirror;
pub use self::mirror::Watermark;
use self::queues::Queues;
use self::takeover::Takeover;
pub use self::timekeeping::{ClockStart, Timekeeping};
use crate::backlog::Backlog;
use crate::budget::Budget;
use crate::catalog::Catalog;
use crate::data::{Batch, Index, Loaded, Millis, QueueKey, Read, State, Write};
use crate::ids::{LeaderEpoch, SessionId};
use crate::limits::Limits;
use crate::rpc::{Answer, EventBatch, Forward, ShardEvent};
use crate::seams::{ReadId, ShardInput};
use crate::shard::outage::ClockReading;
use crate::status::NodeDrops;
pub(crate) use crate::turn::Sessions;
use crate::turn::{Phase, Position, Purpose, Turn};

/// A shard stores its own states as those of a queue that cannot exist.
const OWN_QUEUE_ID: u64 = u64::MAX;

#[derive(Debug)]
pub struct Shard {
    number: u16,
    leader_epoch: LeaderEpoch,
    mirror: Option<Mirror>,
    takeover: Takeover,
    queues: Queues,
    services: Services,
    lookups: Lookups,
    /// Answers to transfers, each sent once the journal reaches its position.
    receipts: VecDeque<(Position, Forward)>,
    /// Until when queues that spill hold their publishers back.
    rest_until: Millis,
    /// What has been dropped in this turn.
    drops: Option<Box<NodeDrops>>,
}

/// What queues borrow.
#[derive(Debug)]
struct Services {
    limits: Limits,
    phase: Phase,
    is_disk_short: bool,
    sessions: Sessions,
    log: Log,
    forwards: Vec<Forward>,
    copy_budget: Arc<Budget>,
    timekeeping: Timekeeping,
}

/// The world as a turn sees it. The catalog must be at least as new as any that the sender of an
/// event saw, and the time must never go back.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub catalog: &'a Catalog,
    pub now: Millis,
}

#[derive(Debug, Default)]
pub struct Effects {
    /// For the journal, which answers with [`ShardInput::Committed`].
    pub batch: Option<Batch>,
    /// Whether a queue that is not spilling waits for the batch to be synced.
    pub is_batch_urgent: bool,
    /// For the journal, which answers each with [`ShardInput::Loaded`].
    pub reads: Vec<(ReadId, Read)>,
    /// To be deleted from the catalog, which answers with [`ShardInput::QueueRemoved`].
    pub closed_queues: Vec<QueueKey>,
    pub event_batches: Vec<(SessionId, EventBatch)>,
    pub forwards: Vec<Forward>,
    /// To be added to the node's counts.
    pub drops: Option<Box<NodeDrops>>,
}

impl Services {
    fn turn<'a>(&'a mut self, Moment { catalog, now }: Moment<'a>) -> Turn<'a> {
        let position = self.log.open_position();
        let committed = self.log.committed();
        let Self { limits, sessions, forwards, phase, is_disk_short, copy_budget, log, .. } = self;
        Turn {
            phase: *phase,
            is_disk_short: *is_disk_short,
            now,
            timeline: &self.timekeeping.timeline,
            position,
            committed,
            looked_up: 0,
            limits,
            catalog,
            sessions,
            forwards,
            copy_budget,
            batch_shares: &mut log.open_shares,
        }
    }
}

impl Shard {
    /// Opens a shard from its queues' stored states. No message is read. A turn is due at once.
    pub fn open(
        number: u16,
        limits: Limits,
        states: impl IntoIterator<Item = (QueueKey, State)>,
        moment: Moment<'_>,
    ) -> Self {
        // A queue that expires has a timer to start, even if it has never stored anything.
        let expiring = moment.catalog.queues().filter(|it| it.settings.expires.is_some());
        let expiring = expiring.map(|it| it.record.key).filter(|key| key.shard == number);
        let mut stored: BTreeMap<_, _> = expiring.map(|key| (key, Vec::new())).collect();
        for (key, state) in states.into_iter().filter(|(key, _)| key.id != OWN_QUEUE_ID) {
            stored.entry(key).or_default().push(state);
        }
        let mut queues = Queues::new();
        let mut log = Log::default();
        for (key, states) in stored {
            match moment.catalog.queue(key) {
                Some(entry) => queues.restore(entry, states, moment.now),
                None => log.add(key, remains_of_deleted_queue(states), false),
            }
        }
        let services = Services {
            limits,
            phase: Phase::Complete,
            is_disk_short: false,
            sessions: Sessions::new(limits),
            log,
            forwards: Vec::new(),
            copy_budget: Budget::new(usize::MAX),
            timekeeping: Timekeeping::default(),
        };
        Self {
            number,
            leader_epoch: LeaderEpoch::default(),
            mirror: None,
            takeover: Takeover::default(),
            queues,
            services,
            lookups: Lookups::default(),
            receipts: VecDeque::new(),
            rest_until: 0,
            drops: None,
        }
    }

    pub fn handle(&mut self, event: ShardInput, moment: Moment<'_>) {
        assert!(
            moment.catalog.index() >= event.catalog_index(),
            "the driver waits for the catalog"
        );
        let is_current = |session: SessionId, leader_epoch| {
            leader_epoch == self.leader_epoch && moment.catalog.is_live(session.lease_id())
        };
        match event {
            ShardInput::RequestBatch(it) if !is_current(it.session, it.leader_epoch) => {}
            ShardInput::Resumed(it) if !is_current(it.session, it.leader_epoch) => {}
            ShardInput::RequestBatch(_) | ShardInput::Forward(_) | ShardInput::Detached(_)
                if self.services.phase == Phase::Gathering =>
            {
                self.takeover.deferred.push(event);
            }
            ShardInput::RequestBatch(request_batch) => {
                if self.services.sessions.accept(request_batch.session, request_batch.seq) {
                    self.receive_once_read(request_batch, moment);
                }
            }
            ShardInput::Forward(Forward::Transfers(transfers)) => {
                self.receive(Errand::Transfers(transfers), moment);
            }
            ShardInput::Forward(Forward::Receipt { source, target, next, catalog_index }) => {
                if let Some(tenant) = self.queues.touch(source) {
                    tenant.machine.forwarded(target, next, catalog_index);
                }
            }
            ShardInput::Detached(session) => self.detach(session, moment),
            ShardInput::Committed => {
                for key in self.services.log.commit() {
                    self.queues.touch(key);
                }
            }
            ShardInput::Loaded(id, loaded) => self.loaded(id, loaded, moment),
            ShardInput::QueueChanged(key) => self.reconfigure(key, moment),
            ShardInput::QueueRemoved(key) => self.remove(key, moment),
            ShardInput::Resumed(resume) => self.attach(resume, moment),
            ShardInput::AllResumed(lease_id, leader_epoch) if leader_epoch == self.leader_epoch => {
                self.account_for(lease_id);
            }
            ShardInput::AllResumed(..) => {}
            ShardInput::Unreachable(lease_id) => self.stop_awaiting(lease_id),
            ShardInput::LeaseEnded(lease_id) => self.end_lease(lease_id, moment),
        }
    }

    fn detach(&mut self, session: SessionId, moment: Moment<'_>) {
        self.lookups.forget(Sender::Session(session));
        self.takeover.unread.remove(&session);
        if let Some(mirror) = &mut self.mirror {
            mirror.forget(session);
        }
        for (channel, keys) in self.services.sessions.close_channels(session) {
            for key in keys {
                self.release(session, channel, key, moment);
            }
        }
        self.services.sessions.remove(session);
    }

    fn loaded(&mut self, id: ReadId, loaded: Loaded, moment: Moment<'_>) {
        match (self.services.log.finish_read(id), loaded) {
            (Some(Asker::Queue(key, Purpose::Browse { session, start, end })), loaded) => {
                self.finish_browse(key, session, start..end, loaded);
            }
            (Some(Asker::Queue(key, purpose)), loaded) => {
                if let Some(tenant) = self.queues.touch(key) {
                    tenant.machine.loaded(purpose, loaded, &mut self.services.turn(moment));
                }
            }
            (Some(Asker::Lookup(key, ticket @ (sender, _))), Loaded::Ids(ids)) => {
                self.lookups.found(ticket, key, ids);
                while let Some((errand, known)) = self.lookups.take_ready(sender) {
                    self.act(errand, &known, moment);
                }
            }
            _ => {}
        }
    }

    fn reconfigure(&mut self, key: QueueKey, moment: Moment<'_>) {
        let Some(entry) = moment.catalog.queue(key) else { return };
        if (entry.settings.expires.is_some() || self.queues.contains(key))
            && let Some(tenant) = self.queues.open(key, moment.catalog, moment.now)
        {
            tenant.entry = entry.clone();
            tenant.machine.reconfigure(entry.clone(), &self.services.turn(moment));
        }
    }

    fn remove(&mut self, key: QueueKey, moment: Moment<'_>) {
        let Some(mut tenant) = self.queues.remove(key) else { return };
        self.note_deletion(&mut tenant, moment);
        for (purpose, _) in tenant.reads {
            if let Purpose::Browse { session, .. } = purpose {
                self.services.sessions.notify(session, ShardEvent::Answer(Answer::Gone));
            }
        }
        for (session, bytes) in tenant.withheld {
            self.services.sessions.return_credit(session, bytes);
        }
        tenant.sources.remove(|_| true);
        let mut writes = tenant.sources.writes;
        writes.extend(tenant.is_closure_stored.then_some(Write::DeleteState(State::Closed)));
        tenant.dropped.discard(&tenant.entry, &mut writes);
        tenant.machine.remove(&mut self.services.sessions, &mut writes);
        self.services.log.add(key, writes, false);
    }

    /// Makes queues that spill leave the disk to others for a while.
    pub fn throttle_spills_until(&mut self, time: Millis) {
        self.rest_until = time;
    }

    pub fn set_disk_alarm(&mut self, is_on: bool) {
        self.services.is_disk_short = is_on;
    }

    /// Makes its queues' copies take from the node's budget. To be called before its first turn.
    pub fn set_copy_budget(&mut self, budget: Arc<Budget>) {
        self.services.copy_budget = budget;
    }

    /// To be called before its first turn.
    pub fn set_timekeeping(&mut self, timekeeping: Timekeeping) {
        self.services.timekeeping = timekeeping;
    }

    /// Tells it what the wall clock shows at its own time `now`.
    pub fn observe_wall_time(&mut self, now: Millis, wall: Millis) {
        self.services.timekeeping.observe(now, wall);
    }

    pub fn observe_clocks(&mut self, now: Millis, reading: ClockReading) {
        self.services.timekeeping.learn(now, reading);
    }

    /// When the next turn is due if no event comes first.
    pub fn deadline(&self) -> Option<Millis> {
        [self.queues.deadline(), self.takeover.deadline, self.services.sessions.deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// The bytes that bodies take in memory.
    pub fn memory(&self) -> usize {
        self.queues.memory()
    }
}

/// The writes that finish a deletion which a crash interrupted.
fn remains_of_deleted_queue(states: Vec<State>) -> Vec<Write> {
    let mut writes = vec![Write::Clear(Index::Delayed), Write::Clear(Index::Ids)];
    for state in states {
        match state {
            State::Lane(lane) => Backlog::restored(lane).discard(&mut writes),
            other => writes.push(Write::DeleteState(other)),
        }
    }
    writes
}

pub use self::admission::Admission;
