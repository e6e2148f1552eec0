//! Taking messages in: duplicates, length limits, priorities and delays.

use lebre_codec::Properties;

use super::contents::Contents;
use super::{Queue, lanes};
use crate::backlog::Entry;
use crate::catalog::settings::{Discipline, Overflow, QueueSettings};
use crate::data::records::QueueKind;
use crate::data::{Chunk, ChunkBuilder, Delayed, Lane, Message, Tally, Tier};
use crate::dedup;
use crate::message::death::{self, Reason};
use crate::message::{self};
use crate::status::DropReason;
use crate::turn::{Arrival, Intake, Origin, Phase, Turn};

/// The lane that a message goes to, and whether it is durable there.
type Placement = (Lane, bool);

/// How full the queue would be if its consumers had taken all that they have room for.
struct Occupancy {
    waiting: Tally,
    /// How many more messages the consumers have room for.
    spare: u64,
}

impl Occupancy {
    /// Counts the message in if there is room for it, and returns whether there was.
    fn admit(&mut self, settings: &QueueSettings, message: &Message<'_>) -> bool {
        let after = self.waiting + Tally { count: 1, body_bytes: message.body.len() as u64 };
        if settings.is_over_limit(if settings.overshoots { self.waiting } else { after }) {
            return false;
        }
        match self.spare.checked_sub(1) {
            Some(spare) => self.spare = spare,
            None => self.waiting = after,
        }
        true
    }
}

impl Queue {
    pub fn accept(&mut self, arrival: Arrival<'_>, turn: &mut Turn<'_>) -> Intake {
        let settings = &self.contents.entry.settings;
        if settings.holds_delayed {
            self.delay(&arrival, turn);
            return Intake { needs_batch: true, ..Intake::default() };
        }
        match arrival.flags {
            Some(flags)
                if !settings.looks_at_each_message() && !self.may_refuse(arrival.origin) =>
            {
                let placement = (
                    lanes::for_priority(0),
                    self.contents.entry.keeps(flags.persistent, turn.catalog),
                );
                let needs_batch =
                    self.append(placement, arrival.chunk, arrival.origin, flags.has_expiring, turn);
                Intake { needs_batch, ..Intake::default() }
            }
            _ => self.accept_each(&arrival, turn),
        }
    }

    /// Takes in delayed messages that have fallen due.
    pub(super) fn accept_due(&mut self, delayed: Delayed, turn: &Turn<'_>) {
        let Delayed { tier, enqueued_at, returns, chunk, .. } = delayed;
        let durable = tier == Tier::Durable;
        if self.contents.entry.settings.holds_delayed {
            let outbox = Contents::open_outbox(&mut self.contents.outbox);
            return chunk.messages().for_each(|message| outbox.push(&message, durable, turn));
        }
        let all: Vec<_> = chunk.messages().map(|message| message::properties(&message)).collect();
        let has_expiring = all.iter().any(|properties| properties.expiration.is_some());
        // The messages left one lane together, so the first one's priority holds for all.
        let lane = lanes::for_retry(self.lane_for(&all.first().copied().unwrap_or_default()));
        let entry = Entry { chunk, durable, enqueued_at, returns, has_expiring, is_early: false };
        self.enqueue(lane, entry, turn);
        self.contents.lanes.get(lane).mark_offered();
    }

    fn append(
        &mut self,
        (lane, durable): Placement,
        chunk: Chunk,
        origin: Origin,
        has_expiring: bool,
        turn: &Turn<'_>,
    ) -> bool {
        let enqueued_at = self.contents.ttls.arrival(turn.now);
        let is_early = self.delivers_early(origin, turn);
        let entry = Entry { chunk, durable, enqueued_at, returns: 0, has_expiring, is_early };
        self.enqueue(lane, entry, turn)
    }

    /// Whether messages may be delivered before their sync, as RabbitMQ's classic queues do. A crash
    /// can then lose a message that a consumer has had. That must not happen where lebre itself
    /// would bring the message again, or has promised to drop a repeat of it.
    fn delivers_early(&self, origin: Origin, turn: &Turn<'_>) -> bool {
        let entry = &self.contents.entry;
        origin == Origin::Publisher
            && entry.record.kind == QueueKind::Classic
            && entry.settings.dedup.is_none()
            && !self.contents.is_mirrored(turn)
    }

    /// Appends messages to a lane, in memory or on disk. Returns whether that takes a write.
    fn enqueue(&mut self, lane: Lane, entry: Entry, turn: &Turn<'_>) -> bool {
        self.update_pacing(turn);
        let limit = turn.limits.queue_memory_bytes;
        let may_keep_more = self.pacing.is_on();
        let lane = self.contents.lanes.get(lane);
        let is_full =
            lane.is_paged_beyond(limit) || (lane.fresh_memory() > limit && !may_keep_more);
        // A stack needs its newest messages first, so the older ones go to disk instead.
        let is_stack = self.contents.entry.settings.discipline == Discipline::Lifo;
        let evicts = is_stack && lane.fresh_memory() > limit && !may_keep_more;
        if evicts {
            lane.evict();
        }
        lane.append(entry, is_full && !is_stack, turn.position) || evicts
    }

    fn may_refuse(&self, origin: Origin) -> bool {
        let settings = &self.contents.entry.settings;
        match origin {
            Origin::Move => settings.has_length_limit(),
            // As in RabbitMQ, a full quorum queue takes a dead letter that would otherwise be lost.
            Origin::Outbox if settings.overshoots => false,
            _ => settings.refuses_when_full(),
        }
    }

    /// The slow path, which decides for each message whether it is accepted and where it goes.
    fn accept_each(&mut self, arrival: &Arrival<'_>, turn: &mut Turn<'_>) -> Intake {
        let entry = self.contents.entry.clone();
        let settings = &entry.settings;
        let mut occupancy = self.may_refuse(arrival.origin).then(|| self.occupancy(arrival, turn));
        let mut intake = Intake { needs_batch: settings.dedup.is_some(), ..Intake::default() };
        let mut placements: Vec<Option<Placement>> = vec![None; arrival.chunk.count() as usize];
        let mut has_expiring = false;
        for (index, message) in (0..).zip(arrival.chunk.messages()) {
            let properties = message::properties(&message);
            let durable =
                entry.keeps(arrival.is_durable || properties.is_persistent(), turn.catalog);
            // A message that comes back through a retry queue is not a duplicate of itself. Nor is
            // a moved one, wherever dead-lettering then takes it.
            let is_moved = arrival.origin == Origin::Move;
            let is_back = || {
                is_moved
                    || death::has_died_in(&message, &properties, &entry.record.name)
                    || death::was_moved(&message)
            };
            let dedup = settings.dedup.filter(|dedup| dedup.ttl.is_none() || !is_back());
            let id = dedup.and_then(|_| dedup::id_of(&properties));
            if id.is_some_and(|id| self.contents.dedup.is_known(&id, arrival.known_ids, turn.now)) {
                intake.refused.extend(is_moved.then_some(index..index + 1));
                intake.has_duplicates = true;
                self.contents.discards.dropped[DropReason::Duplicate] += u64::from(!is_moved);
                continue;
            }
            if occupancy.as_mut().is_some_and(|occupancy| !occupancy.admit(settings, &message)) {
                if arrival.origin == Origin::AtLeastOnceOutbox {
                    intake.refused.push(index..arrival.chunk.count());
                    break;
                }
                intake.refused.push(index..index + 1);
                if settings.overflow == Overflow::RejectAndDeadLetter && !is_moved {
                    self.contents.dead_letter(&message, Reason::TooLong, durable, turn);
                    intake.needs_batch = true;
                } else {
                    self.contents.discards.dropped[DropReason::Refused] += u64::from(!is_moved);
                }
                continue;
            }
            if let Some((id, dedup)) = id.zip(dedup) {
                self.contents.dedup.remember(id, durable, dedup.ttl, turn);
            }
            has_expiring |= properties.expiration.is_some();
            placements[index as usize] = Some((self.lane_for(&properties), durable));
        }
        for (placement, chunk) in split(&arrival.chunk, &placements) {
            intake.needs_batch |= self.append(placement, chunk, arrival.origin, has_expiring, turn);
        }
        intake
    }

    fn lane_for(&self, properties: &Properties<'_>) -> Lane {
        let priorities = self.contents.entry.settings.priorities;
        lanes::for_priority(
            priorities
                .map_or(0, |range| properties.priority.unwrap_or(range.default).min(range.max)),
        )
    }

    /// A durable message counts as ready while it waits for its sync, though a consumer may have
    /// room for it. Such a message must not count against the limit, since in RabbitMQ it would
    /// have left at once.
    fn occupancy(&mut self, arrival: &Arrival<'_>, turn: &mut Turn<'_>) -> Occupancy {
        // A publish whose ids were being looked up can arrive while a new leader gathers.
        if turn.phase != Phase::Gathering {
            self.serve(turn);
        }
        let mut waiting = self.contents.lanes.ready();
        let enough = waiting.count + u64::from(arrival.chunk.count());
        let room = if self.has_consumers_to_serve() {
            self.consumers.room(enough, turn.sessions)
        } else {
            0
        };
        let spare = room.saturating_sub(waiting.count);
        let left = waiting.count.saturating_sub(room);
        waiting.body_bytes = (u128::from(waiting.body_bytes) * u128::from(left)
            / u128::from(waiting.count.max(1)))
        .try_into()
        .unwrap_or(u64::MAX);
        waiting.count = left;
        // Dead letters that wait for their target still take room, or they could fill the disk.
        if let Some(outbox) = self
            .contents
            .outbox
            .as_ref()
            .filter(|_| self.contents.entry.settings.is_at_least_once())
        {
            waiting += outbox.lane.ready();
        }
        Occupancy { waiting, spare }
    }

    /// Schedules messages for a delayed exchange. `x-delay` is negated, so that they are not
    /// delayed again.
    fn delay(&mut self, arrival: &Arrival<'_>, turn: &Turn<'_>) {
        let durable = self.contents.entry.is_stored();
        let mut open: Option<(i64, ChunkBuilder)> = None;
        let mut seal = |open: Option<(i64, ChunkBuilder)>| {
            if let Some((delay, builder)) = open {
                let due = turn.now.saturating_add_signed(delay).saturating_add(1);
                self.contents.schedule.add(builder.finish(), due, durable, turn.now, 0);
            }
        };
        for message in arrival.chunk.messages() {
            message::mark_delayed(&message, |delayed, delay| {
                seal(open.take_if(|(same, _)| *same != delay));
                let (_, builder) = open.get_or_insert_with(|| (delay, ChunkBuilder::default()));
                builder.push(delayed);
            });
        }
        seal(open);
    }
}

/// The accepted messages, in chunks that keep each lane's order.
fn split(chunk: &Chunk, placements: &[Option<Placement>]) -> Vec<(Placement, Chunk)> {
    if let Some(&Some(placement)) = placements.first()
        && placements.iter().all(|other| *other == Some(placement))
    {
        return vec![(placement, chunk.clone())];
    }
    let mut builders: Vec<(Placement, ChunkBuilder)> = Vec::new();
    for (message, placement) in chunk
        .messages()
        .zip(placements)
        .filter_map(|(message, placement)| Some((message, (*placement)?)))
    {
        match builders.iter_mut().rev().find(|((lane, _), _)| *lane == placement.0) {
            Some((same, builder)) if *same == placement => builder.push(&message),
            _ => {
                let mut builder = ChunkBuilder::default();
                builder.push(&message);
                builders.push((placement, builder));
            }
        }
    }
    builders.into_iter().map(|(placement, builder)| (placement, builder.finish())).collect()
}
