//! Copies the undamaged data into a new database, with states that match what was copied.

use std::collections::{BTreeMap, BTreeSet};

use lebre_engine::data::records::{CatalogWrite, Record};
use lebre_engine::data::{Lane, LaneState, Marks, QueueKey, State, Tier, Write};

use super::catalog_repair::{RepairedCatalog, repair_catalog};
use super::inventory::{Found, Inventory, Progress, index_entries};
use super::walk::Source;
use crate::database::Database;
use crate::database::staging::Staged;
use crate::error::Error;
use crate::format::{self, Place};

struct Target<'a>(Staged<'a>);

impl Target<'_> {
    fn add(&mut self, queue: QueueKey, write: &Write) -> Result<(), Error> {
        self.0.add(queue, write);
        self.make_room()
    }

    fn make_room(&mut self) -> Result<(), Error> {
        if self.0.is_full() { self.0.write() } else { Ok(()) }
    }
}

/// Returns what had to change in the catalog. A member's shards and catalog can each lag behind
/// the cluster's, so some of the care that damage calls for is taken for a member too.
pub fn copy(
    from: &Source,
    inventory: &Inventory,
    is_member: bool,
    to: &Database,
    progress: Progress<'_>,
) -> Result<Vec<String>, Error> {
    let is_damaged = !inventory.damage.is_empty();
    let may_be_behind = is_damaged || is_member;
    let next_id = inventory.catalog.iter().find_map(|record| match record {
        Record::NextId(id) => Some(*id),
        _ => None,
    });
    // Without damage, messages that have no queue are those of one that was being deleted, or of
    // one that is newer than a member's catalog.
    let holders =
        inventory.found.keys().map(|lane| lane.0).chain(inventory.delayed.keys().copied());
    let holders: BTreeSet<_> =
        holders.filter(|queue| is_damaged || Some(queue.id) >= next_id).collect();
    let RepairedCatalog { catalog, changes, adopted } =
        repair_catalog(inventory.catalog.clone(), &holders);
    let mut target = Target(Staged::new(to));
    for record in catalog {
        target.0.add_catalog(&CatalogWrite::Put(record));
        target.make_room()?;
    }

    let mut lanes = BTreeMap::<_, LaneState>::new();
    // Each shared chunk's size and references, by its old name. The first reference becomes its new
    // name.
    let mut shared = BTreeMap::<Place, (usize, Vec<Place>)>::new();
    inventory.chunks(from, progress, |found| {
        // An adopted queue has no priorities and no outbox, so all goes into one lane.
        let is_adopted = adopted.contains(&found.queue);
        let lane = lanes
            .entry((found.queue, if is_adopted { Lane(0) } else { Lane::of(found.first) }))
            .or_default();
        let tier = Tier::Durable;
        let first = if is_adopted { lane.tail } else { found.first };
        found.add_to(lane, first);
        let Found { queue, enqueued_at, chunk, marks, shared_as, .. } = found;
        if let Some(old_name) = shared_as {
            let place = Place { queue, first };
            let (_, references) = shared.entry(old_name).or_insert((chunk.size(), Vec::new()));
            if references.is_empty() {
                target.0.add_shared_chunk(tier, place, &chunk);
            }
            references.push(place);
            target.0.add_reference(tier, place, enqueued_at, references[0]);
            target.make_room()?;
        } else {
            target.add(queue, &Write::PutChunk { tier, first, enqueued_at, chunk })?;
        }
        if marks == Marks::default() {
            Ok(())
        } else {
            target.add(queue, &Write::PutMarks { tier, first, marks })
        }
    })?;
    for (chunk_bytes, references) in shared.into_values() {
        target.0.add_reference_list(Tier::Durable, chunk_bytes, &references);
        target.make_room()?;
    }
    index_entries(from, progress, |_, key, value| {
        // After damage no id is copied, because the id of a lost message would have that message
        // dropped when it is published again.
        if !(is_damaged && format::is_id_key(key)) {
            target.0.durable().put_cf(to.index(Tier::Durable), key, value);
        }
        target.make_room()
    })?;

    for (key, claimed) in inventory.claimed.iter().filter(|lane| !adopted.contains(&lane.0.0)) {
        let empty = LaneState { head: claimed.tail, ..LaneState::default() };
        let lane = lanes.entry(*key).or_insert(empty);
        // Numbers are never used twice, so a stream's offsets keep their meaning.
        lane.tail = lane.tail.max(claimed.tail);
        lane.delivery_watermark = claimed.delivery_watermark.clone();
    }
    for (queue, state) in &inventory.states {
        if let (State::Cursor { offset, .. }, Some(lane)) =
            (state, lanes.get_mut(&(*queue, Lane(0))))
        {
            lane.tail = lane.tail.max(*offset);
        }
    }
    let lanes = lanes.into_iter().map(|((queue, _), lane)| {
        let delivery_watermark =
            if may_be_behind { lane.head..lane.tail } else { lane.delivery_watermark.clone() };
        (queue, State::Lane(LaneState { delivery_watermark, has_expiring: true, ..lane }))
    });
    // A source whose numbers start again would have its dead letters taken for repeats.
    let kept = inventory.states.iter().filter(|(queue, state)| {
        !(adopted.contains(queue) || may_be_behind && matches!(state, State::Source { .. }))
    });
    // Delayed messages are counted anew at the next start, since some may have been lost.
    let kept = kept.map(|(queue, state)| match *state {
        State::CountedSchedule { next_serial, .. } => (*queue, State::Schedule { next_serial }),
        _ => (*queue, state.clone()),
    });
    let schedules = inventory
        .delayed
        .iter()
        .map(|(queue, &(_, next_serial))| (*queue, State::Schedule { next_serial }));
    for (queue, state) in kept.chain(lanes).chain(schedules) {
        target.add(queue, &Write::PutState(state))?;
    }
    target.0.write()?;
    to.flush_durable()?;
    Ok(changes)
}
