//! Keys and values. Integers are big-endian, so that keys sort by number. A queue is its shard
//! and then its id.
//!
//! | Family | Key | Value |
//! |---|---|---|
//! | default | `c`, kind, identity | a catalog record, as CBOR |
//! | default | `q`, queue, kind, identity | a state, as CBOR |
//! | default | `r`, group | how far that group of the log is applied, as CBOR |
//! | chunks | queue, first number, 0 | the time of enqueuing, and a chunk or a reference |
//! | chunks | queue, first number, 1 | its marks |
//! | chunks | shard, all ones, place | the first piece of a [shared chunk](crate::database::sharing) |
//! | chunks | shard, all ones, place, number | each later piece. Only the last is not full |
//! | index | shard, all ones, place | its size, and the place of each reference to it |
//! | index | queue, 0, due time, serial | the time of enqueuing, returns, and a chunk |
//! | index | queue, 0, due time, serial, number | each later piece of that chunk, if it is very large |
//! | index | queue, 1, id | when the id is forgotten |
//!
//! A place is a queue's id and a first number. A reference is twelve bytes of ones, and the place
//! that names a shared chunk. `chunks` and `index` each have a twin for the scratch tier.

use std::ops::Range;

use lebre_engine::data::records::Record;
use lebre_engine::data::{
    Chunk, Delayed, DueKey, IdHash, Index, Lane, Marks, Millis, QueueKey, Seq, State,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const CATALOG_PREFIX: u8 = Record::KEY_PREFIX;
pub const STATE_PREFIX: u8 = b'q';
pub const APPLIED_PREFIX: u8 = b'r';
const QUEUE_BYTES: usize = 10;
/// A shard's shared chunks are stored as those of a queue that cannot exist.
pub const SHARED_QUEUE_ID: u64 = u64::MAX;
const PLACE_BYTES: usize = 16;
const DUE_KEY_BYTES: usize = 27;
/// No chunk starts like this, since its first message would be over 8 GiB.
const REFERENCE_MARK: [u8; 12] = [0xFF; 12];

/// A chunk's place in a queue. No place is used twice, so the place of the first reference also
/// names the shared chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub queue: QueueKey,
    pub first: Seq,
}

/// What a queue stores for a chunk.
pub enum ChunkValue<'a> {
    Own(&'a [u8]),
    Shared(Place),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Messages = 0,
    Marks = 1,
}

/// A queue and then `parts`, which together must fill `N` bytes.
fn queue_key<const N: usize>(queue: QueueKey, parts: &[&[u8]]) -> [u8; N] {
    let mut key = [0; N];
    let mut len = 0;
    for part in [&queue.shard.to_be_bytes()[..], &queue.id.to_be_bytes()].iter().chain(parts) {
        key[len..len + part.len()].copy_from_slice(part);
        len += part.len();
    }
    debug_assert_eq!(len, N, "the parts fill the key");
    key
}

fn split_u64(bytes: &[u8]) -> Option<(u64, &[u8])> {
    bytes.split_first_chunk().map(|(number, rest)| (u64::from_be_bytes(*number), rest))
}

pub fn chunk_key(queue: QueueKey, first: Seq, part: Part) -> [u8; 19] {
    queue_key(queue, &[&first.to_be_bytes(), &[part as u8]])
}

pub fn parse_queue(key: &[u8]) -> Option<QueueKey> {
    let (shard, rest) = key.split_first_chunk()?;
    Some(QueueKey { shard: u16::from_be_bytes(*shard), id: split_u64(rest)?.0 })
}

pub fn parse_chunk_key(key: &[u8]) -> Option<(Seq, Part)> {
    match split_u64(key.get(QUEUE_BYTES..)?)? {
        (first, [0]) => Some((first, Part::Messages)),
        (first, [1]) => Some((first, Part::Marks)),
        _ => None,
    }
}

pub fn write_chunk_value(out: &mut Vec<u8>, enqueued_at: Millis, chunk: &Chunk) {
    out.extend_from_slice(&enqueued_at.to_be_bytes());
    out.extend_from_slice(chunk.bytes());
}

pub fn write_reference_value(out: &mut Vec<u8>, enqueued_at: Millis, name: Place) {
    out.extend_from_slice(&enqueued_at.to_be_bytes());
    out.extend_from_slice(&REFERENCE_MARK);
    out.extend_from_slice(&place_bytes(name));
}

pub fn parse_chunk_value(shard: u16, value: &[u8]) -> Option<(Millis, ChunkValue<'_>)> {
    let (enqueued_at, rest) = split_u64(value)?;
    let chunk = match rest.strip_prefix(&REFERENCE_MARK) {
        Some(name) => ChunkValue::Shared(parse_place(shard, name.try_into().ok()?)?),
        None => ChunkValue::Own(rest),
    };
    Some((enqueued_at, chunk))
}

fn place_bytes(place: Place) -> [u8; PLACE_BYTES] {
    (u128::from(place.queue.id) << 64 | u128::from(place.first)).to_be_bytes()
}

fn parse_place(shard: u16, bytes: &[u8; PLACE_BYTES]) -> Option<Place> {
    let (id, rest) = split_u64(bytes)?;
    Some(Place { queue: QueueKey { shard, id }, first: split_u64(rest)?.0 })
}

/// Holds the keys of all of a shard's shared chunks.
pub fn shared_bounds(shard: u16) -> Range<[u8; QUEUE_BYTES + PLACE_BYTES]> {
    let key = |id, first| shared_key(Place { queue: QueueKey { shard, id }, first });
    key(0, 0)..key(u64::MAX, Seq::MAX)
}

/// The key of a shared chunk in `chunks`, and of its list of references in `index`.
pub fn shared_key(name: Place) -> [u8; QUEUE_BYTES + PLACE_BYTES] {
    queue_key(QueueKey { shard: name.queue.shard, id: SHARED_QUEUE_ID }, &[&place_bytes(name)])
}

/// The keys that the pieces of a chunk would have, in order.
pub fn piece_keys(first_key: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let later = (1..=u16::MAX).map(move |number| [first_key, &number.to_be_bytes()].concat());
    std::iter::once(first_key.to_vec()).chain(later)
}

/// The last piece is shorter than the others, even if that makes it empty.
pub fn pieces(chunk: &Chunk) -> impl Iterator<Item = &[u8]> {
    let (full, last) = chunk.bytes().as_chunks::<{ Chunk::PIECE_BYTES }>();
    full.iter().map(|piece| &piece[..]).chain([last])
}

/// Puts a shared chunk's bytes together from the values that `get` finds.
pub fn join_pieces<V: AsRef<[u8]>, E>(
    name: Place,
    expected_bytes: usize,
    mut get: impl FnMut(&[u8]) -> Result<V, E>,
) -> Result<Vec<u8>, E> {
    let mut bytes = Vec::with_capacity(expected_bytes);
    for key in piece_keys(&shared_key(name)) {
        let piece = get(&key)?;
        bytes.extend_from_slice(piece.as_ref());
        if piece.as_ref().len() != Chunk::PIECE_BYTES {
            break;
        }
    }
    Ok(bytes)
}

pub fn is_shared_key(key: &[u8]) -> bool {
    parse_queue(key).is_some_and(|queue| queue.id == SHARED_QUEUE_ID)
}

pub fn write_references(out: &mut Vec<u8>, chunk_bytes: usize, references: &[Place]) {
    out.extend_from_slice(&(chunk_bytes as u64).to_be_bytes());
    out.extend(references.iter().copied().flat_map(place_bytes));
}

/// The size of a shared chunk, and the places that refer to it.
pub fn parse_references(shard: u16, value: &[u8]) -> Option<(usize, Vec<Place>)> {
    let (chunk_bytes, rest) = split_u64(value)?;
    let chunk_bytes = u32::try_from(chunk_bytes).ok()? as usize;
    let (places, []) = rest.as_chunks::<PLACE_BYTES>() else { return None };
    let places = places.iter().map(|bytes| parse_place(shard, bytes)).collect::<Option<_>>()?;
    Some((chunk_bytes, places))
}

/// Triples of a start, an end and a count of returns. A count of zero means settled.
pub fn write_marks(out: &mut Vec<u8>, marks: &Marks) {
    let settled = marks.settled.iter().map(|range| (range, 0));
    for (range, count) in settled.chain(marks.returned.iter().map(|(range, count)| (range, *count)))
    {
        out.extend([range.start, range.end, count].into_iter().flat_map(u32::to_be_bytes));
    }
}

/// The marks, if they fit a chunk of `count` messages.
pub fn parse_marks(value: &[u8], count: u32) -> Option<Marks> {
    let (words, []) = value.as_chunks::<4>() else { return None };
    let (triples, []) = words.as_chunks::<3>() else { return None };
    let mut marks = Marks::default();
    for [start, end, returns] in triples.iter().map(|triple| triple.map(u32::from_be_bytes)) {
        if start >= end || end > count {
            return None;
        }
        if returns == 0 {
            marks.settled.push(start..end);
        } else {
            marks.returned.push((start..end, returns));
        }
    }
    marks.settled.is_sorted_by(|a, b| a.end <= b.start).then_some(marks)
}

pub fn index_bounds(queue: QueueKey, index: Index) -> Range<[u8; 11]> {
    queue_key(queue, &[&[index as u8]])..queue_key(queue, &[&[index as u8 + 1]])
}

pub fn due_key(queue: QueueKey, key: DueKey) -> [u8; DUE_KEY_BYTES] {
    queue_key(queue, &[&[Index::Delayed as u8], &key.due.to_be_bytes(), &key.serial.to_be_bytes()])
}

pub fn parse_due_key(key: &[u8]) -> Option<DueKey> {
    let (due, rest) = split_u64(key.get(QUEUE_BYTES + 1..)?)?;
    Some(DueKey { due, serial: split_u64(rest)?.0 })
}

/// Whether a key among those of delayed chunks is that of a later piece.
pub fn is_later_piece(key: &[u8]) -> bool {
    key.len() > DUE_KEY_BYTES
}

/// `first_piece` is all of the chunk, unless that is very large.
pub fn write_delayed_value(out: &mut Vec<u8>, delayed: &Delayed, first_piece: &[u8]) {
    out.extend_from_slice(&delayed.enqueued_at.to_be_bytes());
    out.extend_from_slice(&delayed.returns.to_be_bytes());
    out.extend_from_slice(first_piece);
}

pub fn parse_delayed_value(value: &[u8]) -> Option<(Millis, u32, &[u8])> {
    let (enqueued_at, rest) = split_u64(value)?;
    let (returns, chunk) = rest.split_first_chunk()?;
    Some((enqueued_at, u32::from_be_bytes(*returns), chunk))
}

pub fn id_key(queue: QueueKey, id: &IdHash) -> [u8; 27] {
    queue_key(queue, &[&[Index::Ids as u8], id])
}

pub fn is_id_key(key: &[u8]) -> bool {
    key.get(QUEUE_BYTES) == Some(&(Index::Ids as u8)) && !is_shared_key(key)
}

pub fn parse_id_value(value: &[u8]) -> Option<Millis> {
    value.try_into().ok().map(Millis::from_be_bytes)
}

/// What tells a state from the others of its queue: its kind, a number and a name.
pub type StateKey = (u8, u64, Vec<u8>);

pub fn state_identity(state: &State) -> StateKey {
    let (kind, id, name): (u8, u64, &[u8]) = match state {
        State::Lane(lane) => (0, Lane::of(lane.tail).0.into(), &[]),
        State::Schedule { .. } | State::CountedSchedule { .. } => (1, 0, &[]),
        State::Source { source, .. } => (2, source.id, &[]),
        State::Cursor { name, .. } => (3, 0, name),
        State::Ttls { .. } => (4, 0, &[]),
        State::Closed => (5, 0, &[]),
        State::EpochFloor { .. } => (6, 0, &[]),
        State::Session(id, _) => (7, *id, &[]),
        State::Drops(_) => (8, 0, &[]),
        State::Clock(_) => (9, 0, &[]),
    };
    (kind, id, name.to_vec())
}

pub fn state_key(queue: QueueKey, state: &State) -> Vec<u8> {
    let (kind, id, name) = state_identity(state);
    let queue: [u8; QUEUE_BYTES] = queue_key(queue, &[]);
    [&[STATE_PREFIX][..], &queue, &[kind], &id.to_be_bytes(), &name].concat()
}

pub fn parse_state(key: &[u8], value: &[u8]) -> Option<(QueueKey, State)> {
    let queue = parse_queue(key.get(1..)?)?;
    let state = parse_cbor(value)?;
    let is_sound = match &state {
        State::Lane(lane) => lane.tail.checked_sub(lane.head) >= Some(lane.count),
        _ => true,
    };
    is_sound.then_some((queue, state))
}

pub fn write_cbor(out: &mut Vec<u8>, value: &impl Serialize) {
    ciborium::into_writer(value, out).expect("records and states are plain data");
}

pub fn parse_cbor<T: DeserializeOwned>(value: &[u8]) -> Option<T> {
    ciborium::from_reader(value).ok()
}
