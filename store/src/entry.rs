//! Batches as the body of a log entry: their writes, then each distinct chunk once, and last any
//! writes to the catalog. So a fan-out costs one body, and a reader slices the chunks out without a
//! copy.

use std::borrow::Cow;

use bytes::Bytes;
use lebre_engine::data::{
    Batch, Chunk, ChunkError, Delayed, DueKey, Millis, QueueKey, QueueUpdate, Seq, Tier, Write,
};
use serde::{Deserialize, Serialize};

use crate::format;

#[derive(Default, Serialize, Deserialize)]
struct Head<'a> {
    updates: Vec<(QueueKey, Vec<Step<'a>>)>,
    chunk_sizes: Vec<usize>,
}

/// A write, in which a durable chunk is replaced by its place among the entry's chunks.
#[derive(Serialize, Deserialize)]
enum Step<'a> {
    PutChunk { first: Seq, enqueued_at: Millis, chunk: usize },
    Other(Cow<'a, Write>),
    PutDelayed { key: DueKey, enqueued_at: Millis, returns: u32, chunk: usize },
}

/// Why bytes are not an entry.
#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("its writes cannot be parsed ({0})")]
    Head(#[from] postcard::Error),
    #[error("it lacks a chunk")]
    MissingChunk,
    #[error(transparent)]
    Chunk(#[from] ChunkError),
    #[error("its writes to the catalog cannot be parsed")]
    Catalog,
}

#[derive(Default)]
struct Chunks<'a> {
    distinct: Vec<&'a Chunk>,
    /// Each chunk's place, by where its bytes are in memory.
    places: foldhash::HashMap<(usize, usize), usize>,
}

impl<'a> Chunks<'a> {
    fn step(&mut self, write: &'a Write) -> Step<'a> {
        match *write {
            Write::PutChunk { tier: Tier::Durable, first, enqueued_at, ref chunk } => {
                Step::PutChunk { first, enqueued_at, chunk: self.place_of(chunk) }
            }
            Write::PutDelayed(Delayed {
                tier: Tier::Durable,
                key,
                enqueued_at,
                returns,
                ref chunk,
            }) => Step::PutDelayed { key, enqueued_at, returns, chunk: self.place_of(chunk) },
            _ => Step::Other(Cow::Borrowed(write)),
        }
    }

    fn place_of(&mut self, chunk: &'a Chunk) -> usize {
        let address = (chunk.bytes().as_ptr().addr(), chunk.size());
        *self.places.entry(address).or_insert_with(|| {
            self.distinct.push(chunk);
            self.distinct.len() - 1
        })
    }
}

/// The parts of a body that has the batches' writes to the catalog, and those to queues that
/// `is_logged` selects.
pub fn encode(batches: &[Batch], is_logged: impl Fn(&Write) -> bool) -> Vec<Bytes> {
    let mut head = Head::default();
    let mut chunks = Chunks::default();
    for QueueUpdate { queue, writes } in batches.iter().flat_map(|batch| &batch.queues) {
        let logged = writes.iter().filter(|write| is_logged(write));
        head.updates.push((*queue, logged.map(|write| chunks.step(write)).collect()));
    }
    head.chunk_sizes.extend(chunks.distinct.iter().map(|chunk| chunk.size()));
    let head = postcard::to_extend(&head, Vec::with_capacity(128)).expect("writes are plain data");
    let mut parts = Vec::with_capacity(chunks.distinct.len() + 1);
    parts.push(head.into());
    parts.extend(chunks.distinct.into_iter().map(|chunk| chunk.bytes().clone()));
    let catalog: Vec<_> = batches.iter().flat_map(|batch| &batch.catalog).collect();
    if !catalog.is_empty() {
        // Records gain fields over time, which CBOR allows and postcard does not.
        let mut bytes = Vec::new();
        format::write_cbor(&mut bytes, &catalog);
        parts.push(bytes.into());
    }
    parts
}

pub fn parse(bytes: &Bytes) -> Result<Batch, ParseError> {
    let (head, rest) = postcard::take_from_bytes::<Head<'_>>(bytes)?;
    let mut rest = bytes.slice(bytes.len() - rest.len()..);
    let mut chunks = Vec::new();
    for size in head.chunk_sizes {
        if size > rest.len() {
            return Err(ParseError::MissingChunk);
        }
        chunks.push(Chunk::try_from(rest.split_to(size))?);
    }
    let chunk_at = |place: usize| chunks.get(place).cloned().ok_or(ParseError::MissingChunk);
    let tier = Tier::Durable;
    let write = |step| match step {
        Step::PutChunk { first, enqueued_at, chunk } => {
            chunk_at(chunk).map(|chunk| Write::PutChunk { tier, first, enqueued_at, chunk })
        }
        Step::PutDelayed { key, enqueued_at, returns, chunk } => chunk_at(chunk)
            .map(|chunk| Write::PutDelayed(Delayed { tier, key, enqueued_at, returns, chunk })),
        Step::Other(write) => Ok(Cow::into_owned(write)),
    };
    let mut batch = Batch::default();
    for (queue, steps) in head.updates {
        let writes = steps.into_iter().map(write).collect::<Result<_, _>>()?;
        batch.queues.push(QueueUpdate { queue, writes });
    }
    if !rest.is_empty() {
        batch.catalog = format::parse_cbor(&rest).ok_or(ParseError::Catalog)?;
    }
    Ok(batch)
}
