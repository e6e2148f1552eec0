//! Consecutive messages of one queue, in the same bytes in memory, on disk and between nodes.
//!
//! Each message is a head of four little-endian fields, and then its address, annotations,
//! properties and body:
//!
//! | Field | Holds |
//! |---|---|
//! | `u16` | The tag of the [`Format`] in the top 4 bits, and the length of the address in the other 12 |
//! | `u16` | The length of the annotations |
//! | `u32` | The length of the properties |
//! | `u32` | The length of the body |
//!
//! The properties of every message in a chunk can be parsed. A publish is validated before it enters
//! a queue, and bytes from a disk or another node become a chunk only through `Chunk::try_from`.

use std::ops::Range;

use bytes::Bytes;
use lebre_codec::{Properties, SyntaxError};
use serde::{Deserialize, Serialize};

const LENGTHS_BYTES: usize = 12;
/// Where the format's tag starts, in the field that it shares with the length of the address. An
/// address is two short strings, so it takes at most 512 bytes.
const FORMAT_SHIFT: u32 = 12;
const ADDRESS_LEN_MASK: u32 = (1 << FORMAT_SHIFT) - 1;

/// The protocol in whose encoding a message's properties and body are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// The properties are the flags and values of an AMQP 0-9-1 content header.
    #[default]
    Amqp091,
}

impl Format {
    /// The stored tag, which is below 16. `from_tag` must know it too.
    #[inline]
    fn tag(self) -> u16 {
        match self {
            Self::Amqp091 => 0,
        }
    }

    #[inline]
    fn from_tag(tag: u32) -> Result<Self, ChunkError> {
        match tag {
            0 => Ok(Self::Amqp091),
            _ => Err(ChunkError::UnknownFormat(tag)),
        }
    }
}

/// Why bytes from a disk or another node are not a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChunkError {
    #[error("a chunk is too large")]
    TooLarge,
    #[error("a chunk ends within a message")]
    Truncated,
    #[error("a message has the unknown format {0}")]
    UnknownFormat(u32),
    #[error("a message's properties cannot be parsed ({0})")]
    Properties(SyntaxError),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message<'a> {
    pub format: Format,
    /// The exchange and routing key that the message was published with.
    pub address: &'a [u8],
    /// The broker's own metadata, which consumers are not shown. Usually empty.
    pub annotations: &'a [u8],
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    pub(crate) const MAX_ANNOTATION_BYTES: usize = u16::MAX as usize;

    /// Keeps the place of a delayed message that has been moved away. Every published message has an
    /// address, so none is equal to this.
    pub(crate) const GAP: Self = Self {
        format: Format::Amqp091,
        address: &[],
        annotations: &[],
        properties: &[],
        body: &[],
    };

    #[inline]
    pub(crate) fn is_gap(&self) -> bool {
        self.size() == LENGTHS_BYTES && self.format == Self::GAP.format
    }

    /// The bytes that the message takes in a chunk.
    #[inline]
    pub fn size(&self) -> usize {
        LENGTHS_BYTES
            + self.address.len()
            + self.annotations.len()
            + self.properties.len()
            + self.body.len()
    }

    #[inline]
    fn read(bytes: &mut &'a [u8]) -> Result<Self, ChunkError> {
        let (lengths, mut rest) =
            bytes.split_first_chunk::<LENGTHS_BYTES>().ok_or(ChunkError::Truncated)?;
        let [a0, a1, n0, n1, p0, p1, p2, p3, b0, b1, b2, b3] = *lengths;
        let tagged_len = u32::from(u16::from_le_bytes([a0, a1]));
        let mut take = |len: u32| rest.split_off(..len as usize).ok_or(ChunkError::Truncated);
        let message = Self {
            format: Format::from_tag(tagged_len >> FORMAT_SHIFT)?,
            address: take(tagged_len & ADDRESS_LEN_MASK)?,
            annotations: take(u16::from_le_bytes([n0, n1]).into())?,
            properties: take(u32::from_le_bytes([p0, p1, p2, p3]))?,
            body: take(u32::from_le_bytes([b0, b1, b2, b3]))?,
        };
        *bytes = rest;
        Ok(message)
    }

    fn validate_properties(&self) -> Result<(), ChunkError> {
        match self.format {
            Format::Amqp091 => {
                Properties::parse(self.properties).map(drop).map_err(ChunkError::Properties)
            }
        }
    }

    /// Writes all that precedes a body of `body_len` bytes.
    #[inline(always)]
    fn write_head(&self, out: &mut Vec<u8>, body_len: usize) {
        assert!(self.address.len() <= ADDRESS_LEN_MASK as usize, "the length would reach the tag");
        let tagged_len = self.format.tag() << FORMAT_SHIFT | narrow::<u16>(self.address.len());
        let mut lengths = [0; LENGTHS_BYTES];
        lengths[..2].copy_from_slice(&tagged_len.to_le_bytes());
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
    T::try_from(len).ok().expect("the limits on frames, annotations and messages bound each length")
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
    pub(crate) const OVERHEAD_BYTES: usize = 256;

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
    pub(crate) fn cost(&self) -> usize {
        self.size() + Self::OVERHEAD_BYTES
    }

    #[inline]
    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || Message::read(&mut rest).ok())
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

    /// Some of the messages, sharing the bytes of this chunk, which `index` must belong to.
    #[must_use]
    pub fn part(&self, index: &ChunkIndex, messages: Range<u32>) -> Self {
        let [start, end] =
            [messages.start, messages.end].map(|position| index.0[position as usize].0 as usize);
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
    type Error = ChunkError;

    fn try_from(bytes: Bytes) -> Result<Self, ChunkError> {
        u32::try_from(bytes.len()).map_err(|_| ChunkError::TooLarge)?;
        let mut rest = &bytes[..];
        let mut count = 0;
        let mut body_bytes = 0;
        // Consecutive messages often have the same properties, which are then parsed once.
        let mut last_valid = None;
        while count == 0 || !rest.is_empty() {
            let message = Message::read(&mut rest)?;
            let encoded = Some((message.format, message.properties));
            if encoded != last_valid && !message.is_gap() {
                message.validate_properties()?;
                last_valid = encoded;
            }
            body_bytes += message.body.len();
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
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), count: 0, body_bytes: 0 }
    }

    #[inline]
    pub fn count(&self) -> u32 {
        self.count
    }

    #[inline]
    pub(crate) fn has_room_for(&self, message: &Message<'_>) -> bool {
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

/// An AMQP 0-9-1 message whose body is still arriving, assembled in place as a chunk of its own.
/// The caller validates the properties before that chunk enters a queue.
#[derive(Debug)]
pub struct PartialMessage {
    bytes: Vec<u8>,
    size: usize,
    body_len: usize,
}

impl PartialMessage {
    pub fn new(address: &[u8], properties: &[u8], body_len: usize) -> Self {
        let head = Message { format: Format::Amqp091, address, properties, ..Message::default() };
        let size = head.size() + body_len;
        let mut bytes = Vec::with_capacity(size);
        head.write_head(&mut bytes, body_len);
        Self { bytes, size, body_len }
    }

    /// The size of the message once it is whole.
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

#[cfg(test)]
mod tests {
    use super::*;

    const MESSAGE: Message<'static> = Message {
        format: Format::Amqp091,
        address: b"\0\x01q",
        annotations: b"\x01",
        properties: b"\x10\0\x02",
        body: b"hi",
    };
    const STORED: &[u8] = b"\x03\0\x01\0\x03\0\0\0\x02\0\0\0\0\x01q\x01\x10\0\x02hi";

    fn reread(messages: &[Message<'_>]) -> Result<u32, ChunkError> {
        let mut builder = ChunkBuilder::default();
        for message in messages {
            builder.push(message);
        }
        Chunk::try_from(Bytes::from(builder.finish())).map(|chunk| chunk.count())
    }

    #[test]
    fn an_amqp_091_message_is_stored_with_the_tag_zero() {
        assert_eq!(Chunk::of(&MESSAGE).bytes(), STORED);
        let chunk = Chunk::try_from(Bytes::from_static(STORED)).unwrap();
        assert!(chunk.messages().eq([MESSAGE]));
    }

    #[test]
    fn an_unknown_format_is_refused() {
        for tag in 1..16 {
            let mut bytes = [STORED, STORED].concat();
            bytes[STORED.len() + 1] = tag << 4;
            let expected = ChunkError::UnknownFormat(tag.into());
            assert_eq!(Chunk::try_from(Bytes::from(bytes)), Err(expected));
        }
    }

    #[test]
    fn only_a_gap_may_have_properties_that_do_not_parse() {
        assert_eq!(reread(&[Message::GAP, MESSAGE, Message::GAP, MESSAGE]), Ok(4));
        let faults: [(&[u8], _); 3] = [
            (b"", SyntaxError::Truncated),
            (b"\0\0\0", SyntaxError::TrailingBytes),
            (b"\0\x01", SyntaxError::UnknownProperties),
        ];
        for (properties, fault) in faults {
            let damaged = Message { properties, ..MESSAGE };
            for before in [&[][..], &[MESSAGE], &[Message::GAP]] {
                assert_eq!(
                    reread(&[before, &[damaged]].concat()),
                    Err(ChunkError::Properties(fault))
                );
            }
        }
    }
}
