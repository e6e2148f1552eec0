//! Taking messages in: duplicates, length limits, priorities and delays.

use lebre_codec::Properties;

use super::{Queue, lanes};
use crate::backlog::{Backlog, Entry};
use crate::catalog::settings::{Discipline, Overflow};
use crate::data::{Chunk, ChunkBuilder, Lane, Message, Millis, Tally};
use crate::dedup;
use crate::message;
use crate::message::death::{self, Reason};
use crate::queue::Machine;
use crate::status::DropReason;
use crate::turn::{Arrival, Intake, Origin, Turn};

/// How long publishers may be held back for a consumer. After that it counts as slow.
const PACING_MS: Millis = 100;

/// Where a message goes, and whether durably.
type Place = (Lane, bool);

/// What would be waiting if consumers had taken all that they have room for.
struct Occupancy {
    waiting: Tally,
    spare: u64,
}

impl Queue {
    pub(super) fn take_in(&mut self, arrival: Arrival<'_>, turn: &mut Turn<'_>) -> Intake {
        let settings = &self.entry.settings;
        if settings.holds_delayed {
            self.delay(&arrival, turn);
            return Intake { needs_batch: true, ..Intake::default() };
        }
        match arrival.flags {
            Some(flags)
                if !settings.looks_at_each_message() && !self.may_refuse(arrival.origin) =>
            {
                let place =
                    (lanes::for_priority(0), self.entry.keeps(flags.persistent, turn.catalog));
                let needs_batch = self.append(place, arrival.chunk, flags.has_expiring, turn);
                Intake { needs_batch, ..Intake::default() }
            }
            _ => self.sort(&arrival, turn),
        }
    }

    fn append(
        &mut self,
        (lane, durable): Place,
        chunk: Chunk,
        has_expiring: bool,
        turn: &Turn<'_>,
    ) -> bool {
        let enqueued_at = self.ttls.arrival(turn.now);
        let entry = Entry { chunk, durable, enqueued_at, returns: 0, has_expiring };
        self.enqueue(lane, entry, turn)
    }

    /// Returns whether that takes a write.
    pub(super) fn enqueue(&mut self, lane: Lane, entry: Entry, turn: &Turn<'_>) -> bool {
        self.update_pacing(turn);
        let limit = turn.limits.queue_memory_bytes;
        let may_keep_more = self.is_pacing;
        let lane = self.lanes.get(lane);
        let is_full =
            lane.is_paged_beyond(limit) || (lane.fresh_memory() > limit && !may_keep_more);
        // The newest messages of a stack are needed first, so it is the others that make room.
        let is_stack = self.entry.settings.discipline == Discipline::Lifo;
        let evicts = is_stack && lane.fresh_memory() > limit && !may_keep_more;
        if evicts {
            lane.evict();
        }
        lane.append(entry, is_full && !is_stack, turn.position) || evicts
    }

    /// Publishers wait while a consumer is behind and may yet catch up. Without that they would
    /// outrun even a fast consumer, and everything would go through the disk.
    pub(super) fn update_pacing(&mut self, turn: &Turn<'_>) {
        let limit = turn.limits.queue_memory_bytes;
        self.is_pacing = false;
        if self.is_spilling(turn.limits) {
            return;
        }
        let fresh: usize = self.lanes.iter().map(Backlog::fresh_memory).sum();
        if !self.has_takers() || fresh <= limit {
            self.paced_until = None;
        } else {
            self.is_pacing = turn.now < *self.paced_until.get_or_insert(turn.now + PACING_MS);
        }
    }

    fn may_refuse(&self, origin: Origin) -> bool {
        let settings = &self.entry.settings;
        match origin {
            Origin::Move => settings.has_length_limit(),
            // As in RabbitMQ, a full quorum queue takes a dead letter that would otherwise be lost.
            Origin::Outbox if settings.overshoots => false,
            _ => settings.refuses_when_full(),
        }
    }

    /// Decides on each message in turn.
    fn sort(&mut self, arrival: &Arrival<'_>, turn: &mut Turn<'_>) -> Intake {
        let entry = self.entry.clone();
        let settings = &entry.settings;
        let mut occupancy = self.may_refuse(arrival.origin).then(|| self.occupancy(arrival, turn));
        let mut intake = Intake { needs_batch: settings.dedup.is_some(), ..Intake::default() };
        let mut places: Vec<Option<Place>> = vec![None; arrival.chunk.count() as usize];
        let mut has_expiring = false;
        for (index, message) in (0..).zip(arrival.chunk.messages()) {
            let properties = message::properties(&message);
            let durable =
                entry.keeps(arrival.is_durable || properties.is_persistent(), turn.catalog);
            // One that returns through a retry queue is no duplicate of itself. Nor is one that is
            // moved, wherever dead-lettering then takes it.
            let is_moved = arrival.origin == Origin::Move;
            let is_back = || {
                is_moved
                    || death::has_died_in(&message, &properties, &entry.record.name)
                    || death::was_moved(&message)
            };
            let dedup = settings.dedup.filter(|dedup| dedup.ttl.is_none() || !is_back());
            let id = dedup.and_then(|_| dedup::id_of(&properties));
            if id.is_some_and(|id| self.dedup.is_known(&id, arrival.known_ids, turn.now)) {
                intake.refused.extend(is_moved.then_some(index..index + 1));
                intake.has_duplicates = true;
                self.discards.dropped[DropReason::Duplicate] += u64::from(!is_moved);
                continue;
            }
            if occupancy.as_mut().is_some_and(|it| !self.has_room(it, &message)) {
                if arrival.origin == Origin::AtLeastOnceOutbox {
                    intake.refused.push(index..arrival.chunk.count());
                    break;
                }
                intake.refused.push(index..index + 1);
                if settings.overflow == Overflow::RejectAndDeadLetter && !is_moved {
                    self.dead_letter(&message, Reason::TooLong, durable, turn);
                    intake.needs_batch = true;
                } else {
                    self.discards.dropped[DropReason::Refused] += u64::from(!is_moved);
                }
                continue;
            }
            if let Some((id, dedup)) = id.zip(dedup) {
                self.dedup.remember(id, durable, dedup.ttl, turn);
            }
            has_expiring |= properties.expiration.is_some();
            places[index as usize] = Some((self.lane_for(&properties), durable));
        }
        for (place, chunk) in split(&arrival.chunk, &places) {
            intake.needs_batch |= self.append(place, chunk, has_expiring, turn);
        }
        intake
    }

    pub(super) fn lane_for(&self, properties: &Properties<'_>) -> Lane {
        let priorities = self.entry.settings.priorities;
        lanes::for_priority(
            priorities.map_or(0, |it| properties.priority.unwrap_or(it.default).min(it.max)),
        )
    }

    /// A durable message is ready while it waits for its sync, though a consumer may be waiting for
    /// it. It must not count against the limit, since in RabbitMQ it would have left at once.
    fn occupancy(&mut self, arrival: &Arrival<'_>, turn: &mut Turn<'_>) -> Occupancy {
        self.serve(turn);
        let mut waiting = self.lanes.ready();
        let enough = waiting.count + u64::from(arrival.chunk.count());
        let room = if self.has_takers() { self.consumers.room(enough, turn.sessions) } else { 0 };
        let spare = room.saturating_sub(waiting.count);
        let left = waiting.count.saturating_sub(room);
        waiting.body_bytes = (u128::from(waiting.body_bytes) * u128::from(left)
            / u128::from(waiting.count.max(1)))
        .try_into()
        .unwrap_or(u64::MAX);
        waiting.count = left;
        // Letters that must wait for their target still take room, or they could fill the disk.
        if let Some(outbox) =
            self.outbox.as_ref().filter(|_| self.entry.settings.is_at_least_once())
        {
            waiting += outbox.lane.ready();
        }
        Occupancy { waiting, spare }
    }

    /// If there is room, takes it.
    fn has_room(&self, occupancy: &mut Occupancy, message: &Message<'_>) -> bool {
        let settings = &self.entry.settings;
        let after = occupancy.waiting + Tally { count: 1, body_bytes: message.body.len() as u64 };
        if settings.is_over_limit(if settings.overshoots { occupancy.waiting } else { after }) {
            return false;
        }
        match occupancy.spare.checked_sub(1) {
            Some(spare) => occupancy.spare = spare,
            None => occupancy.waiting = after,
        }
        true
    }

    /// Schedules messages for a delayed exchange, with `x-delay` negated so that it is not delayed
    /// again.
    fn delay(&mut self, arrival: &Arrival<'_>, turn: &Turn<'_>) {
        let durable = self.entry.is_stored();
        let mut open: Option<(i64, ChunkBuilder)> = None;
        let mut seal = |open: Option<(i64, ChunkBuilder)>| {
            if let Some((delay, builder)) = open {
                let due = turn.now.saturating_add_signed(delay).saturating_add(1);
                self.schedule.add(builder.finish(), due, durable, turn.now, 0);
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

/// The messages that have a place, in chunks that keep each lane's order.
fn split(chunk: &Chunk, places: &[Option<Place>]) -> Vec<(Place, Chunk)> {
    if let Some(&Some(place)) = places.first()
        && places.iter().all(|other| *other == Some(place))
    {
        return vec![(place, chunk.clone())];
    }
    let mut builders: Vec<(Place, ChunkBuilder)> = Vec::new();
    for (message, place) in
        chunk.messages().zip(places).filter_map(|(it, place)| Some((it, (*place)?)))
    {
        match builders.iter_mut().rev().find(|((lane, _), _)| *lane == place.0) {
            Some((same, builder)) if *same == place => builder.push(&message),
            _ => {
                let mut builder = ChunkBuilder::default();
                builder.push(&message);
                builders.push((place, builder));
            }
        }
    }
    builders.into_iter().map(|(place, builder)| (place, builder.finish())).collect()
}
