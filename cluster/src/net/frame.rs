//! The frames that a link's connections carry.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::encoding::malformed;
use crate::version::Version;

/// A version, a kind, a service, a number, and the length of the body.
const HEADER_BYTES: usize = 20;

/// A connection lets other tasks run after it has moved this many bytes.
pub const TURN_BYTES: usize = 256 << 10;

/// A frame's kind, with the one number that it carries beside its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    /// Carries the count of the sender's pings.
    Ping(u64),
    /// Carries the count of the latest ping that the sender has received.
    Pong(u64),
    Heartbeat,
    Cluster(u64),
    /// Shows that the bulk connection works.
    Idle,
    /// The sender is shutting down, and has written all that it had for this connection.
    Goodbye,
    Relay(u64),
    /// Every relayed message up to this one has arrived.
    Ack(u64),
    Cast,
    Open {
        channel: u64,
        service: u8,
    },
    Data(u64),
    /// A channel's data and its end in one.
    Last(u64),
    Close(u64),
}

impl Header {
    pub fn put(self, version: Version, body_bytes: usize, out: &mut BytesMut) {
        let (kind, service, number) = match self {
            Self::Ping(count) => (0, 0, count),
            Self::Pong(count) => (1, 0, count),
            Self::Heartbeat => (2, 0, 0),
            Self::Cluster(id) => (3, 0, id),
            Self::Idle => (4, 0, 0),
            Self::Goodbye => (5, 0, 0),
            Self::Relay(number) => (6, 0, number),
            Self::Ack(number) => (7, 0, number),
            Self::Cast => (8, 0, 0),
            Self::Open { channel, service } => (9, service, channel),
            Self::Data(channel) => (10, 0, channel),
            Self::Last(channel) => (11, 0, channel),
            Self::Close(channel) => (12, 0, channel),
        };
        out.put_u16(version.0);
        out.put_slice(&[kind, service]);
        out.put_u64(number);
        out.put_u64(body_bytes as u64);
    }

    pub(super) fn parse(bytes: &[u8; HEADER_BYTES], expected: Version) -> io::Result<(Self, u64)> {
        let mut bytes = &bytes[..];
        let version = Version(bytes.get_u16());
        if version != expected {
            return Err(malformed(format_args!("a frame of {version} on a link of {expected}")));
        }
        let kind = bytes.get_u8();
        let service = bytes.get_u8();
        let number = bytes.get_u64();
        let header = match kind {
            0 => Self::Ping(number),
            1 => Self::Pong(number),
            2 => Self::Heartbeat,
            3 => Self::Cluster(number),
            4 => Self::Idle,
            5 => Self::Goodbye,
            6 => Self::Relay(number),
            7 => Self::Ack(number),
            8 => Self::Cast,
            9 => Self::Open { channel: number, service },
            10 => Self::Data(number),
            11 => Self::Last(number),
            12 => Self::Close(number),
            _ => return Err(malformed(format_args!("a frame of kind {kind}"))),
        };
        Ok((header, bytes.get_u64()))
    }
}

/// Reads frames. Each body gets a buffer of its own size, so a slice that is kept pins nothing
/// else, and an idle connection holds no buffer.
pub struct Reader<R> {
    source: R,
    version: Version,
    turn_bytes: usize,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(source: R, version: Version) -> Self {
        Self { source, version, turn_bytes: 0 }
    }

    /// Calls `on_progress` whenever bytes arrive, since a large frame takes long.
    pub async fn next(&mut self, on_progress: impl Fn()) -> io::Result<(Header, Bytes)> {
        let mut header = [0; HEADER_BYTES];
        self.source.read_exact(&mut header).await?;
        let (header, length) = Header::parse(&header, self.version)?;
        let mut body = Vec::new();
        let length = usize::try_from(length)
            .ok()
            .filter(|&length| body.try_reserve_exact(length).is_ok())
            .ok_or_else(|| malformed(format_args!("a frame of {length} bytes")))?;
        let mut read = HEADER_BYTES;
        loop {
            on_progress();
            self.turn_bytes += read;
            if self.turn_bytes >= TURN_BYTES {
                self.turn_bytes = 0;
                tokio::task::yield_now().await;
            }
            let missing = length - body.len();
            if missing == 0 {
                return Ok((header, body.into()));
            }
            read = self.source.read_buf(&mut (&mut body).limit(missing)).await?;
            if read == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}
