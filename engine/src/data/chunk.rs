//! Consecutive messages of one queue, in the same bytes in memory, on disk and between nodes.
//!
//! Each message is four little-endian lengths (address `u16`, notes `u16`, properties `u32`, body
//! `u32`) and then those four parts.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

const LENGTHS_BYTES: usize = 12;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message<'a> {
    /// The exchange and routing key that it was published with.
    pub address: &'a [u8],
    /// What the broker knows of it and consumers are not shown. Usually empty.
    pub annotations: &'a [u8],
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    pub const MAX_ANNOTATION_BYTES: usize = u16::MAX as usize;

    /// The bytes that it takes in a chunk.
    #[inline]
    pub fn size(&self) -> usize {
        LENGTHS_BYTES
            + self.address.len()
            + self.annotations.len()
            + self.properties.len()
            + self.body.len()
    }

    #[inline]
    fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let (lengths, mut rest) = bytes.split_first_chunk::<LENGTHS_BYTES>()?;
        let [a0, a1, n0, n1, p0, p1, p2, p3, b0, b1, b2, b3] = *lengths;
        let message = Self {
            address: rest.split_off(..usize::from(u16::from_le_bytes([a0, a1])))?,
            annotations: rest.split_off(..usize::from(u16::from_le_bytes([n0, n1])))?,
            properties: rest.split_off(..u32::from_le_bytes([p0, p1, p2, p3]) as usize)?,
            body: rest.split_off(..u32::from_le_bytes([b0, b1, b2, b3]) as usize)?,
        };
        *bytes = rest;
        Some(message)
    }

    /// Writes all that precedes a body of `body_len` bytes.
    #[inline(always)]
    fn write_head(&self, out: &mut Vec<u8>, body_len: usize) {
        let mut lengths = [0; LENGTHS_BYTES];
        lengths[..2].copy_from_slice(&narrow::<u16>(self.address.len()).to_le_bytes());
        lengths[2..4].copy_from_slice(&narrow::<u16>(self.annotations.len()).to_le_bytes());
        lengths[4..8].copy_from_slice(&narrow::<u32>(self.properties.len()).to_le_bytes());
        lengths[8..].copy_from_slice(&narrow::<u32>(body_len).to_le_bytes());
        out.extend_from_slice(&lengths);
        out.extend_from_slice(self.address);
        if !self.annotations.is_empty() {
            out.extend_from_slice(self.annotations);
        }
        out.extend_from_slice(self.properties);
    }
}

#[inline]
fn narrow<T: TryFrom<usize>>(len: usize) -> T {
    T::try_from(len).ok().expect("the limits on frames, notes and messages bound each length")
}

/// One or more whole messages. Immutable, and cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Bytes", try_from = "Bytes")]
pub struct Chunk {
    bytes: Bytes,
    count: u32,
    body_bytes: u32,
}

/// Where each message of a chunk starts, and the body bytes before it. One more entry ends it.
#[derive(Clone, Debug)]
pub struct ChunkIndex(Box<[(u32, u32)]>);

impl ChunkIndex {
    pub fn body_bytes(&self, messages: &Range<u32>) -> u32 {
        self.0[messages.end as usize].1 - self.0[messages.start as usize].1
    }

    /// The start of `messages`, ending with the one that reaches `max_bytes`.
    pub fn fit(&self, messages: Range<u32>, max_bytes: usize) -> Range<u32> {
        let starts = &self.0[messages.start as usize..messages.end as usize];
        let count =
            starts.partition_point(|(offset, _)| ((offset - starts[0].0) as usize) < max_bytes);
        messages.start..messages.start + narrow::<u32>(count)
    }
}

impl Chunk {
    /// The size at which a chunk takes no further message.
    pub const FULL_BYTES: usize = 64 * 1024;

    /// About what tracking a chunk takes, beyond its bytes.
    pub const OVERHEAD_BYTES: usize = 256;

    /// A larger chunk is always stored in pieces, because a compaction or a read holds a whole value of
    /// each table that it goes through.
    pub const MAX_WHOLE_BYTES: usize = 2 * 1024 * 1024;
    pub const PIECE_BYTES: usize = 512 * 1024;

    pub fn piece_count(chunk_bytes: usize) -> usize {
        chunk_bytes / Self::PIECE_BYTES + 1
    }

    pub fn of(message: &Message<'_>) -> Self {
        let mut builder = ChunkBuilder::with_capacity(message.size());
        builder.push(message);
        builder.finish()
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn body_bytes(&self) -> u32 {
        self.body_bytes
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// What the chunk takes of a publisher's credit, and of a shard's memory.
    pub fn cost(&self) -> usize {
        self.size() + Self::OVERHEAD_BYTES
    }

    #[inline]
    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || Message::read(&mut rest))
    }

    pub fn index(&self) -> ChunkIndex {
        let mut entries = Vec::with_capacity(self.count as usize + 1);
        let mut offset = 0;
        let mut body_bytes = 0;
        entries.push((0, 0));
        for message in self.messages() {
            offset += message.size();
            body_bytes += message.body.len();
            entries.push((narrow(offset), narrow(body_bytes)));
        }
        ChunkIndex(entries.into())
    }

    /// Some of its messages, sharing its bytes. `index` must be its own.
    #[must_use]
    pub fn part(&self, index: &ChunkIndex, messages: Range<u32>) -> Self {
        let [start, end] = [messages.start, messages.end].map(|it| index.0[it as usize].0 as usize);
        let count = messages.end - messages.start;
        let body_bytes = index.body_bytes(&messages);
        Self { bytes: self.bytes.slice(start..end), count, body_bytes }
    }
}

impl From<Chunk> for Bytes {
    fn from(chunk: Chunk) -> Self {
        chunk.bytes
    }
}

impl TryFrom<Bytes> for Chunk {
    type Error = &'static str;

    fn try_from(bytes: Bytes) -> Result<Self, Self::Error> {
        u32::try_from(bytes.len()).map_err(|_| "a chunk is too large")?;
        let mut rest = &bytes[..];
        let mut count = 0;
        let mut body_bytes = 0;
        while count == 0 || !rest.is_empty() {
            body_bytes +=
                Message::read(&mut rest).ok_or("a chunk ends within a message")?.body.len();
            count += 1;
        }
        Ok(Self { bytes, count, body_bytes: narrow(body_bytes) })
    }
}

#[derive(Debug, Default)]
pub struct ChunkBuilder {
    bytes: Vec<u8>,
    count: u32,
    body_bytes: usize,
}

impl ChunkBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), count: 0, body_bytes: 0 }
    }

    #[inline]
    pub fn count(&self) -> u32 {
        self.count
    }

    #[inline]
    pub fn has_room_for(&self, message: &Message<'_>) -> bool {
        self.bytes.len() + message.size() <= Chunk::FULL_BYTES
    }

    #[inline(always)]
    pub fn push(&mut self, message: &Message<'_>) {
        message.write_head(&mut self.bytes, message.body.len());
        self.bytes.extend_from_slice(message.body);
        self.count += 1;
        self.body_bytes += message.body.len();
    }

    pub fn finish(self) -> Chunk {
        // Memory is accounted by length, so a chunk must not pin much more than that.
        let wasteful = self.bytes.len() < self.bytes.capacity() / 2;
        let bytes = if wasteful { Bytes::copy_from_slice(&self.bytes) } else { self.bytes.into() };
        Chunk { bytes, count: self.count, body_bytes: narrow(self.body_bytes) }
    }
}

/// A message whose body is still arriving, assembled in place as a chunk of its own.
#[derive(Debug)]
pub struct PartialMessage {
    bytes: Vec<u8>,
    size: usize,
    body_len: usize,
}

impl PartialMessage {
    pub fn new(address: &[u8], properties: &[u8], body_len: usize) -> Self {
        let head = Message { address, properties, ..Message::default() };
        let size = head.size() + body_len;
        let mut bytes = Vec::with_capacity(size);
        head.write_head(&mut bytes, body_len);
        Self { bytes, size, body_len }
    }

    /// Its size once it is whole.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn missing_bytes(&self) -> usize {
        self.size - self.bytes.len()
    }

    /// Adds to the body. Returns false, and adds nothing, if that is more than was missing.
    #[must_use]
    pub fn extend(&mut self, body: &[u8]) -> bool {
        let fits = body.len() <= self.missing_bytes();
        if fits {
            self.bytes.extend_from_slice(body);
        }
        fits
    }

    pub fn finish(self) -> Chunk {
        assert_eq!(self.missing_bytes(), 0, "only a whole message makes a chunk");
        Chunk { bytes: self.bytes.into(), count: 1, body_bytes: narrow(self.body_len) }
    }
}
