//! The three places where a cluster differs from one node. The engine knows only these traits.

use crate::catalog::{Command, CommandOutcome};
use crate::data::{Batch, Chunk, Loaded, QueueKey, Read};
use crate::error::Error;
use crate::ids::{LeaderEpoch, LeaseId, SessionId};
use crate::rpc::{EventBatch, Forward, QueueRequest, Request, RequestBatch, Resume};

pub type Reply<T> = Box<dyn FnOnce(T) + Send>;

/// How a catalog command is committed.
pub trait Committer: Send + Sync {
    /// Commands apply in the order of these calls. Before `reply` runs, the change is durable and
    /// can be seen by every connection, and shards have been told of the queues that it touched.
    fn commit(&self, command: Command, reply: Reply<Result<CommandOutcome, Error>>);
}

/// How a shard's writes are made durable, and read back.
pub trait Journal: Send + Sync {
    /// Batches complete in order. One that asks for a sync completes only when no crash can lose
    /// it or any batch before it. A batch that cannot be completed never replies.
    fn append(&self, batch: Batch, reply: Reply<()>);

    /// A read sees every batch that has completed.
    fn read(&self, read: Read, reply: Reply<Loaded>);
}

/// How a client, or another shard, reaches a shard.
pub trait Transport: Send + Sync {
    /// A request batch may be delayed, lost or repeated, if it is resent until an event batch says that
    /// it is done. Event batches must come back once each and in order.
    fn send(&self, shard: u16, batch: RequestBatch);

    /// A forward may be delayed, lost or repeated. Its queue resends it.
    fn forward(&self, forward: Forward);

    /// Lets a shard forget a session. No request batch of that session may arrive after this.
    fn detach(&self, shard: u16, session: SessionId);

    /// Carries the events of a shard on this node to their session.
    fn send_events(&self, session: SessionId, batch: EventBatch);

    fn location(&self, _shard: u16) -> Location {
        Location::Here
    }

    /// Resumes a session on a shard's new leader. Only a shard that is [`Location::Led`] has one.
    fn resume(&self, _shard: u16, _resume: Resume) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// The shard lasts as long as this node's sessions do.
    Here,
    /// The shard can move or be lost, so a client must keep what it needs to resume there. What is
    /// sent to an earlier leader epoch is dropped.
    Led(LeaderEpoch),
    /// The shard has gone with its node.
    Lost,
}

/// What a shard's mailbox takes.
#[derive(Debug)]
pub enum ShardInput {
    RequestBatch(RequestBatch),
    Forward(Forward),
    Detached(SessionId),
    /// The journal has completed the shard's oldest outstanding batch.
    Committed,
    Loaded(ReadId, Loaded),
    /// The catalog has new settings for this queue.
    QueueChanged(QueueKey),
    /// The catalog no longer has this queue.
    QueueRemoved(QueueKey),
    Resumed(Resume),
    /// Each of the lease's sessions that used the shard has resumed in this leader epoch.
    AllResumed(LeaseId, LeaderEpoch),
    /// The lease's node cannot be reached, so the shard need not wait for its sessions to resume.
    Unreachable(LeaseId),
    /// The catalog no longer has this lease.
    LeaseEnded(LeaseId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadId(pub u64);

impl ShardInput {
    /// The catalog that the shard must have before it handles this.
    pub fn catalog_index(&self) -> u64 {
        match self {
            Self::RequestBatch(batch) => batch.catalog_index,
            Self::Resumed(resume) => resume.catalog_index,
            Self::Forward(Forward::Transfers(all)) => {
                all.iter().map(|transfer| transfer.catalog_index).max().unwrap_or(0)
            }
            _ => 0,
        }
    }

    /// The size of the messages that the input brings.
    pub(crate) fn message_bytes(&self) -> usize {
        let appended = |request: &Request| match request {
            Request::Queue(_, QueueRequest::Append(append)) => append.chunk.size(),
            _ => 0,
        };
        match self {
            Self::RequestBatch(batch) => batch.requests.iter().map(appended).sum(),
            Self::Forward(Forward::Transfers(all)) => {
                all.iter().flat_map(|transfer| &transfer.chunks).map(Chunk::size).sum()
            }
            _ => 0,
        }
    }
}
