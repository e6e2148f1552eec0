//! What a body holds: a stamp that says which message it is, then random filler.
//!
//! A body depends only on its stamp and the workload, so another process can check it. The filler
//! repeats in a cycle, which lets a publisher reuse its frames and change only the stamps.

use super::Workload;

pub const STAMP_BYTES: usize = 16;
/// How many publishers or routes a stamp can tell apart.
pub const MAX_SOURCES: u16 = 1 << SOURCE_BITS;
const SOURCE_BITS: u32 = 12;
const SEQUENCE_BITS: u32 = 64 - 2 * SOURCE_BITS;
/// A publisher's cycle is at least this long on the wire. It is also the most that one write takes.
const CYCLE_BYTES: usize = 192 * 1024;
const TYPICAL_FRAMING_BYTES: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub publisher: u16,
    pub route: u16,
    /// Counts from 0 for each publisher and route.
    pub sequence: u64,
}

impl Stamp {
    /// The fields in one word, and a hash of it that gives away any damage.
    #[inline]
    pub fn to_bytes(self) -> [u8; STAMP_BYTES] {
        let source = u64::from(self.publisher) << SOURCE_BITS | u64::from(self.route);
        let word = source << SEQUENCE_BITS | self.sequence;
        (u128::from(scramble(word)) << 64 | u128::from(word)).to_le_bytes()
    }

    pub fn parse(bytes: [u8; STAMP_BYTES]) -> Option<Self> {
        let word = u64::from_le_bytes(*bytes.first_chunk()?);
        let source = word >> SEQUENCE_BITS;
        let stamp = Self {
            publisher: u16::try_from(source >> SOURCE_BITS).ok()?,
            route: u16::try_from(source % u64::from(MAX_SOURCES)).ok()?,
            sequence: word % (1 << SEQUENCE_BITS),
        };
        (stamp.to_bytes() == bytes).then_some(stamp)
    }
}

/// The splitmix64 generator's output for a counter. A library's stream could change between
/// releases, and with it the bodies that wait in a backlog.
#[inline]
pub fn scramble(counter: u64) -> u64 {
    let mut bits = counter.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}

pub struct Bodies {
    fillers: Vec<u8>,
    filler_bytes: usize,
    routes: usize,
    /// A power of two, to spare a division for each message.
    period: usize,
}

impl Bodies {
    pub fn new(workload: &Workload) -> Self {
        let routes = usize::from(workload.routes());
        let round_bytes = routes * (workload.body_bytes + TYPICAL_FRAMING_BYTES);
        let period = CYCLE_BYTES.div_ceil(round_bytes).next_power_of_two();
        let filler_bytes = workload.body_bytes - STAMP_BYTES;
        let len = usize::from(workload.publishers) * period * routes * filler_bytes;
        let random_bytes = (1 << 63..).flat_map(|counter| scramble(counter).to_le_bytes());
        Self { fillers: random_bytes.take(len).collect(), filler_bytes, routes, period }
    }

    /// After how many messages a route's filler repeats.
    pub fn period(&self) -> u64 {
        self.period as u64
    }

    pub fn body_bytes(&self) -> usize {
        STAMP_BYTES + self.filler_bytes
    }

    /// What follows a stamp of one of this workload's publishers and routes.
    #[inline]
    pub fn filler(&self, stamp: Stamp) -> &[u8] {
        #[expect(clippy::cast_possible_truncation, reason = "only the low bits are wanted")]
        let phase = stamp.sequence as usize & (self.period - 1);
        let round = usize::from(stamp.publisher) * self.period + phase;
        let index = round * self.routes + usize::from(stamp.route);
        &self.fillers[index * self.filler_bytes..][..self.filler_bytes]
    }

    pub fn body(&self, stamp: Stamp) -> Vec<u8> {
        [&stamp.to_bytes(), self.filler(stamp)].concat()
    }
}
