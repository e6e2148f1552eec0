//! What the tasks of one node have in common.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use lebre_broker::member::Member;
use lebre_engine::catalog::{Catalog, CommandOutcome, Effects};
use lebre_engine::data::records::Name;
use lebre_engine::ids::{LeaderEpoch, LeaseId};
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::CommittedLeaderIdOf;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::cluster_map::ClusterMap;
use crate::error::{Error, Failure};
use crate::health::fence::Fence;
use crate::health::heartbeat::Heartbeats;
use crate::health::skew::Skew;
use crate::ids::{Proposal, Types};
use crate::lease_table::LeaseTable;
use crate::net::Mesh;
use crate::raft::Rafts;
use crate::router::Router;
use crate::settings::Settings;
use crate::storage::{Disk, Origin, Raft, StateMachine};

/// What this node has applied, apart from the catalog itself.
#[derive(Clone, Debug, Default)]
pub struct AppliedState {
    pub index: u64,
    /// The last entry that changed the catalog.
    pub changed_at: u64,
    pub cluster_map: ClusterMap,
}

pub type CommandResult = Result<CommandOutcome, lebre_engine::Error>;

/// The results of one batch of commands that this node has proposed.
pub struct BatchResults {
    pub batch: (LeaseId, u64),
    pub each: Vec<CommandResult>,
    pub counts: Effects,
}

pub struct Context {
    pub settings: Settings,
    pub mesh: Mesh,
    pub disk: Disk,
    pub fence: Arc<Fence>,
    pub rafts: Rafts<StateMachine>,
    pub member: Member,
    pub router: Arc<Router>,
    pub state: watch::Sender<Arc<AppliedState>>,
    /// The heartbeats of this node and of the nodes that it hears.
    pub heartbeats: watch::Sender<Arc<Heartbeats>>,
    /// The lease under which this node serves, and the token that ends the service.
    pub service: watch::Sender<Option<(LeaseId, CancellationToken)>>,
    /// The shards that are open here.
    pub leader_epochs: watch::Sender<BTreeMap<u16, LeaderEpoch>>,
    pub skew: parking_lot::Mutex<Skew>,
    pub results: watch::Sender<Option<BatchResults>>,
    /// The catalog is in the middle of an entry that can take longer than a lease.
    pub is_applying_heavy_entry: watch::Sender<bool>,
    pub lease_table: parking_lot::Mutex<LeaseTable>,
    /// Wakes the monitor when something that this node's heartbeat reports has changed.
    pub heartbeat_changed: Notify,
    pub is_handing_over: AtomicBool,
    pub failure: Failure,
    pub tasks: TaskTracker,
    pub stop: CancellationToken,
}

impl Context {
    pub fn name(&self) -> &Name {
        &self.settings.node
    }

    /// This data folder's id, once it is a member's.
    pub fn folder(&self) -> Option<u64> {
        if let Origin::Member(identity) = self.disk.origin() { Some(identity.folder) } else { None }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.member.node().catalog()
    }

    pub fn state(&self) -> Arc<AppliedState> {
        self.state.borrow().clone()
    }

    pub fn heartbeats(&self) -> Arc<Heartbeats> {
        self.heartbeats.borrow().clone()
    }

    pub fn serving(&self) -> Option<(LeaseId, CancellationToken)> {
        self.service.borrow().clone().filter(|(_, ended)| !ended.is_cancelled())
    }

    /// Returns once this node has applied the catalog's log up to `index`.
    pub async fn applied(&self, index: u64) {
        let _ = self.state.subscribe().wait_for(|state| state.index >= index).await;
    }

    /// Returns once the catalog here no longer has the lease.
    pub async fn ended(&self, lease_id: LeaseId) {
        let is_over = |_: &Arc<AppliedState>| self.catalog().node_of(lease_id).is_none();
        let _ = self.state.subscribe().wait_for(is_over).await;
    }

    pub fn install(&self, catalog: Catalog, effects: &Effects, state: AppliedState) {
        let has_new_leases = !catalog.leases().eq(self.catalog().leases());
        self.member.install(catalog, effects, |shard, event| self.router.tell(shard, event));
        // A node without a cluster map knows nothing of the cluster's version.
        if !state.cluster_map.nodes.is_empty() {
            self.mesh.set_cluster_version(state.cluster_map.version.current());
        }
        self.state.send_replace(Arc::new(state));
        if has_new_leases {
            self.router.moved.notify_one();
        }
    }

    /// Runs a task until the node stops.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// Runs a task whose failure stops the node.
    pub fn spawn_vital(&self, task: impl Future<Output = Result<(), Error>> + Send + 'static) {
        let failure = self.failure.clone();
        self.spawn(async move { task.await.unwrap_or_else(|error| failure.report(error)) });
    }
}

/// Commits and applies a proposal, and returns its index. It fails unless `leader` still leads.
pub async fn commit_as(
    raft: &Raft,
    leader: CommittedLeaderIdOf<Types>,
    proposal: Proposal,
) -> Option<u64> {
    let (responder, result) = ProgressResponder::complete_only();
    raft.write(proposal).with_leader(leader).responder(responder).await.ok()?;
    Some(result.await.ok()?.ok()?.log_id.index)
}
