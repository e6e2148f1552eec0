//! What is published: a body that says which message it is, and the properties a feature needs.

use lebre_codec::{Properties, TableBuilder};

use crate::error::Fault;
use crate::load::body::{STAMP_BYTES, Stamp, scramble};

pub const BODY_BYTES: usize = 64;
pub const HOUR_MS: i64 = 3_600_000;
pub const PRIORITIES: u64 = 11;
pub const FILTER_VALUES: &[u8] = b"0123456789";
const SHORT_DELAY_MS: i64 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    None,
    /// The priorities in rotation, so that no two neighbours share one.
    Priority,
    Expiration(&'static str),
    /// Delays scattered from one hour to two.
    LongDelay,
    ShortDelay,
    NewId,
    /// The id of any of the first `among` messages.
    OldId {
        among: u64,
    },
    /// The filter values in rotation.
    FilterValue,
}

impl Mark {
    /// Replaces `out`. `scratch` is kept between messages to spare an allocation.
    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "the remainders are small")]
    pub fn write_properties(self, sequence: u64, scratch: &mut TableBuilder, out: &mut Vec<u8>) {
        let mut properties = Properties { delivery_mode: Some(2), ..Default::default() };
        let headers = std::mem::take(scratch).clear();
        *scratch = match self {
            Self::None => headers,
            Self::Priority => {
                properties.priority = Some((sequence % PRIORITIES) as u8);
                headers
            }
            Self::Expiration(milliseconds) => {
                properties.expiration = Some(milliseconds.as_bytes());
                headers
            }
            Self::LongDelay => {
                let extra = scramble(sequence).cast_signed().rem_euclid(HOUR_MS);
                headers.integer("x-delay", HOUR_MS + extra)
            }
            Self::ShortDelay => headers.integer("x-delay", SHORT_DELAY_MS),
            Self::NewId => with_id(headers, sequence),
            Self::OldId { among } => with_id(headers, scramble(sequence) % among),
            Self::FilterValue => {
                let value = FILTER_VALUES[sequence as usize % FILTER_VALUES.len()];
                headers.string("x-stream-filter-value", [value])
            }
        };
        properties.headers = Some(scratch.as_table()).filter(|table| !table.as_bytes().is_empty());
        out.clear();
        properties.write(out);
    }
}

fn with_id(headers: TableBuilder, id: u64) -> TableBuilder {
    headers.integer("x-deduplication-header", id.cast_signed())
}

/// A stamp, then filler that does not compress.
#[inline]
pub fn body(sequence: u64) -> [u8; BODY_BYTES] {
    let mut body = [0; BODY_BYTES];
    let (stamp, filler) = body.split_at_mut(STAMP_BYTES);
    stamp.copy_from_slice(&Stamp { publisher: 0, route: 0, sequence }.to_bytes());
    for (word, counter) in filler.chunks_exact_mut(8).zip(1 << 63 | sequence << 3..) {
        word.copy_from_slice(&scramble(counter).to_le_bytes());
    }
    body
}

/// Which message this is, if it is undamaged.
#[inline]
pub fn identify(received: &[u8]) -> Result<u64, Fault> {
    if received.len() != BODY_BYTES {
        return Err(Fault::WrongSize { sent: BODY_BYTES, got: received.len() as u64 });
    }
    let Stamp { publisher, sequence, .. } =
        received.first_chunk().copied().and_then(Stamp::parse).ok_or(Fault::DamagedStamp)?;
    let is_whole = received == body(sequence);
    is_whole.then_some(sequence).ok_or(Fault::DamagedFiller { publisher, sequence })
}
