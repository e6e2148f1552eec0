//! A shard owns many queues and one journal. It is a state machine: inputs and the time go in
//! through [`Shard::handle`], and [`Shard::finish_turn`] returns the effects.
//!
//! A publish arrives in a request batch. `requests` appends it to its queue, and notes which
//! journal batch the request batch must wait for. At the end of the turn each touched queue
//! delivers what it can and hands its writes to the `journal`, which submits them as one batch. When
//! the journal has completed that batch, the connection is told that its request batch is done, and
//! confirms the publish.
//!
//! - `queues` has the shard's queues. Each is a `hosted` queue around a `machine`, which is a queue
//!   or a stream.
//! - `services` has what the queues borrow during a turn.
//! - `admission` and `lookups` make inputs wait, for the disk and for deduplication ids.
//! - `sources` keeps a queue from taking a forwarded message twice.
//! - `takeover` and `idempotence` let a new leader carry on after a failover.
//! - `timekeeping` and `outage` keep the shard's time across restarts.

mod admission;
mod hosted;
mod idempotence;
mod journal;
mod lookups;
mod machine;
pub mod outage;
mod queues;
mod requests;
mod services;
mod sources;
mod takeover;
mod timekeeping;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub use self::admission::Admission;
pub use self::idempotence::EpochFloor;
use self::idempotence::IdempotenceState;
use self::journal::{JournalBuffer, Requester};
use self::lookups::{Lookups, PendingInput, Sender};
use self::outage::ClockReading;
use self::queues::Queues;
pub use self::services::Moment;
use self::services::Services;
use self::takeover::Takeover;
pub use self::timekeeping::{ClockStart, Timekeeping};
use crate::backlog::Backlog;
use crate::budget::Budget;
use crate::data::{Batch, Index, Loaded, Millis, QueueKey, Read, State, Write};
use crate::ids::{LeaderEpoch, LeaseId, SessionId};
use crate::limits::Limits;
use crate::rpc::{Answer, EventBatch, Forward, ShardEvent};
use crate::seams::{ReadId, ShardInput};
use crate::status::NodeDrops;
use crate::turn::{Phase, Position, Purpose, ReadAhead, Turn};

/// A shard stores its own states under this id, which no queue can have.
const OWN_QUEUE_ID: u64 = u64::MAX;

#[derive(Debug)]
pub struct Shard {
    number: u16,
    leader_epoch: LeaderEpoch,
    /// `None` unless the shard is mirrored.
    idempotence: Option<IdempotenceState>,
    takeover: Takeover,
    queues: Queues,
    services: Services,
    lookups: Lookups,
    /// The receipts for transfers, each sent once the journal reaches its position.
    receipts: VecDeque<(Position, Forward)>,
    /// Until this time, queues that page hold their publishers back.
    throttled_until: Millis,
}

/// What the driver must do after a turn.
#[derive(Debug, Default)]
pub struct Effects {
    /// For the journal, which answers with [`ShardInput::Committed`].
    pub batch: Option<Batch>,
    /// Whether a queue that is not paging waits for the batch to be synced.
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

impl Shard {
    /// Opens a shard from its queues' stored states. No message is read. A turn is due at once.
    pub fn open(
        number: u16,
        limits: Limits,
        states: impl IntoIterator<Item = (QueueKey, State)>,
        moment: Moment<'_>,
    ) -> Self {
        // A queue with `x-expires` has a timer to start, even if it has never stored anything.
        let expiring = moment.catalog.queues().filter(|queue| queue.settings.expires.is_some());
        let expiring = expiring.map(|queue| queue.record.key).filter(|key| key.shard == number);
        let mut stored: BTreeMap<_, _> = expiring.map(|key| (key, Vec::new())).collect();
        for (key, state) in states.into_iter().filter(|(key, _)| key.id != OWN_QUEUE_ID) {
            stored.entry(key).or_default().push(state);
        }
        let mut queues = Queues::new();
        let mut journal = JournalBuffer::default();
        for (key, states) in stored {
            match moment.catalog.queue(key) {
                Some(entry) => queues.restore(entry, states, moment.now),
                None => journal.add(key, remains_of_deleted_queue(states), false),
            }
        }
        Self {
            number,
            leader_epoch: LeaderEpoch::default(),
            idempotence: None,
            takeover: Takeover::default(),
            queues,
            services: Services::new(limits, journal),
            lookups: Lookups::default(),
            receipts: VecDeque::new(),
            throttled_until: 0,
        }
    }

    /// Opens a mirrored shard as its new leader. `moment` must have reached the shard's
    /// [`EpochFloor`].
    pub fn lead(
        number: u16,
        leader_epoch: LeaderEpoch,
        limits: Limits,
        states: Vec<(QueueKey, State)>,
        moment: Moment<'_>,
    ) -> Self {
        let idempotence = IdempotenceState::restored(number, &states);
        let mut shard = Self::open(number, limits, states, moment);
        shard.takeover = Takeover::begin(moment);
        shard.leader_epoch = leader_epoch;
        shard.idempotence = Some(idempotence);
        shard.services.phase = Phase::Gathering;
        shard.forget_progress(|lease_id| !moment.catalog.is_live(lease_id));
        shard
    }

    /// Takes one input. Its effects come out of `finish_turn`.
    pub fn handle(&mut self, input: ShardInput, moment: Moment<'_>) {
        assert!(
            moment.catalog.index() >= input.catalog_index(),
            "the driver waits for the catalog"
        );
        let is_current = |session: SessionId, leader_epoch| {
            leader_epoch == self.leader_epoch && moment.catalog.is_live(session.lease_id())
        };
        match input {
            ShardInput::RequestBatch(batch) if !is_current(batch.session, batch.leader_epoch) => {}
            ShardInput::Resumed(resume) if !is_current(resume.session, resume.leader_epoch) => {}
            ShardInput::RequestBatch(_) | ShardInput::Forward(_) | ShardInput::Detached(_)
                if self.services.phase == Phase::Gathering =>
            {
                self.takeover.defer(input);
            }
            ShardInput::RequestBatch(request_batch) => {
                let Self { takeover, queues, services, .. } = self;
                if services.sessions.accept(request_batch.session, request_batch.seq)
                    && let Some(request_batch) =
                        takeover.pass_or_park(request_batch, queues, &services.sessions)
                {
                    self.receive(PendingInput::RequestBatch(request_batch), moment);
                }
            }
            ShardInput::Forward(Forward::Transfers(transfers)) => {
                self.receive(PendingInput::Transfers(transfers), moment);
            }
            ShardInput::Forward(Forward::Receipt { source, target, next, catalog_index }) => {
                if let Some(hosted) = self.queues.touch(source) {
                    hosted.machine.forwarded(target, next, catalog_index);
                }
            }
            ShardInput::Detached(session) => self.detach(session, moment),
            ShardInput::Committed => {
                for key in self.services.journal.commit() {
                    self.queues.touch(key);
                }
            }
            ShardInput::Loaded(id, loaded) => self.loaded(id, loaded, moment),
            ShardInput::QueueChanged(key) => self.reconfigure(key, moment),
            ShardInput::QueueRemoved(key) => {
                if let Some(hosted) = self.queues.remove(key) {
                    hosted.remove(moment, &mut self.services);
                }
            }
            ShardInput::Resumed(resume) => {
                let Self { takeover, idempotence, queues, services, .. } = self;
                takeover.resume(resume, idempotence.as_ref(), queues, services, moment);
            }
            ShardInput::AllResumed(lease_id, leader_epoch) if leader_epoch == self.leader_epoch => {
                self.mark_resumed(lease_id);
            }
            ShardInput::AllResumed(..) => {}
            ShardInput::Unreachable(lease_id) => self.takeover.stop_awaiting(lease_id),
            ShardInput::LeaseEnded(lease_id) => self.end_lease(lease_id, moment),
        }
    }

    fn detach(&mut self, session: SessionId, moment: Moment<'_>) {
        self.lookups.forget(Sender::Session(session));
        self.takeover.forget_parked(session);
        if let Some(idempotence) = &mut self.idempotence {
            idempotence.forget(session);
        }
        for (channel, keys) in self.services.sessions.close_channels(session) {
            for key in keys {
                self.release(session, channel, key, moment);
            }
        }
        self.services.sessions.remove(session);
    }

    fn loaded(&mut self, id: ReadId, loaded: Loaded, moment: Moment<'_>) {
        match (self.services.journal.finish_read(id), loaded) {
            (Some(Requester::Queue(key, Purpose::Browse { session, start, end })), loaded) => {
                let hosted = self.queues.touch(key);
                let answer =
                    hosted.map_or(Answer::Gone, |hosted| hosted.finish_browse(start..end, loaded));
                self.services.sessions.notify(session, ShardEvent::Answer(answer));
            }
            (Some(Requester::Queue(key, purpose)), loaded) => {
                if let Some(hosted) = self.queues.touch(key) {
                    hosted.machine.loaded(purpose, loaded, &mut self.services.turn(moment));
                }
            }
            (Some(Requester::Lookup(key, ticket @ (sender, _))), Loaded::Ids(ids)) => {
                self.lookups.found(ticket, key, ids);
                while let Some((input, known)) = self.lookups.take_ready(sender) {
                    self.act(input, &known, moment);
                }
            }
            _ => {}
        }
    }

    fn reconfigure(&mut self, key: QueueKey, moment: Moment<'_>) {
        let Some(entry) = moment.catalog.queue(key) else { return };
        if (entry.settings.expires.is_some() || self.queues.contains(key))
            && let Some(hosted) = self.queues.open(key, moment.catalog, moment.now)
        {
            hosted.entry = entry.clone();
            hosted.machine.reconfigure(entry.clone(), &self.services.turn(moment));
        }
    }

    fn end_lease(&mut self, lease_id: LeaseId, moment: Moment<'_>) {
        for session in self.services.sessions.of(lease_id) {
            self.services.sessions.note_shutdown(session);
            self.detach(session, moment);
        }
        self.mark_resumed(lease_id);
    }

    /// Records that all of the lease's open sessions have resumed.
    fn mark_resumed(&mut self, lease_id: LeaseId) {
        self.takeover.mark_resumed(lease_id);
        self.forget_progress(|own| own == lease_id);
    }

    /// Forgets what was journalled of those sessions of the selected leases that have not resumed.
    fn forget_progress(&mut self, is_over: impl Fn(LeaseId) -> bool) {
        if let Some(idempotence) = &mut self.idempotence {
            let sessions = &self.services.sessions;
            idempotence.forget_sessions(|id| is_over(id.lease_id()) && !sessions.contains(id));
        }
    }

    /// Moves a new leader on to the phase that is due, and catches up with what waited for that.
    fn take_over(&mut self, moment: Moment<'_>) {
        self.takeover.advance(&mut self.queues, &mut self.services, moment);
        if self.services.phase == Phase::Gathering {
            return;
        }
        for (session, key, question) in self.takeover.take_questions() {
            self.ask_again(session, key, question, moment);
        }
        for session in self.takeover.parked_sessions() {
            while let Some(request_batch) =
                self.takeover.unpark(session, &mut self.queues, &self.services.sessions)
            {
                self.receive(PendingInput::RequestBatch(request_batch), moment);
            }
        }
        for input in self.takeover.take_deferred() {
            self.handle(input, moment);
        }
        self.takeover.forget_read_queues(&mut self.queues);
    }

    /// Ends a turn: the touched queues do what they can, and all that follows from the turn's
    /// inputs goes into `effects`.
    pub fn finish_turn(&mut self, memory_budget: usize, moment: Moment<'_>, effects: &mut Effects) {
        if self.idempotence.is_some() {
            self.take_over(moment);
        }
        self.queues.touch_due(moment.now);
        for key in self.services.sessions.take_answered(moment.now) {
            self.queues.touch(key);
        }
        self.unstall_consumers(moment);
        let turn = &mut self.services.turn(moment);
        self.queues.for_each_touched(|_, hosted| hosted.machine.dispatch(turn));
        self.queues.evict_to_fit(memory_budget);
        self.collect_work(memory_budget, moment, effects);
        self.queues.end_turn();

        let Services { journal, forwards, timekeeping, .. } = &mut self.services;
        timekeeping.collect(self.number, moment.now, journal);
        if let Some(idempotence) = &mut self.idempotence {
            let floor = EpochFloor { catalog_index: moment.catalog.index(), time: moment.now };
            idempotence.collect(floor, &mut effects.closed_queues, journal);
        }
        effects.batch = journal.submit();
        effects.closed_queues.extend(
            self.idempotence.iter_mut().flat_map(|state| state.take_closed(journal.committed())),
        );
        effects.reads.extend(std::iter::from_fn(|| journal.next_read()));
        let due = self.receipts.partition_point(|(position, _)| *position <= journal.committed());
        effects.forwards.extend(self.receipts.drain(..due).map(|(_, receipt)| receipt));
        effects.forwards.append(forwards);
        effects.drops = self.services.drops.take();
        self.collect_event_batches(moment, effects);
    }

    /// Serves the consumers whose connections have room again.
    fn unstall_consumers(&mut self, moment: Moment<'_>) {
        for (session, stalled) in self.services.sessions.take_resumable() {
            for &(key, consumer) in &stalled {
                if let Some(hosted) = self.queues.touch(key) {
                    hosted.machine.unstall((session, consumer));
                }
            }
            // The queue that filled the window stalled first. It is served after the others, so
            // that it cannot keep the window to itself.
            for &(key, _) in stalled.iter().filter(|(key, _)| *key != stalled[0].0) {
                if let Some(hosted) = self.queues.get(key) {
                    hosted.machine.dispatch(&mut self.services.turn(moment));
                }
            }
        }
    }

    fn collect_work(&mut self, memory_budget: usize, moment: Moment<'_>, effects: &mut Effects) {
        let services = &mut self.services;
        // When memory is short, chunks that are read ahead would only be evicted again.
        let bytes = services.limits.queue_memory_bytes / 2;
        let read_ahead = if self.queues.memory() < memory_budget / 2 {
            ReadAhead { max_bytes: bytes.max(1), ahead_bytes: bytes }
        } else {
            ReadAhead { max_bytes: 1, ahead_bytes: 0 }
        };
        let mut idle = Vec::new();
        let looked_up = self.lookups.oldest().unwrap_or(services.journal.committed());
        self.queues.for_each_touched(|key, hosted| {
            let work = hosted.collect(read_ahead, &Turn { looked_up, ..services.turn(moment) });
            effects.is_batch_urgent |= work.sync && !hosted.machine.is_paging(&services.limits);
            hosted.submit(work, self.idempotence.is_some(), moment.now, services);
            if hosted.request_removal() {
                effects.closed_queues.push(key);
            }
            if services.phase == Phase::Complete {
                idle.extend(hosted.idle_state().map(|state| (key, state)));
            }
        });
        for (key, state) in idle {
            self.queues.make_idle(key, state);
        }
    }

    /// Completes the request batches whose writes are done, and collects what each session is told.
    fn collect_event_batches(&mut self, moment: Moment<'_>, effects: &mut Effects) {
        let Services { sessions, journal, limits, .. } = &mut self.services;
        let finished = sessions.finish_request_batches(|pending| {
            pending.position <= journal.committed()
                && !pending.removals.iter().any(|&key| self.queues.contains(key))
        });
        for (session, key, bytes) in finished {
            let is_throttling = moment.now < self.throttled_until;
            if is_throttling
                && self.queues.get(key).is_some_and(|hosted| hosted.machine.is_paging(limits))
            {
                self.queues.throttle_until(key, self.throttled_until);
            }
            match self.queues.get(key).filter(|hosted| hosted.holds_back_publishers()) {
                Some(hosted) => hosted.withhold_credit(session, bytes),
                None => sessions.return_credit(session, bytes),
            }
        }
        sessions.collect_event_batches(self.number, self.leader_epoch, &mut effects.event_batches);
    }

    /// Makes queues that page hold their publishers back until `time`, which leaves the
    /// disk to other queues' syncs.
    pub fn throttle_paging_until(&mut self, time: Millis) {
        self.throttled_until = time;
    }

    pub fn set_disk_alarm(&mut self, is_on: bool) {
        self.services.is_disk_short = is_on;
    }

    /// Sets the node's budget for the copies that queues make. To be called before the first turn.
    pub fn set_copy_budget(&mut self, budget: Arc<Budget>) {
        self.services.copy_budget = budget;
    }

    /// To be called before the first turn.
    pub fn set_timekeeping(&mut self, timekeeping: Timekeeping) {
        self.services.timekeeping = timekeeping;
    }

    /// Tells the shard what the wall clock shows at its own time `now`.
    pub fn observe_wall_time(&mut self, now: Millis, wall: Millis) {
        self.services.timekeeping.observe(now, wall);
    }

    /// Tells the shard what its node knows of the clocks, for the next record of its time.
    pub fn observe_clocks(&mut self, now: Millis, reading: ClockReading) {
        self.services.timekeeping.learn(now, reading);
    }

    /// When the next turn is due if no input comes first.
    pub fn deadline(&self) -> Option<Millis> {
        [self.queues.deadline(), self.takeover.deadline(), self.services.sessions.deadline()]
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
