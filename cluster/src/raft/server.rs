//! Hands each request to the replica that it names. A request for any other replica is closed
//! unanswered.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_lite::future::Boxed;
use lebre_engine::data::records::Name;
use openraft::storage::RaftStateMachine;
use openraft::{Raft, Snapshot};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::guard::Guard;
use super::wire::{Append, Appended, Offer, Request, Target};
use super::{append, snapshot};
use crate::encoding::{decode, encode};
use crate::ids::{Group, Types};
use crate::net::channel::Channel;
use crate::snapshot::{Pages, SnapshotData};
use crate::version::VersionRange;

type Stage = Box<dyn Fn(Group, Pages) -> Boxed<io::Result<SnapshotData>> + Send + Sync>;

pub struct Replicas<SM: RaftStateMachine<Types>> {
    running: RwLock<HashMap<Group, Arc<Replica<SM>>>>,
    pub guard: Arc<dyn Guard>,
    versions: VersionRange,
    stage: Stage,
    /// Held from a snapshot's first page until it is installed or given up.
    staging: Mutex<HashMap<Group, Arc<tokio::sync::Mutex<()>>>>,
}

struct Replica<SM: RaftStateMachine<Types>> {
    raft: Raft<Types, SM>,
    removed: CancellationToken,
}

impl<SM: RaftStateMachine<Types, SnapshotData = SnapshotData>> Replicas<SM> {
    pub fn new(guard: Arc<dyn Guard>, versions: VersionRange, stage: Stage) -> Self {
        Self { running: RwLock::default(), guard, versions, stage, staging: Mutex::default() }
    }

    pub fn insert(&self, group: Group, raft: Raft<Types, SM>) {
        let replica = Arc::new(Replica { raft, removed: CancellationToken::new() });
        if let Some(replaced) = self.running.write().insert(group, replica) {
            replaced.removed.cancel();
        }
    }

    pub fn remove(&self, group: Group) -> Option<Raft<Types, SM>> {
        let replica = self.running.write().remove(&group)?;
        replica.removed.cancel();
        Some(replica.raft.clone())
    }

    pub fn get(&self, group: Group) -> Option<Raft<Types, SM>> {
        self.running.read().get(&group).map(|replica| replica.raft.clone())
    }

    pub async fn serve(self: Arc<Self>, from: Name, request: Bytes, channel: Channel) {
        if !self.guard.admits(&from) {
            return;
        }
        let Ok((target, request)) = decode::<(Target, Request)>(&request) else { return };
        let replica = self.running.read().get(&target.group).cloned();
        let Some(replica) = replica.filter(|replica| *replica.raft.node_id() == target.replica)
        else {
            return;
        };
        let raft = &replica.raft;
        match request {
            Request::Vote(rpc) => answer(channel, raft.vote(rpc)).await,
            Request::PreVote(rpc) => answer(channel, raft.pre_vote(rpc)).await,
            Request::TransferLeader(rpc) => answer(channel, raft.handle_transfer_leader(rpc)).await,
            Request::Heartbeat(rpc) if rpc.entries.is_empty() => {
                answer(channel, self.take_heartbeat(target.group, raft, rpc)).await;
            }
            Request::Heartbeat(_) => {}
            Request::Appends => {
                let appends = append::receive(target.group, raft, self.guard.clone(), channel);
                replica.removed.run_until_cancelled(appends).await;
            }
            Request::Snapshot(offer) => {
                Box::pin(self.take_snapshot(target.group, &replica, offer, channel)).await;
            }
        }
    }

    /// A heartbeat names the last entry that the replica has acknowledged to that leader.
    async fn take_heartbeat(
        &self,
        group: Group,
        raft: &Raft<Types, SM>,
        heartbeat: Append,
    ) -> Result<Appended, ()> {
        let answer = Appended::from(raft.append_entries(heartbeat).await.map_err(drop)?);
        if matches!(answer, Appended::Conflict(..)) {
            self.guard.require_rebuild(format!(
                "the data folder has gone back in time: it lacks entries of {group} that this node \
                 had acknowledged"
            ));
            return Err(());
        }
        Ok(answer)
    }

    async fn take_snapshot(
        &self,
        group: Group,
        replica: &Replica<SM>,
        Offer { version, vote, meta, estimated_bytes }: Offer,
        channel: Channel,
    ) {
        let turn = self.staging.lock().entry(group).or_default().clone();
        let _turn = turn.lock().await;
        // The leader may have given up while this snapshot waited for its turn.
        if channel.receiver.is_closed() || replica.removed.is_cancelled() {
            return;
        }
        let (incoming, pages) = snapshot::receive(channel, replica.removed.clone());
        let install = async {
            self.versions.check_readable("the snapshot", version).map_err(io::Error::other)?;
            let snapshot = (self.stage)(group, Pages { estimated_bytes, pages }).await?;
            if !incoming.is_whole() || replica.removed.is_cancelled() {
                return Err(io::Error::other("it was broken off"));
            }
            let installed = replica.raft.install_full_snapshot(vote, Snapshot { meta, snapshot });
            installed.await.map_err(io::Error::other)
        };
        let result = install.await;
        if let Err(error) = &result {
            tracing::warn!("a copy of {group} to this node failed: {error}");
        }
        incoming.finish(result);
    }
}

/// Stops when the caller does, so that calls do not pile up before a replica that is stuck.
async fn answer<T: Serialize, E>(mut channel: Channel, work: impl Future<Output = Result<T, E>>) {
    let result = tokio::select! {
        biased;
        result = work => result,
        _ = channel.receive() => return,
    };
    if let Ok(value) = result {
        channel.sender.answer(encode(&value));
    }
}
