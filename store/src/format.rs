//! Keys and values. Integers are big-endian, so that keys sort by number.
//!
//! | Family | Key | Value |
//! |---|---|---|
//! | default | `c`, kind, identity | a catalog record |
//! | default | `q`, shard, queue id | the queue's state |
//! | chunks, scratch | shard, queue id, lane, first number, 0 | a chunk |
//! | chunks | shard, queue id, lane, first number, 1 | its settled ranges |

use std::ops::Range;

use crate::batch::{QueueKey, QueueState, Seq};
use crate::catalog::Record;

pub const CATALOG_PREFIX: u8 = b'c';
pub const STATE_PREFIX: u8 = b'q';

/// A queue with priorities has a lane for each. All others have this one.
const LANE: u8 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Messages = 0,
    Settled = 1,
}

pub fn chunk_key(queue: QueueKey, first: Seq, part: Part) -> [u8; 20] {
    let mut key = [0; 20];
    key[..2].copy_from_slice(&queue.shard.to_be_bytes());
    key[2..10].copy_from_slice(&queue.id.to_be_bytes());
    key[10] = LANE;
    key[11..19].copy_from_slice(&first.to_be_bytes());
    key[19] = part as u8;
    key
}

/// The number of the first message, if this is the key of a chunk's messages.
pub fn parse_chunk_key(key: &[u8]) -> Option<Seq> {
    let (first, part) = key.get(11..)?.split_first_chunk()?;
    (part == [Part::Messages as u8]).then(|| Seq::from_be_bytes(*first))
}

pub fn state_key(queue: QueueKey) -> [u8; 11] {
    let mut key = [STATE_PREFIX; 11];
    key[1..3].copy_from_slice(&queue.shard.to_be_bytes());
    key[3..].copy_from_slice(&queue.id.to_be_bytes());
    key
}

pub fn state_value(state: &QueueState) -> [[u8; 8]; 4] {
    [state.head, state.tail, state.horizon, state.count].map(u64::to_be_bytes)
}

pub fn parse_state(key: &[u8], value: &[u8]) -> Option<(QueueKey, QueueState)> {
    let (shard, id) = key.get(1..)?.split_first_chunk()?;
    let id = u64::from_be_bytes(id.try_into().ok()?);
    let (&[head, tail, horizon, count], []) = value.as_chunks() else { return None };
    let [head, tail, horizon, count] = [head, tail, horizon, count].map(u64::from_be_bytes);
    let queue = QueueKey { shard: u16::from_be_bytes(*shard), id };
    (head <= tail && count <= tail - head)
        .then_some((queue, QueueState { head, tail, horizon, count }))
}

pub fn settled_value(settled: &[Range<u32>]) -> Vec<u8> {
    settled.iter().flat_map(|range| [range.start, range.end]).flat_map(u32::to_be_bytes).collect()
}

/// The ranges, if they are in order and within a chunk of `count` messages.
pub fn parse_settled(value: &[u8], count: u32) -> Option<Vec<Range<u32>>> {
    let (words, []) = value.as_chunks() else { return None };
    let bounds: Vec<u32> = words.iter().copied().map(u32::from_be_bytes).collect();
    let (pairs, []) = bounds.as_chunks() else { return None };
    (bounds.is_sorted_by(|a, b| a < b) && bounds.last().is_none_or(|&end| end <= count))
        .then(|| pairs.iter().map(|&[start, end]| start..end).collect())
}

pub fn record_key(record: &Record) -> Vec<u8> {
    let (kind, id, name) = match record {
        Record::NextId(_) => (0, 0, ""),
        Record::User(user) => (1, 0, &*user.name),
        Record::Vhost(vhost) => (2, vhost.id.0, ""),
        Record::Exchange(exchange) => (3, exchange.vhost.0, &*exchange.name),
        Record::Queue(queue) => (4, queue.key.id, ""),
        Record::Binding { id, .. } => (5, *id, ""),
    };
    [&[CATALOG_PREFIX, kind], &id.to_be_bytes()[..], name.as_bytes()].concat()
}

pub fn record_value(record: &Record) -> Vec<u8> {
    let mut value = Vec::new();
    ciborium::into_writer(record, &mut value).expect("a record is plain data");
    value
}

pub fn parse_record(value: &[u8]) -> Option<Record> {
    ciborium::from_reader(value).ok()
}
