//! What sessions and shards on different nodes send each other.

use lebre_engine::data::{Chunk, QueueKey};
use lebre_engine::ids::{LeaderEpoch, LeaseId, SessionId};
use lebre_engine::rpc::{
    Append, EventBatch, Forward, PublishSpan, QueueRequest, Request, RequestBatch, Resume, Transfer,
};
use lebre_engine::seams::ShardInput;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum PeerMessage {
    Shard(u16, ShardMessage),
    EventBatch(SessionId, EventBatch),
}

/// A message for a shard.
#[derive(Serialize, Deserialize)]
pub enum ShardMessage {
    /// A batch whose requests have been taken out of it and packed.
    Packed(RequestBatch, Vec<Packed>),
    Resume(Resume),
    AllResumed(LeaseId, LeaderEpoch),
    Detached(SessionId),
    Forward(Forward),
    /// Each distinct chunk once, and the transfers with the positions of their chunks.
    Transfers(Vec<Chunk>, Vec<(Transfer, Vec<usize>)>),
}

#[derive(Serialize, Deserialize)]
pub enum Packed {
    Whole(Request),
    /// Appends the chunk of an earlier request, so that a fan-out sends a body once.
    Again {
        earlier: usize,
        queue: QueueKey,
        publishes: Vec<PublishSpan>,
    },
}

impl ShardMessage {
    pub fn pack(mut request_batch: RequestBatch) -> Self {
        let mut seen = foldhash::HashMap::default();
        let pack = |(index, request): (usize, Request)| match request {
            Request::Queue(queue, QueueRequest::Append(append)) => {
                let bytes = append.chunk.bytes();
                // The map keeps a clone of the bytes, so that no other chunk can get the same
                // address.
                let first = (index, bytes.clone());
                match seen.entry((bytes.as_ptr(), bytes.len())).or_insert(first).0 {
                    earlier if earlier < index => {
                        Packed::Again { earlier, queue, publishes: append.publishes }
                    }
                    _ => Packed::Whole(Request::Queue(queue, QueueRequest::Append(append))),
                }
            }
            other => Packed::Whole(other),
        };
        let requests = request_batch.requests.drain(..).enumerate().map(pack).collect();
        Self::Packed(request_batch, requests)
    }

    pub fn pack_transfers(transfers: Vec<Transfer>) -> Self {
        let mut chunks = Vec::new();
        let mut positions = foldhash::HashMap::default();
        let mut position_of = |chunk: Chunk| {
            *positions.entry((chunk.bytes().as_ptr(), chunk.size())).or_insert_with(|| {
                chunks.push(chunk);
                chunks.len() - 1
            })
        };
        let pack = |mut transfer: Transfer| {
            let positions = transfer.chunks.drain(..).map(&mut position_of).collect();
            (transfer, positions)
        };
        let transfers = transfers.into_iter().map(pack).collect();
        Self::Transfers(chunks, transfers)
    }

    pub fn unpack(self) -> Option<ShardInput> {
        Some(match self {
            Self::Packed(mut request_batch, requests) => {
                for request in requests {
                    request_batch.requests.push(request.unpack(&request_batch.requests)?);
                }
                ShardInput::RequestBatch(request_batch)
            }
            Self::Resume(resume) => ShardInput::Resumed(resume),
            Self::AllResumed(lease_id, leader_epoch) => {
                ShardInput::AllResumed(lease_id, leader_epoch)
            }
            Self::Detached(session) => ShardInput::Detached(session),
            Self::Forward(forward) => ShardInput::Forward(forward),
            Self::Transfers(chunks, transfers) => {
                let unpack = |(transfer, positions): (Transfer, Vec<usize>)| {
                    let own = positions.into_iter().map(|position| chunks.get(position).cloned());
                    Some(Transfer { chunks: own.collect::<Option<_>>()?, ..transfer })
                };
                let transfers = transfers.into_iter().map(unpack).collect::<Option<_>>()?;
                ShardInput::Forward(Forward::Transfers(transfers))
            }
        })
    }
}

impl Packed {
    fn unpack(self, before: &[Request]) -> Option<Request> {
        match self {
            Self::Whole(request) => Some(request),
            Self::Again { earlier, queue, publishes } => {
                let Request::Queue(_, QueueRequest::Append(same)) = before.get(earlier)? else {
                    return None;
                };
                let append = Append { publishes, ..same.clone() };
                Some(Request::Queue(queue, QueueRequest::Append(append)))
            }
        }
    }
}
