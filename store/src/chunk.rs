//! Consecutive messages of one queue, in the same bytes in memory, on disk and between nodes.
//!
//! Each message is three little-endian lengths (address `u16`, properties `u32`, body `u32`) and
//! then those three parts.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

const LENGTHS_BYTES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// The exchange and routing key that it was published with.
    pub address: &'a [u8],
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    /// The bytes that it takes in a chunk.
    #[inline]
    pub fn size(&self) -> usize {
        LENGTHS_BYTES + self.address.len() + self.properties.len() + self.body.len()
    }

    #[inline]
    fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let (lengths, mut rest) = bytes.split_first_chunk::<LENGTHS_BYTES>()?;
        let [a0, a1, p0, p1, p2, p3, b0, b1, b2, b3] = *lengths;
        let message = Self {
            address: rest.split_off(..usize::from(u16::from_le_bytes([a0, a1])))?,
            properties: rest.split_off(..u32::from_le_bytes([p0, p1, p2, p3]) as usize)?,
            body: rest.split_off(..u32::from_le_bytes([b0, b1, b2, b3]) as usize)?,
        };
        *bytes = rest;
        Some(message)
    }
}

#[inline]
fn write_head(out: &mut Vec<u8>, address: &[u8], properties: &[u8], body_len: usize) {
    const BOUNDED: &str = "the frame and message size limits bound each part";
    let mut lengths = [0; LENGTHS_BYTES];
    lengths[..2].copy_from_slice(&u16::try_from(address.len()).expect(BOUNDED).to_le_bytes());
    lengths[2..6].copy_from_slice(&u32::try_from(properties.len()).expect(BOUNDED).to_le_bytes());
    lengths[6..].copy_from_slice(&u32::try_from(body_len).expect(BOUNDED).to_le_bytes());
    out.extend_from_slice(&lengths);
    out.extend_from_slice(address);
    out.extend_from_slice(properties);
}

/// One or more whole messages. Immutable, and cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Bytes", try_from = "Bytes")]
pub struct Chunk {
    bytes: Bytes,
    count: u32,
}

impl Chunk {
    /// The size at which a chunk takes no further message.
    pub const FULL_BYTES: usize = 64 * 1024;

    pub fn of(message: &Message<'_>) -> Self {
        let mut builder = ChunkBuilder::with_capacity(message.size());
        builder.push(message);
        builder.finish()
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || Message::read(&mut rest))
    }

    /// The byte offset `count` messages after `offset`, which must start a message.
    pub fn skip(&self, offset: usize, count: u32) -> usize {
        let mut rest = &self.bytes[offset..];
        for _ in 0..count {
            Message::read(&mut rest);
        }
        self.bytes.len() - rest.len()
    }

    /// Up to `max_count` messages from `offset`, ending with the one that reaches `max_bytes`.
    /// `index` is the position of the message at `offset`. The bytes are shared.
    #[must_use]
    pub fn run(&self, index: u32, offset: usize, max_count: u32, max_bytes: usize) -> Self {
        let mut rest = &self.bytes[offset..];
        let available = rest.len();
        if max_count >= self.count - index && max_bytes >= available {
            return Self { bytes: self.bytes.slice(offset..), count: self.count - index };
        }
        let mut count = 0;
        while count < max_count && Message::read(&mut rest).is_some() {
            count += 1;
            if available - rest.len() >= max_bytes {
                break;
            }
        }
        Self { bytes: self.bytes.slice(offset..self.bytes.len() - rest.len()), count }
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
        let mut rest = &bytes[..];
        let mut count = 0;
        while count == 0 || !rest.is_empty() {
            Message::read(&mut rest).ok_or("a chunk ends within a message")?;
            count += 1;
        }
        Ok(Self { bytes, count })
    }
}

#[derive(Debug, Default)]
pub struct ChunkBuilder {
    bytes: Vec<u8>,
    count: u32,
}

impl ChunkBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), count: 0 }
    }

    #[inline]
    pub fn has_room_for(&self, message: &Message<'_>) -> bool {
        self.bytes.len() + message.size() <= Chunk::FULL_BYTES
    }

    #[inline]
    pub fn push(&mut self, message: &Message<'_>) {
        write_head(&mut self.bytes, message.address, message.properties, message.body.len());
        self.bytes.extend_from_slice(message.body);
        self.count += 1;
    }

    pub fn finish(self) -> Chunk {
        // Memory is accounted by length, so a chunk must not pin much more than that.
        let wasteful = self.bytes.len() < self.bytes.capacity() / 2;
        let bytes = if wasteful { Bytes::copy_from_slice(&self.bytes) } else { self.bytes.into() };
        Chunk { bytes, count: self.count }
    }
}

/// A message whose body is still arriving, assembled in place as a chunk of its own.
#[derive(Debug)]
pub struct PartialMessage {
    bytes: Vec<u8>,
    size: usize,
}

impl PartialMessage {
    pub fn new(address: &[u8], properties: &[u8], body_len: usize) -> Self {
        let size = Message { address, properties, body: &[] }.size() + body_len;
        let mut bytes = Vec::with_capacity(size);
        write_head(&mut bytes, address, properties, body_len);
        Self { bytes, size }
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
        Chunk { bytes: self.bytes.into(), count: 1 }
    }
}
