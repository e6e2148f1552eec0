//! Reading part of a backlog.

use std::ops::Range;

use bytes::Bytes;
use rocksdb::{DBRawIterator, ReadOptions};

use crate::batch::{QueueKey, Seq, Tier};
use crate::chunk::Chunk;
use crate::database::Database;
use crate::error::Error;
use crate::format::{self, Part};

/// Asks for the chunks that start in `range`, up to the one that reaches `max_bytes`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub queue: QueueKey,
    pub range: Range<Seq>,
    pub max_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredChunk {
    pub tier: Tier,
    pub first: Seq,
    pub chunk: Chunk,
    pub settled: Vec<Range<u32>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loaded {
    pub queue: QueueKey,
    /// The start of the range asked for. `chunks` is all that it holds, in order.
    pub covered: Range<Seq>,
    pub chunks: Vec<StoredChunk>,
}

pub fn read(database: &Database, read: &Read) -> Result<Loaded, Error> {
    let mut cursors = [Tier::Durable, Tier::Scratch].map(|tier| Cursor::new(database, tier, read));
    let mut chunks = Vec::new();
    let mut bytes = 0;
    let end = loop {
        let (first, cursor) = match [cursors[0].peek()?, cursors[1].peek()?] {
            [Some(durable), Some(scratch)] if scratch < durable => (scratch, &mut cursors[1]),
            [Some(durable), _] => (durable, &mut cursors[0]),
            [None, Some(scratch)] => (scratch, &mut cursors[1]),
            [None, None] => break read.range.end,
        };
        if bytes >= read.max_bytes {
            break first;
        }
        let stored = cursor.take(first)?;
        // Tiny chunks cost more to track than to hold.
        bytes += stored.chunk.size().max(256);
        chunks.push(stored);
    };
    Ok(Loaded { queue: read.queue, covered: read.range.start..end, chunks })
}

struct Cursor<'a> {
    iterator: DBRawIterator<'a>,
    queue: QueueKey,
    tier: Tier,
}

impl<'a> Cursor<'a> {
    fn new(database: &'a Database, tier: Tier, read: &Read) -> Self {
        let mut options = ReadOptions::default();
        // Without the bound, the iterator would crawl over the next queue's tombstones.
        options.set_iterate_upper_bound(format::chunk_key(
            read.queue,
            read.range.end,
            Part::Messages,
        ));
        options.fill_cache(false);
        let mut iterator = database.db.raw_iterator_cf_opt(database.family(tier), options);
        iterator.seek(format::chunk_key(read.queue, read.range.start, Part::Messages));
        Self { iterator, queue: read.queue, tier }
    }

    fn damaged(&self, what: &str) -> Error {
        Error::Damaged(format!("{what} in the queue with id {}", self.queue.id))
    }

    fn peek(&self) -> Result<Option<Seq>, Error> {
        self.iterator.status()?;
        let parse = |key| format::parse_chunk_key(key).ok_or_else(|| self.damaged("a stray key"));
        self.iterator.key().map(parse).transpose()
    }

    fn take(&mut self, first: Seq) -> Result<StoredChunk, Error> {
        let bytes = Bytes::copy_from_slice(self.iterator.value().unwrap_or_default());
        let chunk = Chunk::try_from(bytes).map_err(|fault| self.damaged(fault))?;
        self.iterator.next();
        let mut settled = Vec::new();
        if let Some((key, value)) = self.iterator.item()
            && key == format::chunk_key(self.queue, first, Part::Settled)
        {
            settled = format::parse_settled(value, chunk.count())
                .ok_or_else(|| self.damaged("a bad record of settled messages"))?;
            self.iterator.next();
        }
        Ok(StoredChunk { tier: self.tier, first, chunk, settled })
    }
}
