//! Raft over the mesh.

mod append;
mod guard;
mod network;
mod server;
mod snapshot;
pub mod wire;

use std::io;
use std::sync::Arc;

use futures_lite::future::Boxed;
use openraft::Raft;
use openraft::storage::RaftStateMachine;

pub use self::guard::{Guard, left_behind};
use self::network::Network;
use self::server::Replicas;
use self::snapshot::Copies;
pub use self::snapshot::SnapshotCopy;
use crate::ids::{Group, Types};
use crate::net::{Mesh, Service};
use crate::snapshot::{Pages, RetentionFloor, SnapshotData};

/// The replicas that this node runs, as its peers reach them.
pub struct Rafts<SM: RaftStateMachine<Types>> {
    mesh: Mesh,
    replicas: Arc<Replicas<SM>>,
    copies: Arc<Copies>,
}

impl<SM: RaftStateMachine<Types>> Clone for Rafts<SM> {
    fn clone(&self) -> Self {
        Self {
            mesh: self.mesh.clone(),
            replicas: self.replicas.clone(),
            copies: self.copies.clone(),
        }
    }
}

impl<SM: RaftStateMachine<Types, SnapshotData = SnapshotData>> Rafts<SM> {
    /// `stage` stores an arriving snapshot. It runs once at a time for a group.
    pub fn new(
        mesh: Mesh,
        guard: Arc<dyn Guard>,
        stage: impl Fn(Group, Pages) -> Boxed<io::Result<SnapshotData>> + Send + Sync + 'static,
    ) -> Self {
        let replicas = Arc::new(Replicas::new(guard, mesh.versions(), Box::new(stage)));
        let served = replicas.clone();
        mesh.serve_channels(
            Service::Raft,
            Arc::new(move |from, request, channel| {
                Box::pin(served.clone().serve(from, request, channel))
            }),
        );
        Self { mesh, replicas, copies: Arc::default() }
    }

    /// For [`Raft::new`].
    pub fn network(&self, group: Group) -> Network {
        // The reference is weak, because the replica owns its network.
        let replicas = Arc::downgrade(&self.replicas);
        let matched = move |id| guard::matched(&replicas.upgrade()?.get(group)?, id);
        Network {
            mesh: self.mesh.clone(),
            guard: self.replicas.guard.clone(),
            matched: Arc::new(matched),
            group,
            copies: self.copies.clone(),
            retention_floor: RetentionFloor::default(),
        }
    }

    pub fn insert(&self, group: Group, raft: Raft<Types, SM>) {
        self.replicas.insert(group, raft);
    }

    /// Removes the replica, and ends the streams that feed it. The caller must shut the replica
    /// down.
    pub fn remove(&self, group: Group) -> Option<Raft<Types, SM>> {
        self.replicas.remove(group)
    }

    pub fn get(&self, group: Group) -> Option<Raft<Types, SM>> {
        self.replicas.get(group)
    }

    /// The snapshots that are being sent from here, or wait for their turn.
    pub fn copies(&self) -> Vec<SnapshotCopy> {
        self.copies.list()
    }
}
