//! What a mirrored shard journals beside its queues, so that a request batch takes effect once
//! however many of the shard's leaders get it.
//!
//! After a failover a connection resends every request batch that it has not seen done. So the
//! shard stores each session's last request batch and its refusals in the same journal batch as
//! their effects. The next leader skips what is stored, and gives the same answers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use super::OWN_QUEUE_ID;
use super::journal::JournalBuffer;
use super::queues::Queues;
use crate::data::{Millis, Progress, QueueKey, Refusal, State, Write};
use crate::ids::{ChannelId, SessionId};
use crate::rpc::{Answer, Outcome, QueueRequest, Request};
use crate::turn::{Pending, Position};

/// How far a shard's earlier leaders had got. A new leader must not start behind that, or it would
/// mistake a new queue for a deleted one, or give new messages older times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EpochFloor {
    pub catalog_index: u64,
    pub time: Millis,
}

impl EpochFloor {
    pub fn of(states: &[(QueueKey, State)]) -> Self {
        let floor = |(_, state): &(QueueKey, State)| match *state {
            State::EpochFloor { catalog_index, time } => Some(Self { catalog_index, time }),
            _ => None,
        };
        states.iter().find_map(floor).unwrap_or_default()
    }
}

/// What a request does to stored messages, and so what a repeat of it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RequestEffect {
    None,
    /// The request is resent until it is committed, and a repeat finds nothing to do.
    Repeatable,
    /// A repeat must be recognised.
    Once,
    /// A repeat must also get the same count.
    Removal,
}

impl RequestEffect {
    pub fn of(request: &Request) -> Self {
        match request {
            Request::Queue(
                _,
                QueueRequest::Purge | QueueRequest::PurgeDeadLetters | QueueRequest::Delete { .. },
            ) => Self::Removal,
            Request::Queue(_, QueueRequest::Settle(settlement))
                if settlement.outcome == Outcome::Ack =>
            {
                Self::Repeatable
            }
            Request::Queue(_, QueueRequest::Append(_) | QueueRequest::Settle(_))
            | Request::Release(_) => Self::Once,
            _ => Self::None,
        }
    }
}

/// Which request batch is being acted on, and how far its session has heard.
#[derive(Clone, Copy, Debug)]
pub struct BatchHeader {
    pub session: SessionId,
    pub seq: u64,
    /// The session knows that all batches up to this are done, so their refusals can be forgotten.
    pub known_done: u64,
}

#[derive(Debug)]
pub struct IdempotenceState {
    key: QueueKey,
    floor: EpochFloor,
    sessions: BTreeMap<SessionId, Progress>,
    changed: BTreeSet<SessionId>,
    /// Closed queues, each with the batch that stores its closure. A queue leaves the catalog only
    /// once the next leader would know that it is closed. That leader would otherwise confirm
    /// messages which the deletion then drops.
    closing: VecDeque<(Position, QueueKey)>,
}

impl IdempotenceState {
    pub fn restored(shard: u16, states: &[(QueueKey, State)]) -> Self {
        let session = |(_, state): &(QueueKey, State)| match state {
            State::Session(id, progress) => Some((SessionId(*id), progress.clone())),
            _ => None,
        };
        Self {
            key: QueueKey { shard, id: OWN_QUEUE_ID },
            floor: EpochFloor::of(states),
            sessions: states.iter().filter_map(session).collect(),
            changed: BTreeSet::new(),
            closing: VecDeque::new(),
        }
    }

    /// Whether an earlier leader journalled what this request batch does to messages.
    pub fn has_acted(&self, session: SessionId, seq: u64) -> bool {
        self.sessions.get(&session).is_some_and(|progress| seq <= progress.acted)
    }

    /// Removes from a resent request batch what an earlier leader journalled, and gives the same
    /// answers.
    pub fn skip_journalled(
        &self,
        session: SessionId,
        seq: u64,
        requests: &mut Vec<Request>,
        pending: &mut Pending,
        queues: &Queues,
    ) {
        if !self.has_acted(session, seq) {
            return;
        }
        pending.refusals.extend(self.refusals(session, seq));
        let removed = self.removed_by(session, seq);
        requests.retain(|request| {
            let Request::Queue(key, request) = request else { return true };
            match (request, removed) {
                (QueueRequest::Append(append), _) => {
                    pending.credit.push((*key, append.chunk.cost()));
                }
                (QueueRequest::Settle(_), _) => return false,
                (
                    QueueRequest::Purge
                    | QueueRequest::PurgeDeadLetters
                    | QueueRequest::Delete { .. },
                    Some(messages),
                ) => {
                    pending.answer = Some(Answer::Counts { messages, consumers: 0 });
                }
                _ => return true,
            }
            if queues.is_closed(*key) {
                pending.removals.push(*key);
            }
            false
        });
    }

    /// Makes a request batch that changes stored messages wait for the open journal batch, and
    /// records there what a repeat must know.
    pub fn record(
        &mut self,
        header: BatchHeader,
        effect: RequestEffect,
        pending: &mut Pending,
        journal: &mut JournalBuffer,
    ) {
        match effect {
            RequestEffect::None => {}
            RequestEffect::Repeatable => pending.position = journal.require_lazily(),
            RequestEffect::Once | RequestEffect::Removal => {
                pending.position = journal.require(false);
            }
        }
        if effect >= RequestEffect::Once {
            let removed = match pending.answer {
                Some(Answer::Counts { messages, .. }) if effect == RequestEffect::Removal => {
                    Some(messages)
                }
                _ => None,
            };
            self.acted(header, &pending.refusals, removed);
        }
    }

    fn refusals(
        &self,
        session: SessionId,
        seq: u64,
    ) -> impl Iterator<Item = (ChannelId, Range<u64>)> {
        let all = self.sessions.get(&session).into_iter().flat_map(|progress| &progress.refusals);
        all.filter(move |refusal| refusal.request_batch == seq).map(|refusal| {
            let channel = ChannelId { number: refusal.channel, generation: refusal.generation };
            (channel, refusal.publishes.clone())
        })
    }

    /// How many messages the request batch's purge or delete removed, if it took effect.
    fn removed_by(&self, session: SessionId, seq: u64) -> Option<u64> {
        let (request_batch, count) = self.sessions.get(&session)?.removed?;
        (request_batch == seq).then_some(count)
    }

    /// Records a request batch that must not take effect twice.
    fn acted(
        &mut self,
        BatchHeader { session, seq, known_done }: BatchHeader,
        refusals: &[(ChannelId, Range<u64>)],
        removed: Option<u64>,
    ) {
        let progress = self.sessions.entry(session).or_default();
        progress.removed = removed.map(|count| (seq, count)).or(progress.removed);
        self.changed.insert(session);
        // A delete that was refused may succeed when it is resent. The rest of a repeat is already
        // recorded.
        if seq <= progress.acted {
            return;
        }
        progress.acted = seq;
        progress.refusals.retain(|refusal| refusal.request_batch > known_done);
        progress.refusals.extend(refusals.iter().map(|(channel, publishes)| Refusal {
            request_batch: seq,
            channel: channel.number,
            generation: channel.generation,
            publishes: publishes.clone(),
        }));
    }

    pub fn forget(&mut self, session: SessionId) {
        self.changed.extend(self.sessions.remove(&session).map(|_| session));
    }

    /// Forgets the sessions that `is_gone` selects.
    pub fn forget_sessions(&mut self, is_gone: impl Fn(SessionId) -> bool) {
        let gone = self.sessions.extract_if(.., |session, _| is_gone(*session));
        self.changed.extend(gone.map(|(session, _)| session));
    }

    /// Adds the changed state to the open batch, and holds the `closed` queues back until that
    /// batch is committed.
    pub fn collect(
        &mut self,
        floor: EpochFloor,
        closed: &mut Vec<QueueKey>,
        journal: &mut JournalBuffer,
    ) {
        let write = |session: SessionId| match self.sessions.get(&session) {
            Some(progress) => Write::PutState(State::Session(session.0, progress.clone())),
            None => Write::DeleteState(State::Session(session.0, Progress::default())),
        };
        let mut writes: Vec<_> = std::mem::take(&mut self.changed).into_iter().map(write).collect();
        if journal.has_writes() && std::mem::replace(&mut self.floor, floor) != floor {
            let EpochFloor { catalog_index, time } = floor;
            writes.push(Write::PutState(State::EpochFloor { catalog_index, time }));
        }
        journal.add(self.key, writes, false);
        self.closing.extend(closed.drain(..).map(|key| (journal.require(false), key)));
    }

    /// The closed queues that may now leave the catalog.
    pub fn take_closed(&mut self, committed: Position) -> impl Iterator<Item = QueueKey> {
        let due = self.closing.partition_point(|(position, _)| *position <= committed);
        self.closing.drain(..due).map(|(_, key)| key)
    }
}
