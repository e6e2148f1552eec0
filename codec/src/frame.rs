//! Framing: a type, a channel and a length around each payload.

use crate::wire::length;

/// The bytes before a payload.
pub const HEAD_BYTES: usize = 7;
/// The bytes around a payload.
pub const OVERHEAD_BYTES: usize = HEAD_BYTES + 1;
/// The byte that closes every frame.
pub const END: u8 = 0xCE;
pub const HEARTBEAT: [u8; 8] = [FrameKind::Heartbeat as u8, 0, 0, 0, 0, 0, 0, END];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

/// After any of these, the start of the next frame cannot be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("type {kind}, frame of {size} bytes is over the limit of {max}")]
    TooLarge { kind: u8, size: usize, max: usize },
    #[error("type {kind}, invalid frame end marker {end:#04x}")]
    BadEnd { kind: u8, end: u8 },
    #[error("type {kind}, unknown frame")]
    UnknownKind { kind: u8 },
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input`, or `None` until all of it has arrived. An oversized
    /// frame is refused on its first seven bytes.
    #[inline]
    pub fn parse(input: &'a [u8], max_payload: usize) -> Result<Option<Self>, FrameError> {
        let Some((head, rest)) = input.split_first_chunk::<HEAD_BYTES>() else {
            return Ok(None);
        };
        let kind = head[0];
        let channel = u16::from_be_bytes([head[1], head[2]]);
        let size = u32::from_be_bytes([head[3], head[4], head[5], head[6]]) as usize;
        if size > max_payload {
            return Err(FrameError::TooLarge { kind, size, max: max_payload });
        }
        match rest.get(size) {
            None => return Ok(None),
            Some(&END) => {}
            Some(&end) => return Err(FrameError::BadEnd { kind, end }),
        }
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            _ => return Err(FrameError::UnknownKind { kind }),
        };
        Ok(Some(Self { kind, channel, payload: &rest[..size] }))
    }

    /// Whether the payload has room for the fixed fields of its kind. A heartbeat has none.
    #[inline]
    pub fn has_plausible_size(&self) -> bool {
        match self.kind {
            FrameKind::Method => self.payload.len() >= 4,
            FrameKind::Header => self.payload.len() >= 12,
            FrameKind::Body => true,
            FrameKind::Heartbeat => self.payload.is_empty(),
        }
    }

    /// The bytes that this frame takes on the wire.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.payload.len() + OVERHEAD_BYTES
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&head(self.kind, self.channel, self.payload.len()));
        out.extend_from_slice(self.payload);
        out.push(END);
    }
}

/// What precedes a payload of `len` bytes. [`END`] must follow the payload.
#[inline]
pub fn head(kind: FrameKind, channel: u16, len: usize) -> [u8; HEAD_BYTES] {
    let channel = channel.to_be_bytes();
    let len = length(len);
    [kind as u8, channel[0], channel[1], len[0], len[1], len[2], len[3]]
}

/// Writes a frame around what `payload` appends.
#[inline]
pub(crate) fn write_with(
    out: &mut Vec<u8>,
    kind: FrameKind,
    channel: u16,
    payload: impl FnOnce(&mut Vec<u8>),
) {
    out.extend_from_slice(&head(kind, channel, 0));
    let start = out.len();
    payload(out);
    let len = length(out.len() - start);
    out[start - len.len()..start].copy_from_slice(&len);
    out.push(END);
}
