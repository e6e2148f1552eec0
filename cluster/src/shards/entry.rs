//! A journal batch as a Raft entry: its writes, and after them each distinct chunk once. So a
//! fan-out costs one body, and a replica slices the chunks out without a copy.

use std::io;

use bytes::Bytes;
use futures_lite::future::Boxed;
use lebre_engine::data::records::Record;
use lebre_engine::data::{
    Batch, Chunk, ChunkError, Delayed, DueKey, Millis, QueueKey, QueueUpdate, Seq, Tier, Write,
};
use serde::{Deserialize, Serialize};

use crate::ids::Proposal;
use crate::storage::Interpreter;
use crate::version::{Version, VersionRange};

#[derive(Default, Serialize, Deserialize)]
struct Head {
    updates: Vec<(QueueKey, Vec<Step>)>,
    chunk_sizes: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
enum Step {
    PutChunk { first: Seq, enqueued_at: Millis, chunk: usize },
    Other(Write),
    PutDelayed { key: DueKey, enqueued_at: Millis, returns: u32, chunk: usize },
}

pub struct Builder {
    version: Version,
    head: Head,
    chunks: Vec<Chunk>,
    /// Each chunk's place, by where its bytes are in memory.
    places: foldhash::HashMap<(usize, usize), usize>,
    size: usize,
}

impl Builder {
    pub fn new(version: Version) -> Self {
        let places = foldhash::HashMap::default();
        Self { version, head: Head::default(), chunks: Vec::new(), places, size: 0 }
    }

    /// The approximate size of the entry.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn add(&mut self, batch: Batch) {
        assert!(batch.catalog.is_empty(), "a shard's journal never writes to the catalog");
        for QueueUpdate { queue, writes } in batch.queues {
            let steps = writes.into_iter().map(|write| self.step(write)).collect();
            self.head.updates.push((queue, steps));
        }
    }

    fn step(&mut self, write: Write) -> Step {
        self.size += size_of::<Step>();
        match write {
            Write::PutChunk { tier: Tier::Durable, first, enqueued_at, chunk } => {
                Step::PutChunk { first, enqueued_at, chunk: self.place_of(chunk) }
            }
            Write::PutDelayed(Delayed {
                tier: Tier::Durable,
                key,
                enqueued_at,
                returns,
                chunk,
            }) => Step::PutDelayed { key, enqueued_at, returns, chunk: self.place_of(chunk) },
            other => Step::Other(other),
        }
    }

    fn place_of(&mut self, chunk: Chunk) -> usize {
        let address = (chunk.bytes().as_ptr().addr(), chunk.size());
        *self.places.entry(address).or_insert_with(|| {
            self.size += chunk.size();
            self.head.chunk_sizes.push(chunk.size());
            self.chunks.push(chunk);
            self.chunks.len() - 1
        })
    }

    pub fn finish(self) -> Proposal {
        let mut bytes = Vec::with_capacity(self.size + 4);
        bytes.extend_from_slice(&self.version.tag());
        bytes.extend_from_slice(&crate::encoding::encode(&self.head));
        self.chunks.iter().for_each(|chunk| bytes.extend_from_slice(chunk.bytes()));
        Proposal(bytes.into())
    }
}

/// The writes of the entry at `index`.
pub fn decode(index: u64, proposal: &Proposal, known: VersionRange) -> io::Result<Batch> {
    parse(&proposal.body(index, known)?)
        .map_err(|cause| io::Error::other(format!("entry {index} is unreadable: {cause}")))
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
}

pub fn parse(bytes: &Bytes) -> Result<Batch, ParseError> {
    let (head, rest) = postcard::take_from_bytes::<Head>(bytes)?;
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
        Step::Other(write) => Ok(write),
    };
    let mut batch = Batch::default();
    for (queue, steps) in head.updates {
        let writes = steps.into_iter().map(write).collect::<Result<_, _>>()?;
        batch.queues.push(QueueUpdate { queue, writes });
    }
    Ok(batch)
}

pub struct ShardMachine {
    pub versions: VersionRange,
}

impl Interpreter for ShardMachine {
    fn apply(&mut self, entries: Vec<(u64, Option<Proposal>)>) -> Boxed<io::Result<Vec<Batch>>> {
        let batch = |(index, proposal): (u64, Option<Proposal>)| {
            proposal.map(|proposal| decode(index, &proposal, self.versions))
        };
        Box::pin(std::future::ready(entries.into_iter().filter_map(batch).collect()))
    }

    fn restore(&mut self, _: Option<u64>, _: Vec<Record>) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_of_a_later_version_is_named_even_if_it_would_parse() {
        let proposal = Builder::new(Version(4)).finish();
        assert_eq!(decode(7, &proposal, VersionRange::new(4, 5)).unwrap(), Batch::default());
        let error = decode(7, &proposal, VersionRange::new(3, 3)).unwrap_err().to_string();
        assert!(error.starts_with("entry 7 is in version 4 of the cluster protocol"), "{error}");
    }

    #[test]
    fn an_entry_with_a_bad_chunk_says_what_is_wrong_with_it() {
        let mut builder = Builder::new(Version(4));
        builder.head.chunk_sizes.push(1);
        let proposal = Proposal([&builder.finish().0[..], &[0]].concat().into());
        let error = decode(7, &proposal, VersionRange::new(4, 4)).unwrap_err().to_string();
        assert_eq!(error, "entry 7 is unreadable: a chunk ends within a message");
    }
}
