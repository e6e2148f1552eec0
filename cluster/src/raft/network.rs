//! How a replica reaches the others of its group.
//!
//! The timeouts that openraft suggests are ignored. For appends it suggests one heartbeat interval,
//! which a large entry or a slow sync outlasts, and each retry would add to the load. The link
//! notices a peer that is gone; the timeouts here are for a replica that is stuck.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;
use std::{io, iter};

use futures_lite::{Stream, StreamExt, stream};
use lebre_engine::data::records::Name;
use openraft::BasicNode;
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
    RaftNetworkFactory,
};
use openraft::raft::{
    AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;

use super::append;
use super::guard::Guard;
use super::snapshot::{self, Copies};
use super::wire::{Append, Appended, Request, Target};
use crate::encoding::{decode, encode};
use crate::ids::{Group, ReplicaId, Types};
use crate::net::channel::Channel;
use crate::net::link::TrafficClass;
use crate::net::{Mesh, Service};
use crate::snapshot::{RetentionFloor, SnapshotData};

const BACKOFF: Duration = Duration::from_millis(50);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

type Rpc<T> = Result<T, RPCError<Types>>;
/// Gives the last index that a replica has acknowledged to this one.
type Matched = Arc<dyn Fn(ReplicaId) -> Option<u64> + Send + Sync>;

/// The network of one group, with which openraft reaches the group's other replicas.
#[derive(Clone)]
pub struct Network {
    pub(super) mesh: Mesh,
    pub(super) guard: Arc<dyn Guard>,
    pub(super) matched: Matched,
    pub(super) group: Group,
    pub(super) copies: Arc<Copies>,
    pub retention_floor: RetentionFloor,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = ReplicaLink;

    async fn new_client(&mut self, replica: ReplicaId, node: &BasicNode) -> ReplicaLink {
        ReplicaLink {
            mesh: self.mesh.clone(),
            guard: self.guard.clone(),
            matched: self.matched.clone(),
            copies: self.copies.clone(),
            retention_floor: self.retention_floor.clone(),
            turn: None,
            to: node.addr.as_str().into(),
            target: Target { group: self.group, replica },
            is_for_heartbeats: false,
        }
    }

    async fn new_heartbeat_client(&mut self, replica: ReplicaId, node: &BasicNode) -> ReplicaLink {
        ReplicaLink { is_for_heartbeats: true, ..self.new_client(replica, node).await }
    }
}

pub struct ReplicaLink {
    pub(super) mesh: Mesh,
    pub(super) copies: Arc<Copies>,
    guard: Arc<dyn Guard>,
    matched: Matched,
    retention_floor: RetentionFloor,
    /// The permit to send a snapshot, which is kept from one attempt for the next.
    pub(super) turn: Option<OwnedSemaphorePermit>,
    pub(super) to: Name,
    pub(super) target: Target,
    is_for_heartbeats: bool,
}

impl ReplicaLink {
    pub(super) fn open(&self, class: TrafficClass, request: &Request) -> io::Result<Channel> {
        let link = self.mesh.link(&self.to).map_err(io::Error::other)?;
        if !self.guard.admits(&self.to) {
            return Err(io::Error::other("the data folders are not known to be in step"));
        }
        Ok(Channel::open(link, class, Service::Raft, encode(&(self.target, request))))
    }

    /// Reports a failure as `Unreachable`, the only error after which openraft backs off.
    fn unreachable(&self, error: impl Display) -> Unreachable<Types> {
        let group = self.target.group;
        let node = self.to.escape_debug();
        Unreachable::from_string(format_args!("{group} on node {node}: {error}"))
    }

    /// Hides from openraft a conflict at an index that the replica has acknowledged. The replica
    /// learns from Raft's next heartbeat that its log has gone back in time, and is replaced.
    fn unless_reverted(&self, answer: AppendResult<Types>) -> io::Result<AppendResult<Types>> {
        if let Err(AppendError::Conflict { log_id, .. }) = &answer
            && Some(log_id.index) <= (self.matched)(self.target.replica)
        {
            return Err(io::Error::other("it has lost entries that it had acknowledged"));
        }
        Ok(answer)
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> Rpc<T> {
        let answer = async {
            let mut channel = self.open(TrafficClass::Urgent, &request)?;
            let answer = tokio::time::timeout(CALL_TIMEOUT, channel.receive()).await?;
            decode(&answer.map_err(io::Error::other)?)
        };
        answer.await.map_err(|error| self.unreachable(error).into())
    }
}

impl NetBackoff<Types> for ReplicaLink {
    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(iter::repeat(BACKOFF)))
    }
}

impl NetVote<Types> for ReplicaLink {
    async fn vote(&mut self, rpc: VoteRequest<Types>, _: RPCOption) -> Rpc<VoteResponse<Types>> {
        self.call(Request::Vote(rpc)).await
    }

    async fn pre_vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Rpc<VoteResponse<Types>> {
        self.call(Request::PreVote(rpc)).await
    }
}

impl NetTransferLeader<Types> for ReplicaLink {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Rpc<TransferLeaderResponse<Types>> {
        self.call(Request::TransferLeader(request)).await
    }
}

impl NetStreamAppend<Types> for ReplicaLink {
    fn stream_append<'s, S>(
        &'s mut self,
        input: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Rpc<BoxStream<'s, Rpc<AppendResult<Types>>>>>
    where
        S: Stream<Item = Append> + Send + Unpin + 'static,
    {
        let client = &*self;
        Box::pin(async move {
            if client.is_for_heartbeats {
                let answers = stream::unfold(input, move |mut input| async move {
                    let answer = client.call(Request::Heartbeat(input.next().await?)).await;
                    Some((answer.map(Appended::into_result), input))
                });
                return Ok(Box::pin(answers) as BoxStream<'s, _>);
            }
            let unreachable = move |error| RPCError::from(client.unreachable(error));
            let channel =
                client.open(TrafficClass::Bulk, &Request::Appends).map_err(unreachable)?;
            let link =
                client.mesh.link(&client.to).map_err(io::Error::other).map_err(unreachable)?;
            let answers = append::send(
                client.target.group,
                channel,
                link.large_appends.clone(),
                client.retention_floor.clone(),
                input,
            );
            let answers = answers.map(move |answer| client.unless_reverted(answer?));
            Ok(Box::pin(answers.map(move |answer| answer.map_err(unreachable))))
        })
    }
}

impl NetSnapshot<Types> for ReplicaLink {
    type SnapshotData = SnapshotData;

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            result = snapshot::send(self, vote, snapshot) => {
                result.map_err(|error| self.unreachable(error).into())
            }
        }
    }
}
