//! Answering queries.

use std::ops::Range;

use bytes::Bytes;
use lebre_engine::data::{
    Chunk, Delayed, DueKey, IdHash, Index, Loaded, Millis, Query, QueueKey, Read, Seq, StoredChunk,
    Tier,
};
use rocksdb::{ColumnFamily, DBRawIterator};

use super::{Database, uncached};
use crate::error::Error;
use crate::format::{self, ChunkValue, Part, Place};

/// Tiny chunks cost more to track than to hold, so each counts as this at least.
const MIN_CHUNK_COST: usize = 256;

pub fn read(database: &Database, read: &Read) -> Result<Loaded, Error> {
    let _reading = database.reading.read();
    let reader = Reader { database, queue: read.queue };
    match &read.query {
        Query::Chunks { range, backwards, max_bytes } => {
            reader.chunks(range.clone(), *backwards, *max_bytes)
        }
        Query::Seek { range, time } => reader.seek(range.clone(), *time).map(Loaded::Seek),
        Query::Due { from, until, max_bytes } => reader.due(*from, *until, *max_bytes),
        Query::Ids(ids) => reader.ids(ids),
    }
}

struct Reader<'a> {
    database: &'a Database,
    queue: QueueKey,
}

impl<'a> Reader<'a> {
    fn damaged(&self, what: &str) -> Error {
        Error::Damaged(format!("{what} in the queue with id {}", self.queue.id))
    }

    /// Without bounds, an iterator would crawl over the neighbours' tombstones.
    fn iterator(
        &self,
        family: &ColumnFamily,
        keys: Range<&[u8]>,
        backwards: bool,
    ) -> DBRawIterator<'a> {
        let mut options = uncached();
        options.set_iterate_range(keys);
        let mut iterator = self.database.db.raw_iterator_cf_opt(family, options);
        if backwards {
            iterator.seek_to_last();
        } else {
            iterator.seek_to_first();
        }
        iterator
    }

    fn chunk_iterator(&self, tier: Tier, range: &Range<Seq>, backwards: bool) -> DBRawIterator<'a> {
        let [start, end] =
            [range.start, range.end].map(|seq| format::chunk_key(self.queue, seq, Part::Messages));
        self.iterator(self.database.chunks(tier), &start[..]..&end[..], backwards)
    }

    fn peek<K>(
        &self,
        iterator: &DBRawIterator<'_>,
        parse: fn(&[u8]) -> Option<K>,
    ) -> Result<Option<K>, Error> {
        iterator.status()?;
        iterator.key().map(|key| parse(key).ok_or_else(|| self.damaged("a stray key"))).transpose()
    }

    fn chunk(&self, bytes: Vec<u8>) -> Result<Chunk, Error> {
        Chunk::try_from(Bytes::from(bytes)).map_err(|error| self.damaged(&error.to_string()))
    }

    fn chunks(
        &self,
        range: Range<Seq>,
        backwards: bool,
        max_bytes: usize,
    ) -> Result<Loaded, Error> {
        let mut iterators = Tier::BOTH.map(|tier| self.chunk_iterator(tier, &range, backwards));
        let mut chunks = Vec::<StoredChunk>::new();
        let mut bytes = 0;
        let mut covered = range;
        loop {
            let [durable, scratch] =
                [0, 1].map(|tier| self.peek(&iterators[tier], format::parse_chunk_key));
            let candidates = Tier::BOTH.into_iter().zip([durable?, scratch?]);
            let candidates = candidates.filter_map(|(tier, key)| Some((key?.0, tier)));
            let nearness = |&(first, _): &(Seq, Tier)| if backwards { !first } else { first };
            let Some((first, tier)) = candidates.min_by_key(nearness) else { break };
            if let Some(last) = chunks.last().filter(|_| bytes >= max_bytes) {
                if backwards {
                    covered.start = last.first;
                } else {
                    covered.end = first;
                }
                break;
            }
            let stored = self.take_chunk(&mut iterators[tier as usize], tier, first, backwards)?;
            bytes += stored.chunk.size().max(MIN_CHUNK_COST);
            chunks.push(stored);
        }
        Ok(Loaded::Chunks { covered, chunks })
    }

    fn take_chunk(
        &self,
        iterator: &mut DBRawIterator<'_>,
        tier: Tier,
        first: Seq,
        backwards: bool,
    ) -> Result<StoredChunk, Error> {
        let mut messages = None;
        let mut marks = None;
        while let Some((_, part)) =
            self.peek(iterator, format::parse_chunk_key)?.filter(|(seq, _)| *seq == first)
        {
            let value = iterator.value().unwrap_or_default();
            match part {
                Part::Messages => messages = Some(self.messages(tier, value)?),
                Part::Marks => marks = Some(value.to_vec()),
            }
            if backwards { iterator.prev() } else { iterator.next() }
        }
        let (enqueued_at, chunk, is_shared) =
            messages.ok_or_else(|| self.damaged("a missing chunk"))?;
        let parse = |value: Vec<u8>| {
            format::parse_marks(&value, chunk.count()).ok_or_else(|| self.damaged("bad marks"))
        };
        let marks = marks.map(parse).transpose()?;
        Ok(StoredChunk { tier, first, enqueued_at, chunk, marks, is_shared })
    }

    /// The time of enqueuing, the chunk, and whether other queues share that.
    fn messages(&self, tier: Tier, value: &[u8]) -> Result<(Millis, Chunk, bool), Error> {
        match format::parse_chunk_value(self.queue.shard, value) {
            Some((enqueued_at, ChunkValue::Own(bytes))) => {
                Ok((enqueued_at, self.chunk(bytes.to_vec())?, false))
            }
            Some((enqueued_at, ChunkValue::Shared(name))) => {
                let (chunk, reference_count) = self.shared_chunk(tier, name)?;
                Ok((enqueued_at, chunk, reference_count > 1))
            }
            None => Err(self.damaged("a missing chunk")),
        }
    }

    /// Also returns how many references it was written with.
    fn shared_chunk(&self, tier: Tier, name: Place) -> Result<(Chunk, usize), Error> {
        let get = |family, key: &[u8]| self.database.db.get_pinned_cf_opt(family, key, &uncached());
        // A member that is installing a copy has the chunks before their lists.
        let list = get(self.database.index(tier), &format::shared_key(name))?;
        let list = list.and_then(|list| format::parse_references(name.queue.shard, &list));
        let (size, references) = list.unwrap_or_default();
        let bytes = format::join_pieces(name, size, |key| {
            get(self.database.chunks(tier), key)?
                .ok_or_else(|| self.damaged("a missing shared chunk"))
        })?;
        Ok((self.chunk(bytes)?, references.len()))
    }

    /// A binary search, since times rise with sequence numbers.
    fn seek(&self, range: Range<Seq>, time: Millis) -> Result<Seq, Error> {
        let Range { start: mut low, end: mut high } = range;
        let mut found = high;
        while low < high {
            let middle = low + (high - low) / 2;
            let mut iterator = self.chunk_iterator(Tier::Durable, &(middle..high), false);
            if let Some((first, _)) = self.peek(&iterator, format::parse_chunk_key)? {
                if self.take_chunk(&mut iterator, Tier::Durable, first, false)?.enqueued_at < time {
                    low = first + 1;
                    continue;
                }
                found = first;
            }
            high = middle;
        }
        Ok(found)
    }

    fn due(&self, from: DueKey, until: Millis, max_bytes: usize) -> Result<Loaded, Error> {
        let start = format::due_key(self.queue, from);
        let end = format::index_bounds(self.queue, Index::Delayed).end;
        let mut iterators = Tier::BOTH
            .map(|tier| self.iterator(self.database.index(tier), &start[..]..&end[..], false));
        let mut messages = Vec::new();
        let mut bytes = 0;
        loop {
            let [durable, scratch] =
                [0, 1].map(|tier| self.peek(&iterators[tier], format::parse_due_key));
            let candidates = Tier::BOTH.into_iter().zip([durable?, scratch?]);
            let next = candidates
                .filter_map(|(tier, key)| Some((key?, tier)))
                .min_by_key(|candidate| candidate.0);
            let Some((key, tier)) = next.filter(|(key, _)| key.due <= until && bytes < max_bytes)
            else {
                return Ok(Loaded::Due { messages, next: next.map(|(key, _)| key) });
            };
            let iterator = &mut iterators[tier as usize];
            let (enqueued_at, returns, first_piece) = iterator
                .value()
                .and_then(format::parse_delayed_value)
                .ok_or_else(|| self.damaged("a bad delayed message"))?;
            let mut pieces = first_piece.to_vec();
            iterator.next();
            while let Some((_, piece)) =
                iterator.item().filter(|(key, _)| format::is_later_piece(key))
            {
                pieces.extend_from_slice(piece);
                iterator.next();
            }
            iterator.status()?;
            let chunk = self.chunk(pieces)?;
            bytes += chunk.size().max(MIN_CHUNK_COST);
            messages.push(Delayed { tier, key, enqueued_at, returns, chunk });
        }
    }

    fn ids(&self, ids: &[IdHash]) -> Result<Loaded, Error> {
        let keys: Vec<_> = ids.iter().map(|id| format::id_key(self.queue, id)).collect();
        let mut found = Vec::new();
        for tier in Tier::BOTH {
            let values =
                self.database.db.batched_multi_get_cf(self.database.index(tier), &keys, false);
            for (id, value) in ids.iter().zip(values) {
                if let Some(value) = value? {
                    let until =
                        format::parse_id_value(&value).ok_or_else(|| self.damaged("a bad id"))?;
                    found.push((*id, until));
                }
            }
        }
        Ok(Loaded::Ids(found))
    }
}
