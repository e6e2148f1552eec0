//! An inventory of what a database really holds, beside what its states claim.

use std::borrow::Cow;
use std::collections::BTreeMap;

use lebre_engine::data::records::Record;
use lebre_engine::data::{Chunk, ChunkError, Lane, LaneState, Marks, QueueKey, Seq, State};

use super::walk::{Family, Source};
use crate::contents::Contents;
use crate::error::Error;
use crate::format::{self, ChunkValue, Part, Place};

/// A callback that is told how many bytes have been read.
pub type Progress<'a> = &'a dyn Fn(usize);

/// A whole chunk that the engine would read.
pub struct Found {
    pub queue: QueueKey,
    pub first: Seq,
    pub enqueued_at: u64,
    pub chunk: Chunk,
    pub marks: Marks,
    /// The name of the shared chunk, if the queue has only a reference.
    pub shared_as: Option<Place>,
}

#[derive(Default)]
pub struct Inventory {
    pub catalog: Vec<Record>,
    /// All states but those of lanes, which are in `claimed`.
    pub states: Vec<(QueueKey, State)>,
    pub claimed: BTreeMap<(QueueKey, Lane), LaneState>,
    pub found: BTreeMap<(QueueKey, Lane), LaneState>,
    /// For each queue, how many messages wait for a time, and the serial after their highest.
    pub delayed: BTreeMap<QueueKey, (u64, u64)>,
    pub damage: Vec<String>,
}

fn unreadable(key: &[u8]) -> String {
    format!("the record with key {} is unreadable", key.escape_ascii())
}

fn unreadable_because(key: &[u8], cause: Option<ChunkError>) -> String {
    cause.map_or_else(|| unreadable(key), |cause| format!("{}: {cause}", unreadable(key)))
}

impl Found {
    /// The error has a cause if the chunk's bytes are all there, and are not valid.
    fn parse(
        db: &Source,
        queue: QueueKey,
        first: Seq,
        value: &[u8],
    ) -> Result<Self, Option<ChunkError>> {
        let (enqueued_at, value) = format::parse_chunk_value(queue.shard, value).ok_or(None)?;
        let (bytes, shared_as) = match value {
            ChunkValue::Own(bytes) => (bytes.to_vec(), None),
            ChunkValue::Shared(name) => {
                let get = |key: &[u8]| db.get(Family::Chunks, key).ok_or(());
                (format::join_pieces(name, 0, get).map_err(|()| None)?, Some(name))
            }
        };
        let chunk = Chunk::try_from(bytes::Bytes::from(bytes))?;
        Ok(Self { queue, first, enqueued_at, chunk, marks: Marks::default(), shared_as })
    }

    /// Adds the chunk to a lane's counts, as if the chunk started at `first`.
    pub fn add_to(&self, lane: &mut LaneState, first: Seq) {
        if lane.head == lane.tail {
            lane.head = first;
        }
        lane.tail = first + Seq::from(self.chunk.count());
        lane.count += u64::from(self.chunk.count());
        lane.body_bytes += u64::from(self.chunk.body_bytes());
        let index = (!self.marks.settled.is_empty()).then(|| self.chunk.index());
        for (range, index) in self.marks.settled.iter().zip(index.iter().cycle()) {
            lane.count -= u64::from(range.end - range.start);
            lane.body_bytes -= u64::from(index.body_bytes(range));
        }
    }
}

impl Inventory {
    pub fn take(db: &Source, progress: Progress<'_>) -> Result<Self, Error> {
        let mut inventory = Self::default();
        inventory.read_records(db)?;
        let mut found = BTreeMap::new();
        let mut damage = inventory.chunks(db, progress, |chunk| {
            chunk.add_to(
                found.entry((chunk.queue, Lane::of(chunk.first))).or_default(),
                chunk.first,
            );
            Ok(())
        })?;
        damage.extend(index_entries(db, progress, |queue, key, _| {
            if let Some(due) = format::parse_due_key(key).filter(|_| !format::is_id_key(key)) {
                let (count, next_serial) = inventory.delayed.entry(queue).or_default();
                *count += 1;
                *next_serial = due.serial.saturating_add(1).max(*next_serial);
            }
            Ok(())
        })?);
        inventory.damage.extend(damage);
        Ok(Self { found, ..inventory })
    }

    /// How many messages each queue has. A queue can come several times, and one with none does not.
    pub fn counts(&self) -> impl Iterator<Item = (QueueKey, u64)> {
        let in_lanes = self.found.iter().map(|((queue, _), lane)| (*queue, lane.count));
        let delayed = self.delayed.iter().map(|(queue, (count, _))| (*queue, *count));
        in_lanes.chain(delayed).filter(|(_, count)| *count > 0)
    }

    fn read_records(&mut self, db: &Source) -> Result<(), Error> {
        let mut contents = Contents::default();
        let skipped = db.walk(Family::Records, |key, value| {
            if contents.add(key, value).is_err() {
                self.damage.push(unreadable(key));
            }
            Ok(())
        })?;
        self.damage.extend(skipped);
        self.catalog = contents.catalog;
        for (queue, state) in contents.queues {
            match state {
                State::Lane(lane) => drop(self.claimed.insert((queue, Lane::of(lane.tail)), lane)),
                other => self.states.push((queue, other)),
            }
        }
        Ok(())
    }

    /// Visits the whole chunks in order, and returns the damage.
    pub fn chunks(
        &self,
        db: &Source,
        progress: Progress<'_>,
        mut visit: impl FnMut(Found) -> Result<(), Error>,
    ) -> Result<Vec<String>, Error> {
        // A chunk waits here for the next key, which holds its marks if it has any.
        let mut pending = None::<Found>;
        let mut damage = Vec::new();
        let skipped = db.walk(Family::Chunks, |key, value| {
            progress(value.len());
            let parsed = format::parse_queue(key).zip(format::parse_chunk_key(key));
            let head = |queue, first| {
                self.claimed.get(&(queue, Lane::of(first))).map_or(0, |lane| lane.head)
            };
            let mut cause = None;
            let is_whole = match parsed {
                // A shared chunk is checked with each reference to it.
                _ if format::is_shared_key(key) => true,
                // This chunk was consumed, and only its deletion has been lost.
                Some((queue, (first, _))) if first < head(queue, first) => true,
                Some((queue, (first, Part::Messages))) => {
                    pending.take().map(&mut visit).transpose()?;
                    match Found::parse(db, queue, first, value) {
                        Ok(found) => pending = Some(found),
                        Err(error) => cause = error,
                    }
                    pending.is_some()
                }
                Some((queue, (first, Part::Marks))) => {
                    let own = pending
                        .as_mut()
                        .filter(|found| (found.queue, found.first) == (queue, first));
                    own.and_then(|found| {
                        format::parse_marks(value, found.chunk.count())
                            .map(|marks| found.marks = marks)
                    })
                    .is_some()
                }
                None => false,
            };
            damage.extend((!is_whole).then(|| unreadable_because(key, cause)));
            Ok(())
        })?;
        pending.map(visit).transpose()?;
        Ok([skipped, damage].concat())
    }
}

fn with_later_pieces<'a>(db: &Source, key: &[u8], value: &'a [u8]) -> Cow<'a, [u8]> {
    let mut value = Cow::Borrowed(value);
    if value.len() > Chunk::PIECE_BYTES {
        for piece in format::piece_keys(key).skip(1).map_while(|key| db.get(Family::Index, &key)) {
            value.to_mut().extend(piece);
        }
    }
    value
}

/// Visits the delayed messages and deduplication ids that are whole, and returns the damage.
pub fn index_entries(
    db: &Source,
    progress: Progress<'_>,
    mut visit: impl FnMut(QueueKey, &[u8], &[u8]) -> Result<(), Error>,
) -> Result<Vec<String>, Error> {
    let mut damage = Vec::new();
    let skipped = db.walk(Family::Index, |key, value| {
        progress(value.len());
        // A salvage makes these lists anew, from the references that it finds.
        if format::is_shared_key(key) {
            damage.extend(format::parse_references(0, value).is_none().then(|| unreadable(key)));
            return Ok(());
        }
        // A later piece is checked with the first piece.
        if format::is_later_piece(key) {
            return Ok(());
        }
        let value = &*with_later_pieces(db, key, value);
        let mut cause = None;
        let is_whole = if format::is_id_key(key) {
            format::parse_id_value(value).is_some()
        } else {
            let delayed = format::parse_due_key(key).and(format::parse_delayed_value(value));
            delayed.is_some_and(|(.., bytes)| {
                cause = Chunk::try_from(bytes::Bytes::copy_from_slice(bytes)).err();
                cause.is_none()
            })
        };
        if let Some(queue) = format::parse_queue(key).filter(|_| is_whole) {
            return visit(queue, key, value);
        }
        damage.push(unreadable_because(key, cause));
        Ok(())
    })?;
    Ok([skipped, damage].concat())
}
