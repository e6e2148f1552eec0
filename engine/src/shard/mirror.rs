//! What a mirrored shard journals beside its queues, so that its next leader can take over.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use super::OWN_QUEUE_ID;
use super::log::Log;
use crate::data::{Millis, Progress, QueueKey, Refusal, State, Write};
use crate::ids::{ChannelId, LeaseId, SessionId};
use crate::turn::Position;

/// How far a shard's earlier leaders had got. A new one must not start behind that: it would take
/// a new queue for a deleted one, or give new messages older times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Watermark {
    pub catalog_index: u64,
    pub time: Millis,
}

impl Watermark {
    pub fn of(states: &[(QueueKey, State)]) -> Self {
        let watermark = |(_, state): &(QueueKey, State)| match *state {
            State::Watermark { catalog_index, time } => Some(Self { catalog_index, time }),
            _ => None,
        };
        states.iter().find_map(watermark).unwrap_or_default()
    }
}

#[derive(Debug)]
pub struct Mirror {
    key: QueueKey,
    watermark: Watermark,
    sessions: BTreeMap<SessionId, Progress>,
    changed: BTreeSet<SessionId>,
    /// A queue leaves the catalog only once the next leader would know that it is closed. That
    /// leader would otherwise confirm messages which the deletion then takes.
    closing: VecDeque<(Position, QueueKey)>,
}

impl Mirror {
    pub fn restored(shard: u16, states: &[(QueueKey, State)]) -> Self {
        let session = |(_, state): &(QueueKey, State)| match state {
            State::Session(id, progress) => Some((SessionId(*id), progress.clone())),
            _ => None,
        };
        Self {
            key: QueueKey { shard, id: OWN_QUEUE_ID },
            watermark: Watermark::of(states),
            sessions: states.iter().filter_map(session).collect(),
            changed: BTreeSet::new(),
            closing: VecDeque::new(),
        }
    }

    /// Whether an earlier leader journalled what this request batch does to messages.
    pub fn has_acted(&self, session: SessionId, seq: u64) -> bool {
        self.sessions.get(&session).is_some_and(|progress| seq <= progress.acted)
    }

    pub fn refusals(
        &self,
        session: SessionId,
        seq: u64,
    ) -> impl Iterator<Item = (ChannelId, Range<u64>)> {
        let all = self.sessions.get(&session).into_iter().flat_map(|it| &it.refusals);
        all.filter(move |it| it.request_batch == seq).map(|it| {
            let channel = ChannelId { number: it.channel, generation: it.generation };
            (channel, it.publishes.clone())
        })
    }

    /// How many messages the request batch's purge or delete took, if it took effect.
    pub fn removed_by(&self, session: SessionId, seq: u64) -> Option<u64> {
        let (request_batch, count) = self.sessions.get(&session)?.removed?;
        (request_batch == seq).then_some(count)
    }

    /// Notes a request batch that must not take effect twice. The session has heard of all up to
    /// `known_done`.
    pub fn acted(
        &mut self,
        (session, seq, known_done): (SessionId, u64, u64),
        refusals: &[(ChannelId, Range<u64>)],
        removed: Option<u64>,
    ) {
        let progress = self.sessions.entry(session).or_default();
        progress.removed = removed.map(|count| (seq, count)).or(progress.removed);
        self.changed.insert(session);
        // A delete that was refused may succeed when it is resent. The rest is known.
        if seq <= progress.acted {
            return;
        }
        progress.acted = seq;
        progress.refusals.retain(|it| it.request_batch > known_done);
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

    /// The leases of the sessions that it knows, and those sessions.
    pub fn sessions(&self) -> impl Iterator<Item = (LeaseId, SessionId)> {
        self.sessions.keys().map(|session| (session.lease_id(), *session))
    }

    /// Adds its own writes to the open batch, and holds `closed` back until that is committed.
    pub fn collect(&mut self, watermark: Watermark, closed: &mut Vec<QueueKey>, log: &mut Log) {
        let write = |session: SessionId| match self.sessions.get(&session) {
            Some(progress) => Write::PutState(State::Session(session.0, progress.clone())),
            None => Write::DeleteState(State::Session(session.0, Progress::default())),
        };
        let mut writes: Vec<_> = std::mem::take(&mut self.changed).into_iter().map(write).collect();
        if log.has_writes() && std::mem::replace(&mut self.watermark, watermark) != watermark {
            let Watermark { catalog_index, time } = watermark;
            writes.push(Write::PutState(State::Watermark { catalog_index, time }));
        }
        log.add(self.key, writes, false);
        self.closing.extend(closed.drain(..).map(|key| (log.require(false), key)));
    }

    /// The closed queues that may now leave the catalog.
    pub fn take_closed(&mut self, committed: Position) -> impl Iterator<Item = QueueKey> {
        let due = self.closing.partition_point(|(position, _)| *position <= committed);
        self.closing.drain(..due).map(|(_, key)| key)
    }
}
