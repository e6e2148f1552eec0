//! The three places where a cluster differs from one node. The engine knows only these traits.

use lebre_store::{Batch, Loaded, QueueKey, Read};

use crate::catalog::{Command, Outcome};
use crate::fault::Fault;
use crate::handoff::{Handoff, Parcel, SessionId};

pub type Reply<T> = Box<dyn FnOnce(T) + Send>;

/// How a catalog command is committed.
pub trait Committer: Send + Sync {
    /// Commands apply in the order of these calls. Before `reply` runs, the change is durable and
    /// can be seen by every connection, and shards have been told of the queues that it touched.
    fn commit(&self, command: Command, reply: Reply<Result<Outcome, Fault>>);
}

/// How a shard's writes are made durable, and read back.
pub trait Journal: Send + Sync {
    /// Batches complete in order. One that asks for a sync completes only when no crash can lose
    /// it or any batch before it. A batch that cannot be completed never replies.
    fn append(&self, batch: Batch, reply: Reply<()>);

    /// Sees every batch that has completed.
    fn read(&self, read: Read, reply: Reply<Loaded>);
}

/// How a connection, or another shard, reaches a shard.
pub trait Reach: Send + Sync {
    /// A hand-off may be delayed, lost or repeated, if it is resent until a report says that it is
    /// done. Reports must come back once each and in order.
    fn send(&self, shard: u16, handoff: Handoff);

    /// A parcel may be delayed, lost or repeated. Its queue resends it.
    fn forward(&self, parcel: Parcel);

    /// Lets a shard forget a session. No hand-off of that session may arrive after this.
    fn detach(&self, shard: u16, session: SessionId);
}

/// All that happens to a shard, apart from the passing of time.
#[derive(Debug)]
pub enum ShardEvent {
    Handoff(Handoff),
    Parcel(Parcel),
    Detached(SessionId),
    /// The journal has completed the shard's oldest outstanding batch.
    Committed,
    Loaded(ReadId, Loaded),
    /// The catalog has new settings for this queue.
    QueueChanged(QueueKey),
    /// The catalog no longer has this queue.
    QueueRemoved(QueueKey),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadId(pub u64);

impl ShardEvent {
    /// The catalog that the shard must have before it handles this.
    pub fn catalog_index(&self) -> u64 {
        match self {
            Self::Handoff(handoff) => handoff.catalog_index,
            Self::Parcel(Parcel::Transfer(transfer)) => transfer.catalog_index,
            _ => 0,
        }
    }
}
