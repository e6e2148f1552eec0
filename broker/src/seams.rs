//! The three places where a cluster differs from one node. The engine knows only these traits.

use lebre_store::{Batch, Chunk, Loaded, QueueKey, Read};

use crate::attachment::Attachment;
use crate::catalog::{Command, Outcome};
use crate::epoch::Epoch;
use crate::fault::Fault;
use crate::handoff::{Handoff, Parcel, QueueRequest, Report, Request, SessionId, Tenure};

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

    /// From a shard on this node.
    fn report(&self, session: SessionId, report: Report);

    fn whereabouts(&self, _shard: u16) -> Whereabouts {
        Whereabouts::Here
    }

    /// Only a shard that is [`Whereabouts::Led`] is sent one.
    fn attach(&self, _shard: u16, _attachment: Attachment) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whereabouts {
    /// It lasts as long as this node's sessions do.
    Here,
    /// It can move or be lost, so a session needs a [`Tether`](crate::tether::Tether) to it. What
    /// is sent to an earlier tenure is dropped.
    Led(Tenure),
    /// It went with its node.
    Lost,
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
    Attached(Attachment),
    /// Each of the epoch's sessions that used the shard has attached to this tenure.
    AllAttached(Epoch, Tenure),
    /// The epoch's node is not heard, and so is not worth waiting for.
    Unreachable(Epoch),
    /// The catalog no longer has this epoch.
    EpochEnded(Epoch),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadId(pub u64);

impl ShardEvent {
    /// The catalog that the shard must have before it handles this.
    pub fn catalog_index(&self) -> u64 {
        match self {
            Self::Handoff(handoff) => handoff.catalog_index,
            Self::Attached(attachment) => attachment.catalog_index,
            Self::Parcel(Parcel::Transfers(all)) => {
                all.iter().map(|transfer| transfer.catalog_index).max().unwrap_or(0)
            }
            _ => 0,
        }
    }

    /// The size of the messages that it brings.
    pub fn message_bytes(&self) -> usize {
        let appended = |request: &Request| match request {
            Request::Queue(_, QueueRequest::Append(append)) => append.chunk.size(),
            _ => 0,
        };
        match self {
            Self::Handoff(handoff) => handoff.requests.iter().map(appended).sum(),
            Self::Parcel(Parcel::Transfers(all)) => {
                all.iter().flat_map(|transfer| &transfer.chunks).map(Chunk::size).sum()
            }
            _ => 0,
        }
    }
}
