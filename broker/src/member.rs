//! What a cluster needs in order to run a node as one of its members.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use lebre_engine::catalog::{Catalog, Effects};
use lebre_engine::data::{QueueKey, State, Uptime};
use lebre_engine::ids::{LeaderEpoch, LeaseId, SessionId};
use lebre_engine::options::Options;
use lebre_engine::rpc::EventBatch;
use lebre_engine::seams::{Committer, Journal, ShardInput, Transport};
use lebre_engine::shard::{ClockStart, EpochFloor, Moment, Shard};
use lebre_store::Store;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::acceptor::Acceptor;
use crate::local::LocalJournal;
pub use crate::local::Mailbox;
use crate::node::clock::log_outage;
pub use crate::node::clock::{WallTime, millis, span_in_words, system_time, uptime};
use crate::node::sessions::SessionInput;
use crate::node::{Node, Wiring};
use crate::tasks::shard::ShardTask;

/// The handle through which a cluster runs its node.
#[derive(Clone)]
pub struct Member {
    node: Arc<Node>,
    acceptor: Acceptor,
}

impl Member {
    /// The node serves nobody until `begin_service`. Cancelling `stopping` starts its shutdown.
    pub fn new(
        data_dir: &Path,
        options: Options,
        store: &Arc<Store>,
        (committer, transport): (Arc<dyn Committer>, Arc<dyn Transport>),
        stopping: CancellationToken,
    ) -> Self {
        let catalog = Catalog::default();
        let sessions = Arc::default();
        let wiring =
            Wiring { catalog, sessions, committer, transport, needs_lease: true, stopping };
        let node = Node::new(data_dir, options, store, wiring);
        Self { acceptor: Acceptor::new(node.clone()), node }
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub fn acceptor(&self) -> &Acceptor {
        &self.acceptor
    }

    /// Makes a catalog the current one, and tells the shards that it concerns.
    pub fn install(&self, catalog: Catalog, effects: &Effects, tell: impl Fn(u16, ShardInput)) {
        self.node.install(catalog, effects, tell);
    }

    /// Counts what a command from this node did.
    pub fn count(&self, effects: &Effects) {
        self.node.traffic_stats.add_queue_churn(effects);
    }

    /// `ended` is cancelled by whoever first sees that the lease has lapsed, or to end it early.
    pub fn begin_service(&self, lease_id: LeaseId, until: Instant, ended: CancellationToken) {
        self.node.lease.begin(lease_id, until, ended);
    }

    pub fn extend_service(&self, until: Instant) {
        self.node.lease.extend(until);
    }

    pub fn wall_time(&self) -> WallTime {
        self.node.wall_clock.now()
    }

    /// From now on the node's wall time runs from `now`, and not with the system's clock. `uptimes`
    /// are those of the other nodes' machines.
    pub fn set_wall_time(&self, now: WallTime, uptimes: Vec<Uptime>) {
        self.node.wall_clock.set(now, uptimes);
    }

    /// Has every connection look at whether its lease still holds.
    pub fn wake_connections(&self) {
        self.node.sessions.wake_all();
    }

    pub fn deliver(&self, session: SessionId, events: EventBatch) {
        self.node.sessions.send(session, SessionInput::EventBatch(events));
    }

    /// Has every session follow the shards that have moved or been lost, and returns once all
    /// have.
    pub async fn follow_shards(&self) {
        let (done, mut dropped) = mpsc::channel(1);
        self.node.sessions.tell_all(|| SessionInput::Moved(Some(done.clone())));
        drop(done);
        dropped.recv().await;
    }

    /// Runs a shard of this node's lease, until the catalog has ended that lease.
    pub async fn host(
        self,
        (lease_id, number): (LeaseId, u16),
        store: Arc<Store>,
        mailbox: Mailbox,
        stop: CancellationToken,
    ) {
        let node = self.node;
        let clock_start = ClockStart::unstored(node.wall_time());
        let limits = node.options().limits;
        let open = |moment: Moment<'_>| Shard::open(number, limits, [], moment);
        let task = ShardTask::new(node, clock_start, open, Box::new(LocalJournal(store)), mailbox);
        ShardTask { home: Some(lease_id), ..task }.run(stop).await;
    }

    /// Runs one leader epoch of a mirrored shard. The mailbox must have been taking the catalog's events
    /// since before this call.
    pub async fn lead(
        self,
        (number, leader_epoch): (u16, LeaderEpoch),
        states: Vec<(QueueKey, State)>,
        journal: Box<dyn Journal>,
        mailbox: Mailbox,
        stop: CancellationToken,
    ) {
        let node = self.node;
        let floor = EpochFloor::of(&states);
        if stop.run_until_cancelled(node.catalog.wait_for(floor.catalog_index)).await.is_none() {
            return;
        }
        let clock_start = node.resume(&states);
        let limits = node.options().limits;
        if let Some(outage) = clock_start.outage {
            log_outage(&format!("shard {number}"), outage);
        }
        let open = |moment: Moment<'_>| Shard::lead(number, leader_epoch, limits, states, moment);
        ShardTask::new(node, clock_start, open, journal, mailbox).run(stop).await;
    }
}
