//! A stretch of time in which one node of a cluster serves clients. It ends when the node stops or
//! loses its lease, and its connections and its own queues end with it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::handoff::{SHARDS, SessionId};

/// For the queues that are not mirrored.
const LOCAL_SHARDS: u16 = 4;
/// Shard numbers are short, so epochs that are this far apart share theirs.
const CYCLE: u32 = ((u16::MAX - SHARDS) / LOCAL_SHARDS) as u32;
const SESSION_BITS: u32 = 40;

/// A single node has only the default one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub u32);

impl Epoch {
    /// The shards that live on its node alone.
    pub fn shards(self) -> Range<u16> {
        let first = SHARDS + u16::try_from(self.0 % CYCLE).unwrap_or(0) * LOCAL_SHARDS;
        first..first + LOCAL_SHARDS
    }

    pub fn session(self, serial: u64) -> SessionId {
        SessionId((u64::from(self.0) << SESSION_BITS) + serial % (1 << SESSION_BITS))
    }
}

impl SessionId {
    pub fn epoch(self) -> Epoch {
        Epoch((self.0 >> SESSION_BITS) as u32)
    }
}
