//! What the tasks of one node have in common.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use lebre_broker::Epoch;
use lebre_broker::catalog::{Catalog, Effects};
use lebre_broker::handoff::Tenure;
use lebre_broker::member::Member;
use lebre_store::catalog::Name;
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::CommittedLeaderIdOf;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::catalog::State;
use crate::catalog::leader::Grants;
use crate::catalog::machine::Verdicts;
use crate::ids::{Proposal, Types};
use crate::net::{Mesh, Rafts};
use crate::pulse::Pulses;
use crate::router::Router;
use crate::settings::Settings;
use crate::storage::{Disk, Origin, StateMachine};
use crate::watch::clocks::Skew;
use crate::watch::reversion::Fence;
use crate::{Error, Failure};

pub type Raft = openraft::Raft<Types, StateMachine>;

pub struct Context {
    pub settings: Settings,
    pub mesh: Mesh,
    pub disk: Disk,
    pub fence: Arc<Fence>,
    pub rafts: Rafts<StateMachine>,
    pub member: Member,
    pub router: Arc<Router>,
    pub state: watch::Sender<Arc<State>>,
    /// Of the nodes that are heard, and this one.
    pub pulses: watch::Sender<Arc<Pulses>>,
    /// The epoch that is being served, and what ends it.
    pub service: watch::Sender<Option<(Epoch, CancellationToken)>>,
    /// The shards that are open here.
    pub tenures: watch::Sender<BTreeMap<u16, Tenure>>,
    /// When each shard was last heard to be open on some node.
    pub last_open: parking_lot::Mutex<BTreeMap<u16, Instant>>,
    pub skew: parking_lot::Mutex<Skew>,
    pub verdicts: watch::Sender<Option<Verdicts>>,
    /// The catalog is in the middle of an entry that can take longer than a lease.
    pub is_toiling: watch::Sender<bool>,
    pub grants: Mutex<Grants>,
    /// Something that the node's pulse tells of has changed.
    pub news: Notify,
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

    pub fn state(&self) -> Arc<State> {
        self.state.borrow().clone()
    }

    pub fn pulses(&self) -> Arc<Pulses> {
        self.pulses.borrow().clone()
    }

    pub fn serving(&self) -> Option<(Epoch, CancellationToken)> {
        self.service.borrow().clone().filter(|(_, ended)| !ended.is_cancelled())
    }

    /// Returns once the catalog here no longer has the epoch.
    pub async fn ended(&self, epoch: Epoch) {
        let is_over = |_: &Arc<State>| self.catalog().node_of(epoch).is_none();
        let _ = self.state.subscribe().wait_for(is_over).await;
    }

    pub fn install(&self, catalog: Catalog, effects: &Effects, state: State) {
        let has_new_epochs = !catalog.epochs().eq(self.catalog().epochs());
        self.member.install(catalog, effects, |shard, event| self.router.tell(shard, event));
        self.state.send_replace(Arc::new(state));
        if has_new_epochs {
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

/// Commits and applies a proposal as that leader only, and returns its index.
pub async fn commit_as(
    raft: &Raft,
    leader: CommittedLeaderIdOf<Types>,
    proposal: Proposal,
) -> Option<u64> {
    let (responder, result) = ProgressResponder::complete_only();
    raft.write(proposal).with_leader(leader).responder(responder).await.ok()?;
    Some(result.await.ok()?.ok()?.log_id.index)
}
