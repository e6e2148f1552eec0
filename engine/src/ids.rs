//! The ids of shards, leases, sessions, channels and consumers.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Part of the stored format: a queue's key names its shard.
pub const SHARDS: u16 = 16;

/// One opening of a mirrored shard by one leader. A later one has a higher number. Other shards
/// have only the default one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LeaderEpoch(pub u64);

/// Names one client, of a connection or of an operator. It is never reused while a single node runs, or in a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SessionId(pub u64);

/// One opening of a channel number. What is still on its way to a closed channel must not reach
/// the next channel with that number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ChannelId {
    pub number: u16,
    pub generation: u32,
}

/// Unique within its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConsumerId {
    pub channel: ChannelId,
    pub serial: u64,
}

/// For the queues that are not mirrored.
const LOCAL_SHARDS: u16 = 4;
/// Shard numbers are short, so leases that are this far apart share theirs.
const CYCLE: u32 = ((u16::MAX - SHARDS) / LOCAL_SHARDS) as u32;
const SESSION_BITS: u32 = 40;

/// Names a stretch of time in which one node of a cluster serves applications. It ends when the node stops
/// or fails to renew it, and the node's connections and unmirrored queues end with it. A single node
/// has only the default one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LeaseId(pub u32);

impl LeaseId {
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
    pub fn lease_id(self) -> LeaseId {
        LeaseId((self.0 >> SESSION_BITS) as u32)
    }
}
